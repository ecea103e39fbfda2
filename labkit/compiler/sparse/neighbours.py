"""Walks to the neighbours of the block that a loop is visiting, at the start of its body.

These walks depend on the block alone, so the CPU makes them once for all its cells. An access such as
`x[i, j + 1]` then only chooses between two of the handles.
"""

from collections.abc import Sequence

from labkit.compiler.ir.facts import split_constant
from labkit.compiler.ir.ops import Op
from labkit.compiler.ir.places import FieldPlace
from labkit.compiler.sparse.heap import TreeHeap
from labkit.compiler.sparse.walk import Walk


class Neighbours:
    """`indices` are the loop's as written, `positions` what they have become, and `scales` its block."""

    def __init__(
        self, followed: FieldPlace, indices: Sequence[Op], positions: list[Op], scales: list[int]
    ) -> None:
        self.followed, self.indices, self.positions, self.scales = followed, indices, positions, scales
        self.handles: dict[object, Op] = {}

    def offsets(self, place: FieldPlace, indices: Sequence[Op]) -> list[int] | None:
        """How far an access is from the loop's cell, if that is fixed and the field has the same blocks."""
        parts, depth = [split_constant(index) for index in indices], _block_depth(place)
        if tuple(base for base, _ in parts) != tuple(self.indices) or not depth:
            return None
        alike = (
            place.layout.origin == self.followed.layout.origin
            and place.layout.cells_below(depth) == self.scales
        )
        return [offset for _, offset in parts] if alike and all(abs(c) < 1 << 20 for _, c in parts) else None

    def handle(
        self, tree: TreeHeap, place: FieldPlace, offsets: list[int], steps: tuple[int, ...] = ()
    ) -> Op:
        """The block of the cell at these offsets. `steps` is its distance in blocks along the first axes."""
        b, axis = tree.b, len(steps)
        if axis == len(offsets):
            key = _key(place, steps)
            if key not in self.handles:
                parts = zip(self.positions, self.scales, steps, strict=True)
                corner = [b.mul(b.add(b.arith("floordiv", at, size), step), size) for at, size, step in parts]
                self.handles[key] = Walk(tree, place.layout, corner).descend().block or corner[0]
            return self.handles[key]
        size, offset = self.scales[axis], offsets[axis]
        near = self.handle(tree, place, offsets, (*steps, offset // size))
        if offset % size == 0:
            return near
        far = self.handle(tree, place, offsets, (*steps, offset // size + 1))
        step = b.arith("floordiv", b.add(b.arith("mod", self.positions[axis], size), offset), size)
        return b.select(b.arith("eq", step, offset // size), near, far)

    def trust_own_block(self, tree: TreeHeap) -> None:
        """A listed block has memory, so writes to it need no test."""
        if own := self.handles.get(_key(self.followed, (0,) * len(self.indices))):
            tree.b.assume(tree.is_set(own))

    def walk(self, tree: TreeHeap, place: FieldPlace, offsets: list[int], positions: list[Op]) -> Walk:
        walk = Walk(tree, place.layout, positions)
        walk.enter(_block_depth(place) - 1, self.handle(tree, place, offsets))
        return walk


def _key(place: FieldPlace, steps: tuple[int, ...]) -> object:
    return place.buffer, place.layout.levels[_block_depth(place) - 1].sparse, steps


def _block_depth(place: FieldPlace) -> int:
    """The number of levels down to the last one that allocates."""
    return max((depth + 1 for depth, node in place.layout.sparse_nodes if node.allocates), default=0)
