"""The lowering of pointer nodes, in which a cell is active if its slot holds a handle."""

from labkit.compiler.ir.ops import IntInfo, Op
from labkit.compiler.passes.sparse.allocation import claim, release
from labkit.compiler.passes.sparse.heap import TreeHeap
from labkit.compiler.passes.sparse.nodes.lowering import NodeLowering
from labkit.layouts.nodes import SparseNode


class PointerLowering(NodeLowering):
    def slot(self) -> tuple[Op, Op]:
        """The address of the slot that holds the cell's handle, and whether it may be read."""
        return self.cursor.address(self.depth + 1, self.node.table_byte), self.cursor.in_range(self.depth + 1)

    def slot_to_fill(self) -> Op:
        """The same address, for a cell that is being activated."""
        return self.slot()[0]

    def lookup(self) -> None:
        word = self.tree.read(*self.slot(), info=IntInfo(0, 2 * self.tree.heap.end - 1))
        self.cursor.enter(self.depth, self.tree.handle_in(word))

    def activate(self) -> None:
        handle = claim(self.tree, self.slot_to_fill(), self.node.number, self.node.block_units)
        self.cursor.enter(self.depth, handle)

    def deactivate(self) -> None:
        release(self.tree, self.slot()[0], self.node.number)

    @staticmethod
    def release_slot(tree: TreeHeap, node: SparseNode, table: Op, slot: Op) -> None:
        release(tree, tree.b.add(table, slot), node.number)
