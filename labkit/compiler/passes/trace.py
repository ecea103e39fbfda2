"""Adds `Trace`s and `Tally`s to a lowered kernel. It runs after the scalar passes, so it changes none."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from typing import Literal, NamedTuple

from labkit.base.scalars import i32, u1, void
from labkit.base.span import Span
from labkit.compiler.ir import ops
from labkit.compiler.ir.builder import Builder
from labkit.compiler.ir.ops import Kernel, Op, Region
from labkit.compiler.ir.places import FieldPlace, ThreadPlace, base_name
from labkit.compiler.ir.simt import is_shared
from labkit.compiler.passes.dead_code import remove_dead_code
from labkit.layouts.placement import Placement

AccessKind = Literal["load", "store", "atomic", "update"]
"""An `update` reads and writes a cell that no other thread touches."""

_FLOPS = ("add", "sub", "mul", "div", "sqrt")


class AccessSite(NamedTuple):
    """`buffer` is a position in the kernel's buffers. Only a field has a `layout`."""

    kind: AccessKind
    name: str
    buffer: int
    element_bytes: int
    layout: Placement | None
    span: Span | None
    task: int
    is_shared: bool = False


class TallySite(NamedTuple):
    """A stretch of code without branches: its floating-point operations, and its ops on each line."""

    task: int
    task_span: Span | None
    flops: int
    work: Counter[Span | None]


def insert_traces(kernel: Kernel) -> tuple[Kernel, list[AccessSite], list[TallySite]]:
    """The kernel, the accesses that its records refer to by number, and the stretches that it tallies."""
    b = Builder()
    accesses: list[AccessSite] = []
    tallies: list[TallySite] = []

    # No `Rewriter` here: its builder would merge loads, and leave their traces behind.
    def traced(members: list[Op], task: int) -> Iterator[Op]:
        for has_regions, group in groupby(members, lambda op: bool(op.regions)):
            stretch = list(group)
            work = Counter(op.span for op in stretch if isinstance(op, ops.Arith | ops.Access))
            if not has_regions and (work or any(map(_is_flop, stretch))):
                yield ops.Tally(void, (b.const(0, i32), b.const(1, u1)), site=len(tallies))
                tallies.append(TallySite(task, kernel.body.ops[task].span, sum(map(_is_flop, stretch)), work))
            for op in stretch:
                if isinstance(op, ops.Access) and _is_recorded(op):
                    yield ops.Trace(void, op.args[:2], site=len(accesses), span=op.span)
                    accesses.append(_site(op, kernel, task))
                yield visit(op, task)

    def visit(op: Op, task: int) -> Op:
        if not isinstance(op, ops.Structure) or isinstance(op, ops.ColdPath | ops.Cleanup):
            return op
        return op.with_regions(*(Region(list(traced(each.ops, task)), each.indices) for each in op.regions))

    tasks = [visit(task, number) for number, task in enumerate(remove_dead_code(kernel).body.ops)]
    return replace(kernel, body=Region(tasks)), accesses, tallies


def _is_recorded(op: ops.Access) -> bool:
    """In a GPU's shared memory, the zeros at the start of a block and the threads' registers do not count."""
    return not is_shared(op) or not (op.span is None or isinstance(op.place, ThreadPlace))


def _is_flop(op: Op) -> bool:
    match op:
        case ops.Arith(kind=kind) | ops.Update(kind=kind):
            return kind in _FLOPS and op.dtype.is_float
        case ops.Accumulate(args=(ops.Accumulator(kind=kind), term)):
            return kind in _FLOPS and term.dtype.is_float
    return False


def _site(op: ops.Access, kernel: Kernel, task: int) -> AccessSite:
    place = op.place
    kind: AccessKind = "load" if isinstance(op, ops.Read) else "store"
    if isinstance(op, ops.Update):
        kind = "atomic" if op.contended else "update"
    layout = place.layout if isinstance(place, FieldPlace) and not place.part else None
    buffer = kernel.buffers.index(place.buffer)
    name = base_name(place)
    if is_shared(op) or place.buffer.kind == "scratch":
        name += f" ({'shared' if is_shared(op) else place.buffer.name})"
    return AccessSite(kind, name, buffer, place.dtype.nbytes, layout, op.span, task, is_shared(op))
