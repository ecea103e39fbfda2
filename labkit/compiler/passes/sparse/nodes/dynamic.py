"""The lowering of dynamic nodes. A list's chunks are reached like a pointer node's cells."""

from labkit.base.scalars import i32
from labkit.compiler.ir.ops import Op
from labkit.compiler.passes.sparse.allocation import claim
from labkit.compiler.passes.sparse.nodes.pointer import PointerLowering


class DynamicLowering(PointerLowering):
    def length_word(self) -> Op:
        return self.cursor.address(self.depth, self.node.table_byte - 4)

    def position(self) -> Op:
        """How far along its list the cell is."""
        layout = self.cursor.layout
        ((axis, _),) = layout.levels[self.depth].extents
        scale = layout.cells_below(self.depth + 2)[axis]
        return self.b.cast(self.b.arith("floordiv", self.cursor.positions[axis], scale), i32)

    def activity_tests(self) -> list[Op]:
        length = self.tree.read(self.length_word(), self.cursor.in_range(self.depth))
        return [self.b.arith("lt", self.position(), length)]

    def slot_to_fill(self) -> Op:
        """The cells before this one become active too, so their chunks get memory first."""
        b, tree, slot, position = self.b, self.tree, super().slot_to_fill(), self.position()
        ((_, chunk),) = self.cursor.layout.levels[self.depth + 1].extents
        length, table = self.length_word(), self.table()
        first, last = b.arith("floordiv", tree.read(length), chunk), b.arith("floordiv", position, chunk)
        with b.for_(first, last) as earlier:
            claim(tree, b.add(table, tree.offset(earlier)), self.node.number, self.node.block_units)
        tree.update("max", length, b.add(position, 1))
        return slot

    def deactivate(self) -> None:
        """Empty the whole list."""
        self.tree.write(self.length_word(), 0)
        table = self.table()
        with self.tree.repeat(self.node.slots) as slot:
            self.release_slot(self.tree, self.node, table, slot)
