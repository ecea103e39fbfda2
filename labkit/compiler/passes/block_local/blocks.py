"""Splits a struct-for into a loop over blocks, and a nested one over the cells of a block.

A block is one container of the followed field's last node: a box of cells, or one dynamic list.
"""

import math
from contextlib import ExitStack
from dataclasses import dataclass, replace

from labkit.base.scalars import i32, u1, u8
from labkit.compiler.analysis import cost
from labkit.compiler.ir import ops
from labkit.compiler.ir.int_info import info_of
from labkit.compiler.ir.ops import Op
from labkit.compiler.ir.places import FieldPlace, base_name
from labkit.compiler.ir.rewriter import Rewriter
from labkit.compiler.passes import dense
from labkit.compiler.passes.dead_code import live_part
from labkit.compiler.passes.indexing import in_range
from labkit.compiler.passes.local_storage import partial_results
from labkit.layouts.placement import Placement


@dataclass(frozen=True)
class Blocked:
    """A loop split into `blocks` and their `cells`. `size` is the likely number of cells in a block."""

    task: ops.Task
    blocks: ops.Parallel
    cells: ops.Parallel
    size: int


def _depth(layout: Placement) -> int:
    """How many levels lie above a block."""
    return len(layout.levels) - (1 if layout.list_axis is None else 2)


def obstacle(loop: ops.Parallel) -> str | None:
    """Why the loop cannot run block by block."""
    if not loop.vectorize:
        return "the loop is serial"
    if loop.follows is None:
        return "the loop is over a range, and not over the blocks of a field"
    layout, name = loop.follows.layout, base_name(loop.follows)
    depth = _depth(layout)
    if depth < 1 or not layout.cells or math.prod(layout.cells_below(depth)) == 1:
        return f"the loop follows `{name}`, whose layout has no blocks"
    if layout.list_axis in layout.axes_above(depth):
        return f"the lists of `{name}` share their axis with the nodes above them"
    # Whether these are active is looked up as the loop runs, and a block's threads must agree on it.
    tested = {
        level.sparse
        for at, level in enumerate(layout.levels)
        if level.sparse and (at >= depth or not level.sparse.is_listed or level.sparse.kind.is_list)
    }
    for op in loop.body.walk():
        if isinstance(op, ops.Deactivate):
            return "the loop deactivates cells"
        grows = isinstance(op, ops.Activate | ops.Append) and op.place.buffer is loop.follows.buffer
        if (
            grows
            and isinstance(op, ops.TreeOp)
            and tested & {level.sparse for level in op.place.layout.levels}
        ):
            return f"the loop may activate cells of `{name}`, which it follows"
    return None


def split_into_blocks(task: ops.Task) -> Blocked | None:
    """Split the task's loop. Returns None if the loop turns out to do nothing."""
    splitter = _Splitter()
    splitter.rewrite(task)
    body = live_part(splitter.b.body)
    loops = [op for op in body.walk() if isinstance(op, ops.Parallel)]
    if not loops:
        return None
    blocked, (blocks, cells) = body.ops[0], loops
    assert isinstance(blocked, ops.Task)
    most = math.prod(info_of(end).high for _, end in cells.bounds)
    return Blocked(blocked, blocks, cells, min(cost.repeats(cells), most))


class _Splitter(Rewriter):
    def rewrite(self, op: Op) -> Op | None:
        if isinstance(op, ops.Parallel) and op.follows:
            self.blocks(op, op.follows)
            return None
        return super().rewrite(op)

    def blocks(self, loop: ops.Parallel, field: FieldPlace) -> None:
        b, layout = self.b, field.layout
        depth, dtype = _depth(layout), dense.index_type(layout)
        sizes = layout.cells_below(depth)
        counts = tuple(-(-cells // size) for cells, size in zip(layout.shape, sizes, strict=True))
        grid = replace(
            layout,
            dtype=u8,
            shape=counts,
            origin=(0,) * len(counts),
            levels=layout.levels[:depth],
            first_byte=0,
        )
        with b.parallel(
            dense.index_bounds(b, grid),
            loop.plan,
            follows=FieldPlace(f"{base_name(field)}.blocks", field.buffer, grid),
            vectorize=False,
        ) as block:
            corner = []
            for at, size, origin, (low, high) in zip(block, sizes, layout.origin, layout.limits, strict=True):
                # The clamp changes nothing. It shows that the corner of a hashed block cannot overflow.
                number = b.arith("max", b.arith("min", at, (high - origin) // size), (low - origin) // size)
                corner.append(b.add(b.mul(b.cast(number, dtype), size), origin))
            self.cells(loop, field, corner)

    def cells(self, loop: ops.Parallel, field: FieldPlace, corner: list[Op]) -> None:
        b, layout = self.b, field.layout
        with ExitStack() as nest:
            steps: dict[int, Op]
            if layout.list_axis is None:
                box = layout.between(_depth(layout), len(layout.levels))
                order = FieldPlace(f"{base_name(field)}.block", field.buffer, box)
                bounds = dense.index_bounds(b, box)
            else:
                length = b.emit(ops.Length(i32, tuple(corner), place=field))
                nest.enter_context(b.if_(b.within(length, 1, i32.max)))
                order, bounds = (
                    None,
                    [(b.const(0, i32), b.arith("min", length, layout.shape[layout.list_axis]))],
                )
            cells = b.parallel(bounds, loop.plan.nested(), follows=order, ordered=loop.ordered)
            with partial_results(self, loop), cells as indices:
                if layout.list_axis is None:
                    steps = {axis: at for axis, at in enumerate(indices) if box.shape[axis] > 1}
                else:
                    steps = {layout.list_axis: indices[0]}
                cell = tuple(
                    b.add(at, b.cast(steps[axis], at.dtype)) if axis in steps else at
                    for axis, at in enumerate(corner)
                )
                is_cell = in_range(b, field, cell)
                if layout.levels[-1].sparse:
                    is_cell = b.emit(ops.IsActive(u1, cell, place=field))
                if type(is_cell) is not ops.Const:
                    with b.if_(is_cell):
                        self.loop_body(loop, cell)
                else:
                    self.loop_body(loop, cell)
