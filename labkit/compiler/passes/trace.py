"""Adds `Trace`s to a lowered kernel. This runs last of the scalar passes, so it changes none of them."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import groupby
from typing import Literal, NamedTuple

from labkit.base.scalars import i32, u1, void
from labkit.base.span import Span
from labkit.compiler.ir import ops
from labkit.compiler.ir.builder import Builder
from labkit.compiler.ir.ops import Kernel, Op, Region
from labkit.compiler.ir.places import FieldPlace, base_name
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


def insert_traces(kernel: Kernel) -> tuple[Kernel, list[AccessSite]]:
    """The kernel, and the accesses that its records refer to by number."""
    sites: list[AccessSite] = []

    def traced(members: list[Op]) -> Iterator[Op]:
        for op in members:
            if isinstance(op, ops.Access) and op.place.buffer.kind != "shared":
                yield ops.Trace(void, op.args[:2], site=len(sites), span=op.span)
                sites.append(_site(op, kernel))
            yield op

    return _edited(kernel, traced), sites


def insert_flop_traces(kernel: Kernel) -> Kernel:
    """Each stretch of code without branches records its floating-point operations, as an offset."""
    b = Builder()

    def traced(members: list[Op]) -> Iterator[Op]:
        for _, group in groupby(members, lambda op: bool(op.regions)):
            stretch = list(group)
            if flops := sum(map(_is_flop, stretch)):
                yield ops.Trace(void, (b.const(flops, i32), b.const(1, u1)), site=0)
            yield from stretch

    return _edited(kernel, traced)


def _edited(kernel: Kernel, edit: Callable[[list[Op]], Iterator[Op]]) -> Kernel:
    """No `Rewriter` here: its builder would merge loads, and leave their traces behind."""

    def visit(region: Region) -> Region:
        members = [
            op.with_regions(*map(visit, op.regions))
            if isinstance(op, ops.Structure) and not isinstance(op, ops.ColdPath | ops.Cleanup)
            else op
            for op in edit(region.ops)
        ]
        return Region(members, region.indices)

    return replace(kernel, body=visit(remove_dead_code(kernel).body))


def _is_flop(op: Op) -> bool:
    match op:
        case ops.Arith(kind=kind) | ops.Update(kind=kind):
            return kind in _FLOPS and op.dtype.is_float
        case ops.Accumulate(args=(ops.Accumulator(kind=kind), term)):
            return kind in _FLOPS and term.dtype.is_float
    return False


def _site(op: ops.Access, kernel: Kernel) -> AccessSite:
    place = op.place
    kind: AccessKind = "load" if isinstance(op, ops.Read) else "store"
    if isinstance(op, ops.Update):
        kind = "atomic" if op.contended else "update"
    layout = place.layout if isinstance(place, FieldPlace) and not place.part else None
    buffer = kernel.buffers.index(place.buffer)
    name = f"{base_name(place)} ({place.buffer.name})" if place.buffer.kind == "scratch" else base_name(place)
    return AccessSite(kind, name, buffer, place.dtype.nbytes, layout, op.span)
