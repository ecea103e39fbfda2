"""The walk from the root of a sparse tree to a cell: one lookup for each node that allocates."""

from collections.abc import Iterator
from typing import Self

from labkit.compiler.ir.ops import Op
from labkit.compiler.passes.sparse.cursor import Cursor
from labkit.compiler.passes.sparse.nodes import LOWERINGS
from labkit.compiler.passes.sparse.nodes.lowering import NodeLowering


class Walk(Cursor):
    """A cursor that can descend, without a branch. Under an inactive cell it arrives in the zeros."""

    def nodes(self, depth: int | None = None) -> Iterator[NodeLowering]:
        """The lowerings of the sparse nodes above `depth`, from the root down."""
        for at, node in self.layout.sparse_nodes:
            if depth is None or at < depth:
                yield LOWERINGS[node.kind](self, at, node)

    def last_node(self, depth: int | None = None) -> NodeLowering:
        return list(self.nodes(depth))[-1]

    def descend(self, depth: int | None = None) -> Self:
        """Follow the levels from the current block to above `depth`."""
        for lowering in self.nodes(depth):
            if lowering.depth >= self.first_level:
                lowering.lookup()
        return self

    def is_active(self, depth: int | None = None, *, known_active: int = 0) -> Op:
        """Descend, and tell whether the cell is active. The first `known_active` levels need no test."""
        tests = []
        for lowering in self.nodes(depth):
            last_level = lowering.depth + lowering.node.kind.levels - 1
            if known_active <= last_level and (depth is None or last_level < depth):
                tests += lowering.activity_tests()
            lowering.lookup()
        return self.b.all([*tests, self.has_memory()] if self.first_level > known_active else tests)
