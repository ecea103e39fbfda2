"""The life of an SNode tree. It is laid out, and gets its memory, when it is first used.

Fields refer to nodes and nodes to their tree, never the other way, so a tree goes with its last field.
"""

import weakref
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import NoReturn

from labkit.base.errors import TaichiRuntimeError
from labkit.base.locks import new_lock
from labkit.lang.core import differentiation
from labkit.lang.core.diagnostics import hinted
from labkit.layouts.nodes import DENSE, NodeKind
from labkit.layouts.tree import Leaf, Node, TreeLayout, lay_out
from labkit.runtime import workspace
from labkit.runtime.storage.memory import Storage, heap_limit
from labkit.runtime.transfers import access

first_use = new_lock()
"""Held while fields are arranged, laid out or given memory."""


@dataclass(eq=False)
class Draft:
    """A node that can still gain children."""

    extents: tuple[tuple[int, int], ...]
    morton: bool = False
    kind: NodeKind = DENSE
    chunk: int = 1
    listed_axes: tuple[int, ...] = ()  # In the order of their sizes in the call. Empty if it gave one size.
    children: list["Draft | Leaf"] = field(default_factory=list)

    @cached_property
    def finished(self) -> Node:
        children = tuple(c if isinstance(c, Leaf) else c.finished for c in self.children)
        return Node(self.extents, children, self.morton, self.kind, self.chunk)


def sparse_trees() -> list["Tree"]:
    """The sparse trees of the current workspace that have memory."""
    return [tree for tree in workspace.current().sparse_trees if tree.storage.alive]


def _is_all_of(top: Node | Leaf, node: Node) -> bool:
    """Whether only dense nodes with one child lie above the node."""
    while isinstance(top, Node) and not top.kind.is_sparse and len(top.children) == 1:
        (top,) = top.children
    return top is node


class Tree:
    """One child of a root, with all below it."""

    def __init__(self, top: Draft, root: object) -> None:
        self._top, self.root = top, weakref.ref(root)
        self._layout: TreeLayout | None = None
        self._storage: Storage | None = None

    @property
    def layout(self) -> TreeLayout:
        return self._layout or self.close()

    def close(self) -> TreeLayout:
        with first_use:
            self._layout = self._layout or lay_out(self._top.finished, heap_limit())
            return self._layout

    @property
    def storage(self) -> Storage:
        if self._storage is None:
            with first_use:
                self._storage = self._storage or Storage(self.layout.nbytes, self.layout.heap)
                if self.layout.heap:
                    workspace.current().sparse_trees.add(self)
        return self._storage

    def deactivate_all(self, node: Node | None = None) -> None:
        """Deactivate every cell of a node, or of the top one, and of those below it."""
        node = node or self.layout.root
        if node.kind.is_sparse:
            cells, is_whole = self.layout.cells[node], _is_all_of(self.layout.root, node)
            deactivate = partial(access.deactivate_all, self.storage, cells, is_whole_tree=is_whole)
            if (mode := differentiation.active.get()) is not None:
                mode.deactivating(self.storage, deactivate)
            deactivate()
            return
        for child in node.children:
            if isinstance(child, Node):
                self.deactivate_all(child)

    @property
    def is_open(self) -> bool:
        return self._layout is None

    def require_open(self) -> None:
        if not self.is_open:
            problem = "this SNode tree cannot change any more, because it is finalized or in use"
            raise TaichiRuntimeError(hinted(problem, "start a new tree from `ti.root`"))

    def destroy(self) -> None:
        with first_use:
            self._storage = self._storage or Storage(0)
            self._storage.free("its SNode tree was destroyed")

    def __reduce__(self) -> NoReturn:
        raise TypeError(hinted("a field cannot be pickled or deep-copied", "use `to_numpy` or `copy_from`"))
