"""What the lowering of every kind of sparse node provides."""

from contextlib import AbstractContextManager

from labkit.compiler.ir.ops import Op
from labkit.compiler.passes.sparse.cursor import Cursor
from labkit.compiler.passes.sparse.heap import TreeHeap
from labkit.layouts.nodes import SparseNode


class NodeLowering:
    """Emits code for one cell of the node at `depth`. The cursor is in the block that holds its container.

    Each operation must be safe while other threads do the same.
    """

    def __init__(self, cursor: Cursor, depth: int, node: SparseNode) -> None:
        self.cursor, self.depth, self.node = cursor, depth, node
        self.tree, self.b = cursor.tree, cursor.b

    def table(self) -> Op:
        """The address of the container's first slot."""
        return self.cursor.address(self.depth, self.node.table_byte)

    def lookup(self) -> None:
        """Move the cursor into the cell's block, if the kind allocates one, or else into the zeros."""

    def activity_tests(self) -> list[Op]:
        """What must hold for the cell to be active, apart from its having a block."""
        return []

    def activate(self) -> None:
        """Make the cell active, and move the cursor as `lookup` does."""
        raise NotImplementedError

    def deactivate(self) -> Op | None:
        """Make the cell inactive. A kind that does not allocate returns whether the cell needs clearing."""
        raise NotImplementedError

    @staticmethod
    def release_slot(tree: TreeHeap, node: SparseNode, table: Op, slot: Op) -> None:
        """If the kind `allocates`: mark as garbage all that one slot of a table leads to."""
        raise NotImplementedError

    def keys_in_slot(self, slot: Op) -> AbstractContextManager[list[Op]]:
        """If the kind `has_keys`: open a loop over the keys of the active cells under one slot."""
        raise NotImplementedError

    @staticmethod
    def prune(tree: TreeHeap, node: SparseNode, first: Op) -> None:
        """If the kind has `entry_units`: mark a table entry as garbage if it leads nowhere any more."""
        raise NotImplementedError
