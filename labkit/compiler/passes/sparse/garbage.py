"""Garbage collection: the tasks that free deactivated blocks, after the task that deactivated them.

They do nothing unless there is garbage. An interrupt leaves their flag set, so they run again.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import NamedTuple

from labkit.base.scalars import i32, i64, u8
from labkit.compiler.ir.loop_bounds import empty_unless
from labkit.compiler.ir.ops import Op
from labkit.compiler.passes.sparse.allocation import reserve
from labkit.compiler.passes.sparse.heap import TreeHeap, entry_mark, free_mark, garbage_mark
from labkit.compiler.passes.sparse.lists import appending
from labkit.compiler.passes.sparse.nodes import LOWERINGS
from labkit.layouts.heap import UNIT_BYTES, Record
from labkit.layouts.nodes import SparseNode
from labkit.layouts.nodes.kind import Nested

_GROUP = 64  # The units that one iteration looks at. The marks are padded to a multiple of it.


class _Pool(NamedTuple):
    """Blocks of one size. `node` is None for table entries."""

    number: int
    units: int
    node: SparseNode | None


def _tables_inside(node: SparseNode | None) -> list[Nested]:
    return [nested for nested in node.inside if nested.node.kind.allocates] if node else []


def release_inside(tree: TreeHeap, node: SparseNode, cell: Op, only_slot: Op | None = None) -> None:
    """Mark as garbage the blocks that the tables in one cell of `node` lead to. They count from `cell`."""
    b = tree.b
    for nested in _tables_inside(node):
        with ExitStack() as nest:
            table = b.add(cell, nested.node.table_byte // 4)
            for count, stride in nested.repeats:
                table = b.add(table, b.mul(nest.enter_context(tree.repeat(count)), stride // 4))
            if only_slot:
                nest.enter_context(b.if_(b.arith("lt", only_slot, nested.node.slots)))
            slot = only_slot or nest.enter_context(tree.repeat(nested.node.slots))
            LOWERINGS[nested.node.kind].release_slot(tree, nested.node, table, slot)


def collect_garbage(tree: TreeHeap, deactivated: SparseNode, *, on_cpu: bool) -> None:
    """Emit the tasks that free what deactivating cells of this node has cut off, from the top down."""
    b, flag = tree.b, tree.word(deactivated.number, Record.HAS_GARBAGE)
    pools = []
    for node in deactivated.subtree():
        pools += [_Pool(node.number, node.block_units, node)] * node.kind.allocates
        pools += [_Pool(node.number + 1, node.kind.entry_units, None)] * bool(node.kind.entry_units)
    if not pools:
        return
    # A GPU's thread is slow, so it zeroes no block that is larger than the units that it looks at.
    shared = [pool for pool in pools if pool.units > _GROUP and not on_cpu]
    with b.task(), b.if_(tree.is_set(tree.read(flag))):
        for pool in pools:
            tree.write(tree.word(pool.number, Record.FREE_LENGTH), 0)
            tree.write(tree.word(pool.number, Record.FREE_TAKEN), 0)
            if pool in shared:
                tree.write(tree.word(pool.number, Record.GARBAGE_LENGTH), 0)
            reserve(tree, pool.number, Record.FREE, Record.FREE_CAPACITY, 1)
    if deactivated.kind.entry_units:
        mark = entry_mark(deactivated.number + 1)
        with b.task(), _groups(tree, tree.read(flag)) as first, _marked(tree, first, mark) as entry:
            LOWERINGS[deactivated.kind].prune(tree, deactivated, entry)
    for pool in pools:
        if pool in shared:
            _empty_together(tree, pool, flag)
        with b.task():
            _sweep(tree, pool, tree.read(flag), is_emptied=pool in shared)
    with b.task():
        tree.write(flag, 0)


@contextmanager
def _groups(tree: TreeHeap, flag: Op) -> Iterator[Op]:
    """If the flag is set, loop over the used heap. Give the handle at which each group of units starts."""
    b, used = tree.b, tree.read(tree.word(0, Record.USED_UNITS))
    groups = b.arith("floordiv", b.add(used, _GROUP - 1), _GROUP)
    bounds = empty_unless(b, tree.is_set(flag), [(b.const(0, i32), groups)])
    with b.parallel(bounds, vectorize=False) as (group,):
        yield b.add(b.mul(group, _GROUP), tree.heap.start)


@contextmanager
def _marked(tree: TreeHeap, first: Op, mark: int) -> Iterator[Op]:
    """Loop over the handles in a group that have this mark."""
    b = tree.b
    with b.for_(b.const(0, i32), b.const(_GROUP, i32)) as unit:
        handle = b.add(first, unit)
        with b.if_(b.arith("eq", tree.read(tree.mark_of(handle), dtype=u8), mark)):
            yield handle


def _empty_together(tree: TreeHeap, pool: _Pool, flag: int) -> None:
    """Emit tasks that list a pool's garbage, and then give a thread to each of its slots and words.

    The list borrows the room of the free list, which is empty until `_sweep`.
    """
    b, length = tree.b, tree.word(pool.number, Record.GARBAGE_LENGTH)

    def entries() -> Op:
        return tree.start_of(tree.read(tree.word(pool.number, Record.FREE)))

    @contextmanager
    def for_each_block(parts: int) -> Iterator[tuple[Op, Op]]:
        with b.task():
            first, bounds = (
                entries(),
                [(b.const(0, i32), tree.read(length)), (tree.offset(0), tree.offset(parts))],
            )
            with b.parallel(empty_unless(b, tree.is_set(tree.read(flag)), bounds), vectorize=False) as (
                at,
                part,
            ):
                yield tree.read(b.add(first, tree.offset(at))), part

    with b.task():
        listed = entries()
        with _groups(tree, tree.read(flag)) as first:
            garbage = partial(_marked, tree, first, garbage_mark(pool.number))
            with appending(tree, length, garbage) as (slot, handle):
                tree.write(b.add(listed, tree.offset(slot)), handle)
    if pool.node and (tables := _tables_inside(pool.node)):
        with for_each_block(max(nested.node.slots for nested in tables)) as (handle, slot):
            release_inside(tree, pool.node, tree.start_of(handle), slot)
    with for_each_block(pool.units * UNIT_BYTES // 8) as (handle, word):
        tree.write(b.add(tree.start_of(handle, 8), word), 0, role="contents", dtype=i64)


def _sweep(tree: TreeHeap, pool: _Pool, flag: Op, *, is_emptied: bool) -> None:
    """Zero a pool's garbage unless it `is_emptied`, and list all of its free blocks anew."""
    b = tree.b
    free = tree.start_of(tree.read(tree.word(pool.number, Record.FREE)))
    with _groups(tree, flag) as first:
        with _marked(tree, first, garbage_mark(pool.number)) as handle:
            if not is_emptied:
                if pool.node:
                    release_inside(tree, pool.node, tree.start_of(handle))
                tree.zero(tree.start_of(handle, 8), pool.units * UNIT_BYTES, 8)
            tree.set_mark(handle, free_mark(pool.number))
        free_blocks = partial(_marked, tree, first, free_mark(pool.number))
        with appending(tree, tree.word(pool.number, Record.FREE_LENGTH), free_blocks) as (slot, handle):
            tree.write(b.add(free, tree.offset(slot)), handle)
