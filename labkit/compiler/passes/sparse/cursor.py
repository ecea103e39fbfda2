"""A place in a sparse tree on the way to a cell, and the addresses that follow from it."""

from collections.abc import Sequence
from dataclasses import replace

from labkit.compiler.ir.ops import Op
from labkit.compiler.passes import dense
from labkit.compiler.passes.sparse.heap import TreeHeap
from labkit.layouts.placement import Digit, Placement


class Cursor:
    """The block reached so far on the way to the cell at `positions`, which count from the origin.

    Each digit that could be out of range is tested where it is used, on the block's coordinate and not
    the cell's, so that all cells of a block share their lookups. A failed test leads into the zeros.
    """

    def __init__(self, tree: TreeHeap, layout: Placement, positions: Sequence[Op]) -> None:
        self.tree, self.b, self.layout = tree, tree.b, layout
        self.positions = [tree.offset(position) for position in positions]
        self.block: Op | None = None  # None is the root.
        self.first_level = 0  # The depth of the first level inside the block.

    def bounded_axes(self, depth: int) -> set[int]:
        """The axes for which a level above `depth` has taken the high digits."""
        levels, digits = self.layout.levels[:depth], self.layout.byte_digits[:depth]
        hashed = [level for level in levels if level.sparse and level.sparse.kind.has_keys]
        return {d.axis for each in digits for d in each} | {
            axis for level in hashed for axis, _ in level.extents
        }

    def digit_sum(self, digits: list[Digit], depth: int) -> Op:
        """What these digits of the levels from `depth` on add to an address."""
        return dense.digit_sum(
            self.b, digits, self.positions, self.tree.offset_type, self.bounded_axes(depth)
        )

    def address(self, depth: int, byte: int, element_bytes: int = 4) -> Op:
        """The offset of `byte` of the current block, plus the strides of the levels above `depth`."""
        digits = [d for each in self.layout.byte_digits[self.first_level : depth] for d in each]
        scaled = [replace(digit, stride=digit.stride // element_bytes) for digit in digits]
        inside = self.digit_sum(scaled, self.first_level)
        start = self.tree.offset(0) if self.block is None else self.tree.start_of(self.block, element_bytes)
        return self.b.add(self.b.add(start, inside), byte // element_bytes)

    def in_range(self, depth: int) -> Op:
        """Whether `address` stays inside the current block."""
        b, bounded, tests = self.b, self.bounded_axes(self.first_level), []
        for digit in (d for each in self.layout.byte_digits[self.first_level : depth] for d in each):
            if digit.axis not in bounded:
                tests.append(
                    b.within(
                        b.arith("floordiv", self.positions[digit.axis], digit.divisor), 0, digit.extent - 1
                    )
                )
                bounded.add(digit.axis)
        if depth == len(self.layout.levels):
            tests += [b.within(at, 0, 0) for axis, at in enumerate(self.positions) if axis not in bounded]
        return b.all(tests)

    def key(self, depth: int) -> list[Op]:
        """The coordinates of the cell of the level at `depth`, along all the axes used so far."""
        scales = self.layout.cells_below(depth + 1)
        return [
            self.b.arith("floordiv", self.positions[axis], scales[axis])
            for axis in self.layout.axes_above(depth + 1)
        ]

    @property
    def handle(self) -> Op:
        assert self.block is not None
        return self.block

    def enter(self, depth: int, handle: Op) -> None:
        self.block, self.first_level = handle, depth + 1

    def has_memory(self) -> Op:
        return self.b.all([] if self.block is None else [self.tree.is_set(self.block)])
