"""Activating, deactivating and appending. All are safe while other threads do the same."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from labkit.base.scalars import i32, integer_type
from labkit.compiler.ir.ops import Op
from labkit.compiler.passes.sparse.allocation import claim, release
from labkit.compiler.passes.sparse.hash_table import HashTable
from labkit.compiler.passes.sparse.heap import TreeHeap, garbage_mark
from labkit.compiler.passes.sparse.walk import Walk
from labkit.layouts.heap import Record
from labkit.layouts.nodes import SparseNode
from labkit.layouts.nodes.hash import HashEntry

Start = Callable[[], Walk]
"""Gives a new walk, at the root."""


def activate(start: Start, guard: Op, depth: int | None = None) -> None:
    """Activate the levels above `depth`. The usual case, that they are active, costs one walk."""
    walk = start()
    b, tree = walk.b, walk.tree
    is_active = start().is_active(depth)
    with b.if_(b.all([guard, b.arith("not", is_active)])), tree.scalarized():
        for at, node in walk.sparse_levels(depth):
            if node.kind.name == "bitmasked":
                _set_bit(walk, at, node)
                continue
            if node.kind.name == "hash":
                table = walk.hash_table(at, node)
                entry = table.word(table.insert(walk.key(at)), HashEntry.BLOCK)
            else:
                entry, _ = walk.entry(at, node)
            if node.kind.name == "dynamic":
                _lengthen(walk, at, node)
            walk.enter(at, claim(tree, entry, node.number, node.block_units))


def _set_bit(walk: Walk, depth: int, node: SparseNode) -> None:
    b, tree = walk.b, walk.tree
    word, position = walk.bit(depth, node)
    bit = b.arith("shl", 1, position)
    old = tree.update("or", word, bit)
    if node.is_listed:
        with b.if_(b.arith("eq", b.arith("and", old, bit), 0)):
            tree.update("add", tree.word(node.number, Record.MOST_ACTIVE), 1)
            tree.write(tree.word(node.number, Record.CHANGED), 1)


def _lengthen(walk: Walk, depth: int, node: SparseNode) -> None:
    """The cells before this one become active too, so their chunks get memory."""
    b, tree, position = walk.b, walk.tree, walk.list_position(depth)
    chunk = walk.layout.levels[depth + 1].extents[0][1]
    length, table = walk.length_word(depth, node), walk.address(depth, node.table_byte)
    with b.for_(
        b.arith("floordiv", tree.read(length), chunk), b.arith("floordiv", position, chunk)
    ) as earlier:
        claim(tree, b.add(table, tree.offset(earlier)), node.number, node.block_units)
    tree.update("max", length, b.add(position, 1))


def append(start: Start, guard: Op) -> Op:
    """Make the last dynamic list on the path longer, unless it is full, and give its old length."""
    *_, (depth, node) = start().sparse_levels()
    activate(start, guard, depth)
    walk = start().descend(depth)
    b, tree, word = walk.b, walk.tree, walk.length_word(depth, node)
    old = tree.update("add", word, 1, b.all([guard, walk.has_memory()]))
    tree.update("min", word, node.capacity, b.within(old, node.capacity, i32.max))
    return b.arith("min", old, node.capacity)


def length(walk: Walk, guard: Op) -> Op:
    *_, (depth, node) = walk.sparse_levels()
    word = walk.descend(depth).length_word(depth, node)
    return walk.b.arith("min", walk.tree.read(word, guard), node.capacity)


def deactivate(start: Start, guard: Op) -> None:
    """Deactivate a cell of the last sparse node on the path, or all of a dynamic list."""
    walk = start()
    b, tree = walk.b, walk.tree
    *_, (depth, node) = walk.sparse_levels()
    is_active = tree.is_set(length(start(), guard)) if node.kind.name == "dynamic" else start().is_active()
    with b.if_(b.all([guard, is_active])), tree.scalarized():
        walk.descend(depth)
        with b.if_(walk.has_memory()):
            for member in node.subtree():
                _raise_flag(tree, member.number, Record.CHANGED)
            _raise_flag(tree, node.number, Record.HAS_GARBAGE)
            if node.kind.name == "bitmasked":
                _clear_bit_and_cell(walk, depth, node)
            elif node.kind.name == "dynamic":
                tree.write(walk.length_word(depth, node), 0)
                _release_table(tree, node, walk.address(depth, node.table_byte))
            else:
                release(tree, walk.entry(depth, node)[0], node.number)


def _raise_flag(tree: TreeHeap, number: int, flag: Record) -> None:
    """Writing a flag that is set already would take its cache line from the other threads."""
    word = tree.word(number, flag)
    tree.write(word, 1, tree.b.arith("eq", tree.read(word), 0))


def _clear_bit_and_cell(walk: Walk, depth: int, node: SparseNode) -> None:
    """Inactive cells hold zeros, so a read need not look at the mask."""
    b, tree = walk.b, walk.tree
    word, position = walk.bit(depth, node)
    bit = b.arith("shl", 1, position)
    with b.if_(tree.is_set(b.arith("and", tree.update("and", word, b.arith("not", bit)), bit))):
        if node.is_listed:
            tree.update("add", tree.word(node.number, Record.MOST_ACTIVE), -1)
        if node.inside:
            release_inside(tree, node, walk.address(depth + 1, 0))
        zero(tree, walk.address(depth + 1, node.cells_byte, node.alignment), node.cell_bytes, node.alignment)


def zero(tree: TreeHeap, first: Op, nbytes: int, element_bytes: int) -> None:
    dtype = integer_type(8 * element_bytes, signed=True)
    with _count(tree, nbytes // element_bytes) as element:
        tree.write(tree.b.add(first, element), 0, role="contents", dtype=dtype)


@contextmanager
def _count(tree: TreeHeap, count: int) -> Iterator[Op]:
    with tree.b.for_(tree.offset(0), tree.offset(count)) as index:
        yield index


def release_inside(tree: TreeHeap, node: SparseNode, cell: Op) -> None:
    """Make garbage of the blocks that one cell of `node` names. Its nested tables count from `cell`."""
    b = tree.b
    for nested in node.inside:
        if nested.node.kind.allocates:
            with ExitStack() as nest:
                table = b.add(cell, nested.node.table_byte // 4)
                for count, stride in nested.repeats:
                    table = b.add(table, b.mul(nest.enter_context(_count(tree, count)), stride // 4))
                _release_table(tree, nested.node, table)


def _release_table(tree: TreeHeap, node: SparseNode, table: Op) -> None:
    with _count(tree, node.slots) as slot:
        if node.kind.name != "hash":
            release(tree, tree.b.add(table, slot), node.number)
            return
        hashed = HashTable(tree, node, table)
        with hashed.entries(slot) as entry:
            release(tree, hashed.word(entry, HashEntry.BLOCK), node.number)
            tree.set_mark(entry, garbage_mark(node.number + 1))
