"""Finds the stores that fill a box of cells, which a launch's parameters fix. They need no log."""

from collections.abc import Iterator
from typing import NamedTuple

from labkit.base.scalars import Number
from labkit.compiler.analysis.references import indices_of
from labkit.compiler.ir import ops, semantics
from labkit.compiler.ir.ops import Kernel, Op
from labkit.compiler.ir.places import FieldPlace, Place, is_sparse


class FilledBox(NamedTuple):
    """A box of cells. Each axis has the begin and end of a loop, or a single index and None."""

    place: FieldPlace
    axes: list[tuple[Op, Op | None]]

    def ranges(self, params: dict[Op, Number]) -> list[range]:
        """The box's ranges, clipped to the field. Computed values are cached in `params`."""
        found = []
        for (begin, end), (first, last) in zip(self.axes, self.place.layout.limits, strict=True):
            start = int(_value(begin, params))
            stop = start + 1 if end is None else int(_value(end, params))
            found.append(range(max(start, first), min(stop, last + 1)))
        return found


def unconditional_accesses(kernel: Kernel) -> Iterator[tuple[ops.Access, ops.Parallel | None]]:
    """The accesses that every launch makes, once or in each iteration of a loop."""
    for op in kernel.body.ops:
        loop = op if isinstance(op, ops.Parallel) else None
        for access in loop.body.ops if loop else [op]:
            if isinstance(access, ops.Access):
                yield access, loop
        if any(type(inner) is ops.Return for region in op.regions for inner in region.walk()):
            break


def filled_boxes(kernel: Kernel) -> dict[Place, list[FilledBox]]:
    """The boxes that the kernel fills in each dense field to which it does nothing else."""
    boxes = {access: box for access, loop in unconditional_accesses(kernel) if (box := _box(access, loop))}
    others = {op.place for op in kernel.body.walk() if isinstance(op, ops.Access) and op not in boxes}
    found: dict[Place, list[FilledBox]] = {}
    for box in boxes.values():
        if box.place not in others:
            found.setdefault(box.place, []).append(box)
    return found


def _box(access: ops.Access, loop: ops.Parallel | None) -> FilledBox | None:
    place = access.place
    if type(access) is not ops.Store or not isinstance(place, FieldPlace) or is_sparse(place):
        return None
    if loop and is_sparse(loop.follows):
        return None
    unused: dict[Op, tuple[Op, Op | None]] = (
        dict(zip(loop.body.indices, loop.bounds, strict=True)) if loop else {}
    )
    axes = [unused.pop(index, (index, None)) for index in indices_of(access)]
    is_fixed = all(_is_fixed(op, {}) for axis in axes for op in axis if op is not None)
    return FilledBox(place, axes) if axes and is_fixed and not unused else None


def _is_fixed(op: Op, known: dict[Op, bool]) -> bool:
    if op not in known:
        is_pure = isinstance(op, ops.Arith | ops.Const | ops.Param) and not op.dtype.is_float
        known[op] = is_pure and all(_is_fixed(arg, known) for arg in op.args)
    return known[op]


def _value(op: Op, known: dict[Op, Number]) -> Number:
    if isinstance(op, ops.Arith) and op not in known:
        values = [_value(arg, known) for arg in op.args]
        known[op] = semantics.evaluate(op.kind, op.dtype, op.args[0].dtype, values)
    return op.value if isinstance(op, ops.Const) else known[op]
