"""The lists of active cells that a struct-for runs over, and the tasks that bring them up to date.

Those do nothing unless the tree has changed. An interrupt leaves their flags set, so they run again.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import TypeVar

from labkit.base.scalars import i32
from labkit.compiler.ir.builder import NOTHING, Builder
from labkit.compiler.ir.int_info import constant, info_of
from labkit.compiler.ir.loop_bounds import empty_unless
from labkit.compiler.ir.ops import IntInfo, ListRefresh, Op
from labkit.compiler.passes import dense
from labkit.compiler.passes.sparse.allocation import reserve
from labkit.compiler.passes.sparse.heap import TreeHeap
from labkit.compiler.passes.sparse.walk import Walk
from labkit.layouts.heap import Record
from labkit.layouts.nodes import SparseNode
from labkit.layouts.placement import Placement

MAX_CELLS_IN_ORDER = 1 << 16
"""One CPU thread lists a node that has up to this many cells in each listed cell above it."""

_GROUP = 64  # The cells that one iteration of a parallel listing looks at.
Item = TypeVar("Item")


def _listed_levels(layout: Placement, depth: int) -> list[tuple[int, SparseNode]]:
    return [(at, node) for at, node in layout.sparse_nodes if at < depth and node.is_listed]


class ActiveCellLoop:
    """The bounds and indices of a loop over the cells of the levels above `depth`.

    Its first counter runs over the deepest list above level `listed`, whose cells are known to be active.
    The others count the cells inside. Make this before the loop, since it reads the list's length.
    """

    def __init__(self, tree: TreeHeap, layout: Placement, depth: int, listed: int) -> None:
        self.tree, self.layout, self.depth = tree, layout, depth
        b, lists = tree.b, _listed_levels(layout, listed)
        self.known_active = lists[-1][0] + 1 if lists else 0
        self.below = layout.between(self.known_active, depth)
        self.bounds = dense.counter_bounds(b, self.below)
        if lists:
            number = lists[-1][1].number
            self.entries = tree.start_of(tree.read(tree.word(number, Record.LIST), role="lists"))
            length = tree.read(tree.word(number, Record.LIST_LENGTH), role="lists", info=IntInfo(0, 1 << 30))
            self.bounds.insert(0, (b.const(0, i32), length))

    def cell(self, counters: Sequence[Op]) -> tuple[list[Op], Op]:
        """The positions of the first cell that the counters stand at, and whether it is no padding."""
        b, tree, layout = self.tree.b, self.tree, self.layout
        dtype = dense.index_type(layout)
        inner, is_cell = dense.cell_at(b, self.below, counters[bool(self.known_active) :])
        scales, block = layout.cells_below(self.depth), layout.cells_below(self.known_active)
        positions = [b.mul(b.cast(at, dtype), scale) for at, scale in zip(inner, scales, strict=True)]
        axes = layout.axes_above(self.known_active)
        for word, axis in enumerate(axes):
            low, high = (limit - layout.origin[axis] for limit in layout.limits[axis])
            at = b.add(b.add(self.entries, b.mul(tree.offset(counters[0]), len(axes))), word)
            coordinate = tree.read(at, role="lists", info=IntInfo(low // block[axis], high // block[axis]))
            positions[axis] = b.add(b.mul(b.cast(coordinate, dtype), block[axis]), positions[axis])
        return positions, is_cell

    def is_active(self, positions: list[Op]) -> Op:
        return Walk(self.tree, self.layout, positions).is_active(self.depth, known_active=self.known_active)


def refresh_lists(tree: TreeHeap, layout: Placement, *, on_cpu: bool) -> None:
    """Emit the tasks that bring the lists on a field's path up to date, from the root down."""
    listings = [_Listing(tree, layout, *level) for level in _listed_levels(layout, len(layout.levels))]
    parallel = [each for each in listings if not on_cpu or each.cells_per_parent > MAX_CELLS_IN_ORDER]
    refresh = ListRefresh(tree.buffer, frozenset(each.node.number for each in listings))

    def if_changed(stage: Callable[[_Listing], None], refresh: ListRefresh) -> None:
        if parallel:
            with tree.b.task(refresh):
                for listing in parallel:
                    with tree.b.if_(listing.has_changed()):
                        stage(listing)

    if_changed(_Listing.begin, refresh)
    for listing in listings:
        if listing in parallel:
            listing.in_parallel(refresh)
        else:
            listing.in_order()
    if_changed(_Listing.finish, refresh._replace(is_last=True))


