"""Activating, deactivating and appending, for any kind of node. All are thread-safe."""

from collections.abc import Callable

from labkit.base.scalars import i32
from labkit.compiler.ir.ops import Op
from labkit.compiler.passes.sparse.garbage import release_inside
from labkit.compiler.passes.sparse.heap import TreeHeap
from labkit.compiler.passes.sparse.nodes.dynamic import DynamicLowering
from labkit.compiler.passes.sparse.walk import Walk
from labkit.layouts.heap import Record

NewWalk = Callable[[], Walk]
"""Gives a walk that stands at the root."""


def activate(start: NewWalk, guard: Op, depth: int | None = None) -> None:
    """Activate the levels above `depth`. The usual case, that they are active, costs one walk."""
    walk = start()
    b, is_active = walk.b, start().is_active(depth)
    with b.if_(b.all([guard, b.arith("not", is_active)])), walk.tree.scalarized():
        for lowering in walk.nodes(depth):
            lowering.activate()


def append(start: NewWalk, guard: Op) -> Op:
    """Make the last list on the path longer, unless it is full, and return its old length."""
    last = start().last_node()
    activate(start, guard, last.depth)
    walk, capacity = start(), last.node.capacity
    b, tree, word = walk.b, walk.tree, _length_word(walk)
    old = tree.update("add", word, 1, b.all([guard, walk.has_memory()]))
    tree.update("min", word, capacity, b.within(old, capacity, i32.max))
    return b.arith("min", old, capacity)


def length(walk: Walk, guard: Op) -> Op:
    """The length of the last list on the path."""
    return walk.b.arith("min", walk.tree.read(_length_word(walk), guard), walk.last_node().node.capacity)


def _length_word(walk: Walk) -> Op:
    last = walk.last_node()
    assert isinstance(last, DynamicLowering)
    walk.descend(last.depth)
    return last.length_word()


def deactivate(start: NewWalk, guard: Op) -> None:
    """Deactivate a cell of the last sparse node on the path, or all of a list."""
    walk = start()
    b, tree, last = walk.b, walk.tree, walk.last_node()
    node = last.node
    is_active = tree.is_set(length(start(), guard)) if node.kind.is_list else start().is_active()
    with b.if_(b.all([guard, is_active])), tree.scalarized():
        walk.descend(last.depth)
        with b.if_(walk.has_memory()):
            for member in node.subtree():
                _raise_flag(tree, member.number, Record.CHANGED)
            _raise_flag(tree, node.number, Record.HAS_GARBAGE)
            if (needs_clearing := last.deactivate()) is not None:
                with b.if_(needs_clearing):
                    _clear_cell(walk)


def _raise_flag(tree: TreeHeap, number: int, flag: Record) -> None:
    """Set a flag if it is clear. Writing it again would take its cache line from the other threads."""
    word = tree.word(number, flag)
    tree.write(word, 1, tree.b.arith("eq", tree.read(word), 0))


def _clear_cell(walk: Walk) -> None:
    """Zero a cell that lies in its container, and release the blocks below it."""
    tree, (depth, node) = walk.tree, walk.layout.sparse_nodes[-1]
    if node.is_listed:
        tree.update("add", tree.word(node.number, Record.MOST_ACTIVE), -1)
    if node.inside:
        release_inside(tree, node, walk.address(depth + 1, 0))
    tree.zero(walk.address(depth + 1, node.cells_byte, node.alignment), node.cell_bytes, node.alignment)
