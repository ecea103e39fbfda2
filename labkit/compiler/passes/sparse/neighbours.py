"""Walks to the neighbours of the block that a loop is visiting, at the start of its body.

These walks depend on the block alone, so the CPU makes them once for all its cells. An access such as
`x[i, j + 1]` then only chooses between two of the handles.
"""

from collections.abc import Sequence

from labkit.base.scalars import i32
from labkit.compiler.ir.int_info import split_constant
from labkit.compiler.ir.ops import Op
from labkit.compiler.ir.places import FieldPlace
from labkit.compiler.passes.sparse.heap import TreeHeap
from labkit.compiler.passes.sparse.walk import Walk
from labkit.compiler.schedule import cost_model
from labkit.layouts.placement import Placement


class Neighbours:
    """The handles of the blocks around the one that a loop is visiting.

    `indices` are the loop's before lowering, `positions` after it, and `scales` is the block's shape.
    """

    def __init__(
        self, followed: FieldPlace, indices: Sequence[Op], positions: list[Op], scales: list[int]
    ) -> None:
        self.followed, self.indices, self.positions, self.scales = followed, indices, positions, scales
        self.handles: dict[object, Op] = {}

    def offsets(self, place: FieldPlace, indices: Sequence[Op]) -> list[int] | None:
        """How far an access is from the loop's cell, if that is fixed and the field has the same blocks."""
        parts, depth = [split_constant(index) for index in indices], _block_depth(place.layout)
        if tuple(base for base, _ in parts) != tuple(self.indices) or not depth:
            return None
        alike = (
            place.layout.origin == self.followed.layout.origin
            and place.layout.cells_below(depth) == self.scales
        )
        return [offset for _, offset in parts] if alike and all(abs(c) < 1 << 20 for _, c in parts) else None

    def handle(
        self, tree: TreeHeap, place: FieldPlace, offsets: list[int], shifts: tuple[int, ...] = ()
    ) -> Op:
        """The block of the cell at these offsets. `shifts` is its distance in blocks along the first axes."""
        b, axis = tree.b, len(shifts)
        if axis == len(offsets):
            key = _key(place, shifts)
            if key not in self.handles:
                self.handles[key] = self.find(tree, place.layout, shifts)
            return self.handles[key]
        size, offset = self.scales[axis], offsets[axis]
        near = self.handle(tree, place, offsets, (*shifts, offset // size))
        if offset % size == 0:
            return near
        far = self.handle(tree, place, offsets, (*shifts, offset // size + 1))
        shift = b.arith("floordiv", b.add(b.arith("mod", self.positions[axis], size), offset), size)
        return b.select(b.arith("eq", shift, offset // size), near, far)

    def walk_to(self, tree: TreeHeap, layout: Placement, blocks: list[Op], shifts: Sequence[int]) -> Walk:
        parts = zip(blocks, shifts, self.scales, strict=True)
        return Walk(tree, layout, [tree.b.mul(tree.b.add(at, shift), size) for at, shift, size in parts])

    def find(self, tree: TreeHeap, layout: Placement, shifts: tuple[int, ...]) -> Op:
        """Look a neighbour up. It is mostly in the same table as the loop's block, and then one read away."""
        b, depth = tree.b, _block_depth(layout) - 1
        blocks = [b.arith("floordiv", at, size) for at, size in zip(self.positions, self.scales, strict=True)]
        parent = self.walk_to(tree, layout, blocks, [0] * len(shifts)).descend(depth)
        spans = [
            n // size for n, size in zip(layout.cells_below(parent.first_level), self.scales, strict=True)
        ]

        if not _mostly_shares_table(parent, depth, spans, shifts):
            return self.walk_to(tree, layout, blocks, shifts).descend().handle
        inside = [b.arith("mod", at, span) for at, span in zip(blocks, spans, strict=True)]
        is_near = b.all(
            b.within(at, -shift, span - 1 - shift)
            for at, shift, span in zip(inside, shifts, spans, strict=True)
        )
        found = b.var("neighbour", b.const(0, i32))
        with tree.scalarized():
            with b.branch(is_near, taken=True) as then:
                near = self.walk_to(tree, layout, inside, shifts)
                near.enter(parent.first_level - 1, parent.handle)
                b.set(found, near.descend().handle)
            with b.branch(is_near, taken=False) as otherwise:
                b.set(found, self.walk_to(tree, layout, blocks, shifts).descend().handle)
            b.join(is_near, then, otherwise)
        return b.get(found)

    def assume_own_block(self, tree: TreeHeap) -> None:
        """A listed block has memory, so writes to it need no test."""
        own = self.handles.get(_key(self.followed, (0,) * len(self.indices)))
        # If the list is of smaller cells, the handle is a coarser field's, and of another block.
        if own and self.offsets(self.followed, self.indices):
            tree.b.assume(tree.is_set(own))

    def walk(self, tree: TreeHeap, place: FieldPlace, offsets: list[int], positions: list[Op]) -> Walk:
        walk = Walk(tree, place.layout, positions)
        walk.enter(_block_depth(place.layout) - 1, self.handle(tree, place, offsets))
        return walk


def _mostly_shares_table(parent: Walk, depth: int, spans: list[int], shifts: tuple[int, ...]) -> bool:
    """Whether it pays to try the loop's own table first for a neighbour.

    `parent` stands in the block that holds that table, of the node at `depth`, which is `spans` wide.
    """
    kinds = [node.kind for at, node in parent.layout.sparse_nodes if at <= depth]
    if (
        parent.block is None
        or not kinds[-1].has_fixed_order
        or len(parent.bounded_axes(parent.first_level)) < len(shifts)
    ):
        return False
    least = 2 if any(kind.has_keys for kind in kinds) else cost_model.MIN_TABLE_SPAN
    return any(shifts) and all(span >= least * abs(shift) for span, shift in zip(spans, shifts, strict=True))


def _key(place: FieldPlace, shifts: tuple[int, ...]) -> object:
    return place.buffer, place.layout.levels[_block_depth(place.layout) - 1].sparse, shifts


def _block_depth(layout: Placement) -> int:
    """The number of levels down to the last one that allocates."""
    return max((depth + 1 for depth, node in layout.sparse_nodes if node.kind.allocates), default=0)
