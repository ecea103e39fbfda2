"""Finds the updates that need not mark their cell, because their neighbours' marks activate it too."""

from collections import defaultdict

from labkit.compiler.ir import ops
from labkit.compiler.ir.calls import Call
from labkit.compiler.ir.int_info import split_constant
from labkit.compiler.ir.ops import Op, Region
from labkit.compiler.passes.block_local.plan import Tile

Offset = tuple[int, ...]


def marking_updates(region: Region, tile: Tile) -> set[Op]:
    """The updates that must mark their cell: one a cell, except cells between two nearby marked ones."""
    marking: set[Op] = set()
    groups: defaultdict[object, dict[Offset, Op]] = defaultdict(dict)
    stretch = 0
    for op in region.ops:
        for inner in op.regions:
            marking |= marking_updates(inner, tile)
        stretch += (
            bool(op.effects().leaves) or isinstance(op, Call) or (isinstance(op, ops.Check) and op.fatal)
        )
        if op in tile.accesses:
            bases, offset = zip(*map(split_constant, op.args[1:]), strict=True)
            groups[stretch, bases].setdefault(offset, op)
    for updates in groups.values():
        for axis, step in enumerate(tile.places[0].layout.activated_together):
            for offset in sorted(updates):
                if _is_between(offset, updates, axis, step):
                    del updates[offset]
        marking.update(updates.values())
    return marking


def _is_between(offset: Offset, others: dict[Offset, Op], axis: int, step: int) -> bool:
    """Two cells at most `step` apart are in one block or in two that touch, as is each cell between."""
    row = [o[axis] for o in others if o[:axis] == offset[:axis] and o[axis + 1 :] == offset[axis + 1 :]]
    before, after = [at for at in row if at < offset[axis]], [at for at in row if at > offset[axis]]
    return bool(before and after) and min(after) - max(before) <= step
