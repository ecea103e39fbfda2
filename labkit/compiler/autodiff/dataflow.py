"""Which reads each value of a kernel depends on smoothly, so that a derivative could pass between them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from labkit.base.scalars import u1
from labkit.compiler.autodiff.markers import CustomJVP, SingularValue, SingularVector
from labkit.compiler.autodiff.rules import STEPWISE
from labkit.compiler.ir import ops, simt
from labkit.compiler.ir.local_arrays import AtomicAt, GetAt, LocalArray, SetAt
from labkit.compiler.ir.ops import Kernel, Op

ASSIGNMENTS = (ops.Set, ops.AtomicLocal, SetAt, AtomicAt)
"""They change the local `args[0]` by the value `args[-1]`."""


class Flow(NamedTuple):
    """A read, and a write whose value depends smoothly on it."""

    read: ops.Access
    write: ops.Access


def smooth_positions(op: Op) -> range:
    """The operands whose derivatives reach the op's value. Integers count, for the bits of a float."""
    match op:
        case ops.Arith():
            converts = op.kind == "cast" and op.dtype.is_float != op.args[0].dtype.is_float
            if converts or op.dtype is u1 or op.kind in STEPWISE:
                return range(0)
            return range(op.kind == "select", 1 if op.kind == "copysign" else len(op.args))
        case ops.Var() | ops.Get() | ops.AtomicLocal() | ops.Expect() | LocalArray() | GetAt() | AtomicAt():
            return range(1)
        case CustomJVP():
            return range(1, len(op.args))
        case SingularValue() | SingularVector() | simt.Shuffle() | simt.Scan():
            return range(1)
    return range(0)


class Dataflow:
    """The data-flow graph of a kernel. `inputs` has the values that each op or local directly depends on."""

    def __init__(self, kernel: Kernel) -> None:
        self.ops = list(kernel.body.walk())
        self.reads = [op for op in self.ops if isinstance(op, ops.Load | ops.Atomic)]
        self.writes = [op for op in self.ops if isinstance(op, ops.Store | ops.Atomic)]
        self.inputs = {op: [op.args[at] for at in smooth_positions(op)] for op in self.ops}
        for op in self.ops:
            if isinstance(op, ASSIGNMENTS):
                self.inputs[op.args[0]].append(op.args[-1])
        shared = [op for op in self.writes if simt.is_shared(op)]
        for read in filter(simt.is_shared, self.reads):  # Values pass through, from thread to thread.
            self.inputs[read] += [write.args[0] for write in shared if write.place is read.place]
        self._bits: dict[Op, int] = {op: 1 << bit for bit, op in enumerate(self.reads)}
        self._sources = self._find_sources()
        self._reads_of = defaultdict[object, int](int)
        for read in self.reads:
            self._reads_of[read.place] |= self._bits[read]

    def _find_sources(self) -> dict[Op, int]:
        """For each value, a bit for each of the reads that it depends on."""
        sources = defaultdict[Op, int](int, self._bits)
        changed = True
        while changed:
            changed = False
            for op in self.ops:
                bits = before = sources[op]
                for each in self.inputs[op]:
                    bits |= sources[each]
                sources[op], changed = bits, changed or bits != before
        return sources

    def between(self, reads: Iterable[Op], values: Iterable[Op]) -> set[Op]:
        """The values and locals on a path from one of `reads` to one of `values`."""
        wanted, pending = sum(self._bits[op] for op in reads), list(values)
        found: set[Op] = set()
        while pending:
            op = pending.pop()
            if op not in found and self._sources[op] & wanted:
                found.add(op)
                pending += self.inputs[op]
        return found

    def reads_behind(self, value: Op) -> Iterator[ops.Access]:
        """All the reads that a value depends on."""
        return (read for read in self.reads if self._sources[value] & self._bits[read])

    def sources(self, value: Op) -> Iterator[ops.Access]:
        """For each place that a value depends on, the first such read."""
        for reads in self._reads_of.values():
            if found := self._sources[value] & reads:
                yield self.reads[(found & -found).bit_length() - 1]

    def flows(self) -> list[Flow]:
        """One flow for each pair of places of which one depends on the other."""
        found: dict[object, Flow] = {}
        for write in self.writes:
            for read in self.sources(write.args[0]):
                found.setdefault((read.place, write.place), Flow(read, write))
        return list(found.values())

    def returned(self, position: int) -> list[ops.Access]:
        """The `sources` of one of the kernel's results."""
        return [read for op in self.ops if type(op) is ops.Return for read in self.sources(op.args[position])]
