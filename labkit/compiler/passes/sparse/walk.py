"""The way from the root to a cell: one step for each sparse level, with the dense ones folded in."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from labkit.base.scalars import i32
from labkit.compiler.ir.int_info import IntInfo
from labkit.compiler.ir.ops import Op
from labkit.compiler.passes import dense
from labkit.compiler.passes.sparse.hash_table import HashTable
from labkit.compiler.passes.sparse.heap import TreeHeap
from labkit.layouts.heap import UNBOUNDED
from labkit.layouts.nodes import SparseNode
from labkit.layouts.nodes.hash import HashEntry
from labkit.layouts.placement import Placement


class Walk:
    """A walk towards the cell at `positions`, counted from the origin.

    Each digit that could be out of range is tested where it is used, on the block's coordinate and not
    the cell's, so that all cells of a block share their steps. A failed test leads into the zeros.
    """

    def __init__(self, tree: TreeHeap, layout: Placement, positions: Sequence[Op]) -> None:
        self.tree, self.b, self.layout = tree, tree.b, layout
        self.positions = [tree.offset(position) for position in positions]
        self.block: Op | None = None  # None is the root.
        self.first_level = 0  # Of those inside the block.

    def sparse_levels(self, depth: int | None = None) -> Iterator[tuple[int, SparseNode]]:
        return ((at, node) for at, node in self.layout.sparse_nodes if depth is None or at < depth)

    def bounded_axes(self, depth: int) -> set[int]:
        """The axes for which a level above `depth` has taken the high digits."""
        levels, digits = self.layout.levels[:depth], self.layout.byte_digits[:depth]
        hashed = [level for level in levels if level.sparse and level.sparse.kind.name == "hash"]
        return {d.axis for each in digits for d in each} | {
            axis for level in hashed for axis, _ in level.extents
        }

    def address(self, depth: int, byte: int, element_bytes: int = 4) -> Op:
        """In the current block: `byte`, plus the strides of the levels above `depth`."""
        digits = [d for each in self.layout.byte_digits[self.first_level : depth] for d in each]
        scaled = [replace(digit, stride=digit.stride // element_bytes) for digit in digits]
        inside = dense.digit_sum(
            self.b, scaled, self.positions, self.tree.offset_type, self.bounded_axes(self.first_level)
        )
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

    def hash_table(self, depth: int, node: SparseNode) -> HashTable:
        return HashTable(self.tree, node, self.address(depth, node.table_byte))

    def entry(self, depth: int, node: SparseNode) -> tuple[Op, Op]:
        """The word that holds the handle of the cell's block, and whether it may be read."""
        if node.kind.name != "hash":
            return self.address(depth + 1, node.table_byte), self.in_range(depth + 1)
        table = self.hash_table(depth, node)
        key = self.key(depth)
        fits = [self.b.within(coordinate, -UNBOUNDED, UNBOUNDED - 1) for coordinate in key]
        found = table.find(key, self.b.all([self.in_range(depth), *fits]))
        return table.word(found, HashEntry.BLOCK), self.b.all([])

    def bit(self, depth: int, node: SparseNode) -> tuple[Op, Op]:
        """The word of a bitmasked node's mask that holds the cell's bit, and the bit's position."""
        b = self.b
        digits = [replace(d, stride=d.stride // node.cell_bytes) for d in self.layout.byte_digits[depth]]
        cell = dense.digit_sum(b, digits, self.positions, self.tree.offset_type, self.bounded_axes(depth))
        word = b.add(self.address(depth, node.table_byte), b.arith("floordiv", cell, 32))
        return word, b.cast(b.arith("mod", cell, 32), i32)

    def length_word(self, depth: int, node: SparseNode) -> Op:
        return self.address(depth, node.table_byte - 4)

    def list_position(self, depth: int) -> Op:
        """How far along its dynamic list the cell is."""
        ((axis, _),) = self.layout.levels[depth].extents
        scale = self.layout.cells_below(depth + 2)[axis]
        return self.b.cast(self.b.arith("floordiv", self.positions[axis], scale), i32)

    @property
    def handle(self) -> Op:
        assert self.block is not None
        return self.block

    def enter(self, depth: int, handle: Op) -> None:
        self.block, self.first_level = handle, depth + 1

    def step(self, depth: int, node: SparseNode) -> None:
        entry = self.tree.read(*self.entry(depth, node), info=IntInfo(0, 2 * self.tree.heap.end - 1))
        self.enter(depth, self.tree.handle_in(entry))

    def descend(self, depth: int | None = None) -> "Walk":
        """Follow the levels from the current block to above `depth`, without a branch."""
        for at, node in self.sparse_levels(depth):
            if node.kind.allocates and at >= self.first_level:
                self.step(at, node)
        return self

    def has_memory(self) -> Op:
        return self.b.all([] if self.block is None else [self.tree.is_set(self.block)])

    def is_active(self, depth: int | None = None, *, trusted: int = 0) -> Op:
        """Descend, and tell whether the cell is active. The first `trusted` levels are known to be."""
        b, tree, tests = self.b, self.tree, []
        for at, node in self.sparse_levels(depth):
            if node.kind.name == "bitmasked" and at >= trusted:
                word, bit = self.bit(at, node)
                mask = tree.read(word, self.in_range(at + 1))
                tests.append(tree.is_set(b.arith("and", b.arith("shr", mask, bit), 1)))
            if node.kind.name == "dynamic" and at + 1 >= trusted and (depth is None or at + 1 < depth):
                length = tree.read(self.length_word(at, node), self.in_range(at))
                tests.append(b.arith("lt", self.list_position(at), length))
            if node.kind.allocates:
                self.step(at, node)
        return b.all([*tests, self.has_memory()] if self.first_level > trusted else tests)
