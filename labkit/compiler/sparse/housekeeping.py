"""The tasks that run around a kernel's own: listing active cells before a loop, and collecting garbage.

Each does nothing unless the tree has changed. An interrupt leaves their flags set, so they run again.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import NamedTuple, TypeVar

from labkit.compiler import dense
from labkit.compiler.ir.builder import Builder
from labkit.compiler.ir.facts import Facts, facts_of
from labkit.compiler.ir.ops import Op
from labkit.compiler.sparse.activation import release_inside, zero
from labkit.compiler.sparse.hash_table import prune
from labkit.compiler.sparse.heap import TreeHeap, entry_mark, free_mark, garbage_mark
from labkit.compiler.sparse.walk import Walk
from labkit.layouts.placement import Placement
from labkit.layouts.sparsity import UNIT_BYTES, HashNode, Record, Sparsity
from labkit.types.scalars import i32, u8

_GROUP = 64  # What one iteration looks at. The marks are padded to a multiple of it.
Item = TypeVar("Item")


def _listed_levels(layout: Placement, depth: int) -> list[tuple[int, Sparsity]]:
    return [
        (at, level.sparse)
        for at, level in enumerate(layout.levels[:depth])
        if level.sparse and level.sparse.is_listed
    ]


class ActiveCells:
    """A loop over the cells of the levels above `depth`: the last list above `listed`, then counters.

    A list holds the coordinates of each cell. Make this before the loop, where it reads the list's length.
    """

    def __init__(self, tree: TreeHeap, layout: Placement, depth: int, listed: int) -> None:
        self.tree, self.layout, self.depth = tree, layout, depth
        b, lists = tree.b, _listed_levels(layout, listed)
        self.trusted = lists[-1][0] + 1 if lists else 0
        self.below = layout.between(self.trusted, depth)
        self.bounds = dense.counter_bounds(b, self.below)
        if lists:
            number = lists[-1][1].number
            self.entries = tree.start_of(tree.read(tree.word(number, Record.LIST), role="lists"))
            length = tree.read(tree.word(number, Record.LIST_LENGTH), role="lists", facts=Facts(0, 1 << 30))
            self.bounds.insert(0, (b.const(0, i32), length))

    def cell(self, counters: tuple[Op, ...]) -> tuple[list[Op], Op]:
        """The positions of the first cell that the counters stand at, and whether it is no padding."""
        b, tree, layout = self.tree.b, self.tree, self.layout
        dtype = dense.index_type(layout)
        inner, is_cell = dense.cell_at(b, self.below, counters[bool(self.trusted) :])
        scales, block = layout.cells_below(self.depth), layout.cells_below(self.trusted)
        positions = [b.mul(b.cast(at, dtype), scale) for at, scale in zip(inner, scales, strict=True)]
        axes = layout.axes_above(self.trusted)
        for word, axis in enumerate(axes):
            low, high = (limit - layout.origin[axis] for limit in layout.limits[axis])
            at = b.add(b.add(self.entries, b.mul(tree.offset(counters[0]), len(axes))), word)
            coordinate = tree.read(at, role="lists", facts=Facts(low // block[axis], high // block[axis]))
            positions[axis] = b.add(b.mul(b.cast(coordinate, dtype), block[axis]), positions[axis])
        return positions, is_cell

    def is_active(self, positions: list[Op]) -> Op:
        return Walk(self.tree, self.layout, positions).is_active(self.depth, trusted=self.trusted)


def refresh_lists(tree: TreeHeap, layout: Placement) -> None:
    """Emit the tasks that bring the lists on a field's path up to date, from the root down."""
    b, levels = tree.b, _listed_levels(layout, len(layout.levels))
    if not levels:
        return
    with b.task():
        for depth, node in levels:
            with b.if_(tree.is_set(tree.read(tree.word(node.number, Record.CHANGED)))):
                tree.reserve(
                    node.number, Record.LIST, Record.LIST_CAPACITY, len(layout.axes_above(depth + 1))
                )
                tree.write(tree.word(node.number, Record.LIST_LENGTH), 0)
    for depth, node in levels:
        with b.task():
            _list_cells(tree, layout, depth, node)
    with b.task():
        for _, node in levels:
            tree.write(tree.word(node.number, Record.CHANGED), 0)
            if not node.allocates:
                listed = tree.read(tree.word(node.number, Record.LIST_LENGTH))
                tree.write(tree.word(node.number, Record.MOST_ACTIVE), listed)


def _only_if(b: Builder, flag: Op, bounds: list[tuple[Op, Op]]) -> list[tuple[Op, Op]]:
    (begin, end), *inner = bounds
    return [(begin, b.select(b.arith("ne", flag, 0), end, begin)), *inner]


def _rolled(b: Builder, begin: Op, end: Op) -> AbstractContextManager[Op]:
    """A loop that is not unrolled, which would cost each kernel's first call more than it ever gains."""
    return b.for_(begin, b.arith("min", b.arith("opaque", end), end))


