"""Which values lie on a path from one field with a derivative to another, and what flows past them."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from labkit.compiler.autodiff import rules
from labkit.compiler.autodiff.markers import Nudged, Pairs, Steered, refusal
from labkit.compiler.ir import ops
from labkit.compiler.ir.ops import Kernel, Op
from labkit.types.scalars import u1

_STEPWISE = frozenset({"floor", "ceil", "trunc", "round"})


class Flow(NamedTuple):
    """What is written depends smoothly on what was read."""

    read: ops.Access
    write: ops.Access


def smooth_positions(op: Op) -> range:
    """The operands whose derivatives reach the op's value. Integers count, for the bits of a float."""
    match op:
        case ops.Arith():
            converts = op.kind == "cast" and op.dtype.is_float != op.args[0].dtype.is_float
            if converts or op.dtype is u1 or op.kind in _STEPWISE:
                return range(0)
            return range(op.kind == "select", 1 if op.kind == "copysign" else len(op.args))
        case ops.Var() | ops.Get() | ops.AtomicLocal() | ops.Expect():
            return range(1)
        case Steered():
            return range(1, len(op.args))
        case Nudged():
            return range(2)
    return range(0)


class Activity:
    """`active` holds values and locals. `involved` also holds the statements that move their derivatives."""

    def __init__(self, kernel: Kernel, pairs: Pairs) -> None:
        self.pairs = pairs
        every = list(kernel.body.walk())
        self._inputs = {op: [op.args[at] for at in smooth_positions(op)] for op in every}
        for op in every:
            if isinstance(op, ops.Set | ops.AtomicLocal):
                self._inputs[op.args[0]].append(op.args[1])
        self._reads = [op for op in every if isinstance(op, ops.Load | ops.Atomic)]
        self._writes = [op for op in every if isinstance(op, ops.Store | ops.Atomic)]
        self._sources = self._find_sources(every)
        self.active = self._find_active()
        self.diverging = _diverging(every)
        self.involved = set(self.active)
        for op in reversed(every):
            if self._moves_derivatives(op):
                self.involved.add(op)

    def _find_sources(self, every: list[Op]) -> dict[Op, int]:
        """For each value, a bit for each of the reads that it depends on."""
        sources = defaultdict[Op, int](int, {op: 1 << bit for bit, op in enumerate(self._reads)})
        changed = True
        while changed:
            changed = False
            for op in every:
                bits = before = sources[op]
                for each in self._inputs[op]:
                    bits |= sources[each]
                sources[op], changed = bits, changed or bits != before
        return sources

    def _find_active(self) -> set[Op]:
        paired = sum(1 << bit for bit, op in enumerate(self._reads) if op.place in self.pairs)
        active: set[Op] = set()
        pending = [op.args[0] for op in self._writes if op.place in self.pairs]
        while pending:
            op = pending.pop()
            if op not in active and self._sources[op] & paired:
                if isinstance(op, ops.Arith) and op.kind == "bitcast":
                    raise refusal(op, "through the bits of a float", "compute with floats instead")
                active.add(op)
                pending += self._inputs[op]
        return active

    def _moves_derivatives(self, op: Op) -> bool:
        if isinstance(op, ops.Store | ops.Atomic):
            only_adds = isinstance(op, ops.Atomic) and op.kind == "add"
            return op.place in self.pairs and (op.args[0] in self.active or not only_adds)
        if isinstance(op, ops.Set | ops.AtomicLocal):
            return op.args[0] in self.active
        return any(not self.involved.isdisjoint(region.ops) for region in op.regions)

    def active_positions(self, op: Op) -> list[int]:
        return [at for at in smooth_positions(op) if op.args[at] in self.active]

    def flows(self) -> Iterator[Flow]:
        """One for each two places, of which at least one has no derivative."""
        reads_of, seen = defaultdict[object, int](int), set()
        for bit, read in enumerate(self._reads):
            reads_of[read.place] |= 1 << bit
        for write in self._writes:
            for place, reads in reads_of.items():
                found = self._sources[write.args[0]] & reads
                is_paired = place in self.pairs and write.place in self.pairs
                if found and not is_paired and (place, write.place) not in seen:
                    seen.add((place, write.place))
                    yield Flow(self._reads[(found & -found).bit_length() - 1], write)


def _diverging(every: list[Op]) -> set[Op]:
    """The values that may be infinite or NaN although every field is finite."""
    found: set[Op] = set()
    for op in every:
        is_source = isinstance(op, ops.Get) or (isinstance(op, ops.Arith) and op.kind in rules.SINGULAR)
        if op.dtype.is_float and (is_source or not found.isdisjoint(op.args)):
            found.add(op)
    return found


def may_diverge(activity: Activity, op: ops.Arith, position: int) -> bool:
    """Whether the derivative of `op` by one operand may be infinite or NaN."""
    read = (op if at == rules.RESULT else op.args[at] for at in rules.values_read(op.kind, position))
    return op.kind in rules.SINGULAR or not activity.diverging.isdisjoint(read)