class _Listing:
    """Emits the code that rebuilds the list of the node at `depth`, with the coordinates of each cell."""

    def __init__(self, tree: TreeHeap, layout: Placement, depth: int, node: SparseNode) -> None:
        self.tree, self.b, self.layout, self.depth, self.node = tree, tree.b, layout, depth, node
        self.by_slots = node.kind.has_keys  # Keys cannot be counted through, so its table is searched.
        self.depth_of_counters = depth + (not self.by_slots)
        self.axes = len(layout.axes_above(depth + 1))

    @property
    def cells_per_parent(self) -> int:
        above = max((at + 1 for at, _ in _listed_levels(self.layout, self.depth)), default=0)
        cells = self.layout.between(above, self.depth_of_counters).cells
        return cells * self.node.slots if self.by_slots else cells

    def word(self, word: Record) -> int:
        return self.tree.word(self.node.number, word)

    def has_changed(self) -> Op:
        return self.tree.is_set(self.tree.read(self.word(Record.CHANGED)))

    def begin(self) -> None:
        reserve(self.tree, self.node.number, Record.LIST, Record.LIST_CAPACITY, self.axes)
        self.tree.write(self.word(Record.LIST_LENGTH), 0)

    def finish(self) -> None:
        if not self.node.kind.allocates:
            self.tree.write(self.word(Record.MOST_ACTIVE), self.tree.read(self.word(Record.LIST_LENGTH)))
        self.tree.write(self.word(Record.CHANGED), 0)

    def in_order(self) -> None:
        """List on one thread. Each thread of a later loop then gets blocks that lie together."""
        b, tree = self.b, self.tree
        with b.task(), b.if_(self.has_changed()):
            self.begin()
            cells, bounds = self.candidates()
            record, length = self.recorder(), b.var("length", b.const(0, i32))
            keeps = frozenset([tree.place(role).resource for role in ("topology", "lists")])
            with ExitStack() as nest:
                counters = [begin for begin, _ in bounds]
                for position, pair in enumerate(bounds):
                    if position == 1 and cells.known_active:
                        # The inner loops reuse this walk to the parent's block.
                        cells.is_active(cells.cell(counters[: len(cells.bounds)])[0])
                    counters[position] = nest.enter_context(_rolled(b, *pair, keeps))
                key = nest.enter_context(self.active_keys(cells, counters))
                record(b.get(length), key)
                b.set(length, b.add(b.get(length), 1))
            tree.write(self.word(Record.LIST_LENGTH), b.get(length))
            self.finish()

    def in_parallel(self, refresh: ListRefresh) -> None:
        b, tree = self.b, self.tree
        with b.task(refresh):
            cells, bounds = self.candidates()
            record, outer = self.recorder(), len(bounds)
            while outer > 1 and not self.by_slots:
                if math.prod(info_of(end).high for _, end in bounds[outer - 1 :]) > _GROUP:
                    break
                outer -= 1
            with b.parallel(empty_unless(b, self.has_changed(), bounds[:outer]), vectorize=False) as group:

                @contextmanager
                def keys() -> Iterator[list[Op]]:
                    with ExitStack() as nest:
                        inner = [nest.enter_context(_rolled(b, *pair)) for pair in bounds[outer:]]
                        yield nest.enter_context(self.active_keys(cells, [*group, *inner]))

                with appending(tree, self.word(Record.LIST_LENGTH), keys) as (slot, key):
                    record(slot, key)

    def candidates(self) -> tuple[ActiveCellLoop, list[tuple[Op, Op]]]:
        """The cells to look at, and the bounds of loops over them and over the slots of a table with keys."""
        cells = ActiveCellLoop(self.tree, self.layout, self.depth_of_counters, self.depth)
        slots = (self.b.const(0, i32), self.b.const(self.node.slots, i32))
        return cells, [*cells.bounds, slots] if self.by_slots else cells.bounds

    @contextmanager
    def active_keys(self, cells: ActiveCellLoop, counters: Sequence[Op]) -> Iterator[list[Op]]:
        """Open code that runs for each active cell at these counters, and give its coordinates."""
        b, tree = self.b, self.tree
        positions, is_cell = cells.cell(counters[: len(cells.bounds)])
        with b.if_(b.all([is_cell, cells.is_active(positions)])):
            walk = Walk(tree, self.layout, positions)
            if self.by_slots:
                with walk.descend(self.depth).last_node(self.depth + 1).keys_in_slot(counters[-1]) as key:
                    yield key
            else:
                yield walk.key(self.depth)

    def recorder(self) -> Callable[[Op, list[Op]], None]:
        """Returns a function that writes a key at a position of the list. Call this before the loop."""
        b, tree = self.b, self.tree
        entries = tree.start_of(tree.read(self.word(Record.LIST), role="lists"))
        capacity = tree.read(self.word(Record.LIST_CAPACITY), role="lists")

        def record(position: Op, key: list[Op]) -> None:
            first = b.add(entries, b.mul(tree.offset(position), self.axes))
            with b.if_(b.arith("lt", position, capacity)):
                for word, coordinate in enumerate(key):
                    tree.write(b.add(first, word), b.cast(coordinate, i32), role="new list")

        return record


def _rolled(b: Builder, begin: Op, end: Op, keeps: frozenset[object] = NOTHING) -> AbstractContextManager[Op]:
    """Open a loop that will not be unrolled. Unrolling would cost more compile time than it gains."""
    if constant(end) is not None:
        end = b.arith("min", b.arith("opaque", end), end)
    return b.for_(begin, end, keeps=keeps)


@contextmanager
def appending(
    tree: TreeHeap, length: int, items: Callable[[], AbstractContextManager[Item]]
) -> Iterator[tuple[Op, Item]]:
    """Loop over some items, and give each a position in a list. Counting them first takes only one atomic."""
    b = tree.b
    slot = b.var("slot", b.const(0, i32))
    with items():
        b.set(slot, b.add(b.get(slot), 1))
    with b.if_(tree.is_set(b.get(slot))):
        b.set(slot, tree.update("add", length, b.get(slot), role="new list"))
        with items() as item:
            yield b.get(slot), item
            b.set(slot, b.add(b.get(slot), 1))