def _list_cells(tree: TreeHeap, layout: Placement, depth: int, node: Sparsity) -> None:
    b, is_hash = tree.b, node.kind == "hash"
    cells = ActiveCells(tree, layout, depth + (not is_hash), depth)
    entries = tree.start_of(tree.read(tree.word(node.number, Record.LIST), role="lists"))
    capacity = tree.read(tree.word(node.number, Record.LIST_CAPACITY), role="lists")
    buckets: list[tuple[Op, Op]] = [(b.const(0, i32), b.const(node.slots, i32))] * is_hash
    bounds = _only_if(b, tree.read(tree.word(node.number, Record.CHANGED)), cells.bounds + buckets)
    outer = len(bounds)
    while (
        outer > 1
        and math.prod(facts_of(end).high for _, end in bounds[outer - 1 :]) <= _GROUP
        and not is_hash
    ):
        outer -= 1

    with b.parallel(bounds[:outer], vectorize=False) as group:

        @contextmanager
        def active_keys() -> Iterator[list[Op]]:
            with ExitStack() as nest:
                counters = (*group, *(nest.enter_context(_rolled(b, *pair)) for pair in bounds[outer:]))
                positions, is_cell = cells.cell(counters[: len(cells.bounds)])
                nest.enter_context(b.if_(b.all([is_cell, cells.is_active(positions)])))
                walk = Walk(tree, layout, positions)
                if not is_hash:
                    yield walk.key(depth)
                    return
                table = walk.descend(depth).hash_table(depth, node)
                entry = nest.enter_context(table.entries(counters[-1]))
                nest.enter_context(b.if_(tree.is_set(tree.read(table.word(entry, HashNode.BLOCK)))))
                yield table.key_of(entry, len(layout.axes_above(depth + 1)))

        with _appending(tree, tree.word(node.number, Record.LIST_LENGTH), active_keys) as (slot, key):
            first = b.add(entries, b.mul(tree.offset(slot), len(key)))
            for word, coordinate in enumerate(key):
                tree.write(
                    b.add(first, word),
                    b.cast(coordinate, i32),
                    b.arith("lt", slot, capacity),
                    role="new list",
                )


@contextmanager
def _appending(
    tree: TreeHeap, length: int, items: Callable[[], AbstractContextManager[Item]]
) -> Iterator[tuple[Op, Item]]:
    """Loop over some items, and give each a slot in a list. Counting them first takes only one atomic."""
    b = tree.b
    slot = b.var("slot", b.const(0, i32))
    with items():
        b.set(slot, b.add(b.get(slot), 1))
    with b.if_(tree.is_set(b.get(slot))):
        b.set(slot, tree.update("add", length, b.get(slot), role="new list"))
        with items() as item:
            yield b.get(slot), item
            b.set(slot, b.add(b.get(slot), 1))


class _Pool(NamedTuple):
    """Blocks of one size. `node` is None for the entries of a hash table."""

    number: int
    units: int
    node: Sparsity | None


def collect_garbage(tree: TreeHeap, deactivated: Sparsity) -> None:
    """Emit the tasks that free what deactivating cells of this node has cut off, from the top down."""
    b, flag = tree.b, tree.word(deactivated.number, Record.HAS_GARBAGE)
    pools = []
    for node in deactivated.family():
        pools += [_Pool(node.number, node.block_units, node)] * node.allocates
        pools += [_Pool(node.number + 1, 1, None)] * (node.kind == "hash")
    if not pools:
        return
    with b.task(), b.if_(tree.is_set(tree.read(flag))):
        for pool in pools:
            tree.write(tree.word(pool.number, Record.FREE_LENGTH), 0)
            tree.write(tree.word(pool.number, Record.FREE_TAKEN), 0)
            tree.reserve(pool.number, Record.FREE, Record.FREE_CAPACITY, 1)
    if deactivated.kind == "hash":
        mark = entry_mark(deactivated.number + 1)
        with b.task(), _groups(tree, tree.read(flag)) as first, _marked(tree, first, mark) as entry:
            prune(tree, deactivated, entry)
    for pool in pools:
        with b.task():
            _sweep(tree, pool, tree.read(flag))
    with b.task():
        tree.write(flag, 0)


@contextmanager
def _groups(tree: TreeHeap, flag: Op) -> Iterator[Op]:
    """If the flag is set, loop over the used heap. Give the handle at which each group of units starts."""
    b, used = tree.b, tree.read(tree.word(0, Record.USED_UNITS))
    groups = b.arith("floordiv", b.add(used, _GROUP - 1), _GROUP)
    with b.parallel(_only_if(b, flag, [(b.const(0, i32), groups)]), vectorize=False) as (group,):
        yield b.add(b.mul(group, _GROUP), tree.heap.start)


@contextmanager
def _marked(tree: TreeHeap, first: Op, mark: int) -> Iterator[Op]:
    """Loop over the handles in a group that have this mark."""
    b = tree.b
    with b.for_(b.const(0, i32), b.const(_GROUP, i32)) as unit:
        handle = b.add(first, unit)
        with b.if_(b.arith("eq", tree.read(tree.mark_of(handle), dtype=u8), mark)):
            yield handle


def _sweep(tree: TreeHeap, pool: _Pool, flag: Op) -> None:
    """Zero a pool's garbage, and list all of its free blocks anew."""
    b = tree.b
    free = tree.start_of(tree.read(tree.word(pool.number, Record.FREE)))
    with _groups(tree, flag) as first:
        with _marked(tree, first, garbage_mark(pool.number)) as handle:
            if pool.node:
                release_inside(tree, pool.node, tree.start_of(handle))
            zero(tree, tree.start_of(handle, 8), pool.units * UNIT_BYTES, 8)
            tree.set_mark(handle, free_mark(pool.number))
        free_blocks = partial(_marked, tree, first, free_mark(pool.number))
        with _appending(tree, tree.word(pool.number, Record.FREE_LENGTH), free_blocks) as (slot, handle):
            tree.write(b.add(free, tree.offset(slot)), handle)
