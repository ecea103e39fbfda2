"""Gives a blocked loop its tiles.

    for each block:
      for each cell of a tile:   load it from the field, or zero it
      for each cell of the block: the user's body, on the tiles
      for each cell of a tile that is added to:  add it to the field, unless it is zero

An access that may miss its tile is tested, and goes to the field if it does.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial, reduce

from labkit.base.scalars import DataType, i32, u1, void
from labkit.compiler import scratch
from labkit.compiler.analysis.references import indices_of
from labkit.compiler.ir import ops
from labkit.compiler.ir.int_info import constant
from labkit.compiler.ir.loop_plan import ONE_THREAD
from labkit.compiler.ir.ops import IntInfo, Op, Region
from labkit.compiler.ir.places import FieldPlace
from labkit.compiler.ir.rewriter import Rewriter
from labkit.compiler.passes.block_local.footprints import AxisRange, sum_of
from labkit.compiler.passes.block_local.marks import marking_updates
from labkit.compiler.passes.block_local.plan import Tile, TilePlan
from labkit.compiler.schedule import cost_model
from labkit.layouts.placement import Placement

VECTOR_CELLS = 8


@dataclass(frozen=True)
class _Memory:
    """Where a tile keeps each field, and the marks of its touched cells. `corner` is its first cell."""

    copies: dict[object, FieldPlace]
    marks: FieldPlace | None
    corner: list[Op]


class TileRewriter(Rewriter):
    """Rewrites a loop to use tiles: a set for each of the CPU's `workers`, or a GPU's shared memory."""

    def __init__(self, plan: TilePlan, workers: int | None) -> None:
        super().__init__()
        self.plan, self.workers = plan, workers
        self.block_dim = plan.blocked.blocks.plan.block_dim
        if self.block_dim and workers:
            self.block_dim = -(-self.block_dim // plan.blocked.size)  # From cells to blocks.
        self.tile_of = {op: tile for tile in plan.tiles for op in tile.accesses}
        self.deferred = {place for tile in plan.tiles if tile.activates for place in tile.places}
        body = plan.blocked.cells.body
        self.marking = {op for tile in plan.tiles if tile.activates for op in marking_updates(body, tile)}
        values = (
            value
            for op in plan.blocked.task.body.walk()
            for value in (op.regions[0].indices if op.regions else [op])
        )
        self.order = {value: position for position, value in enumerate(values)}  # Of the terms of a sum.
        self.memory: dict[Tile, _Memory] = {}
        self.owner: tuple[Op, ...] = ()  # The first index of every tile.
        self.doublings = 0
        self.bypasses = False  # Whether the code being emitted is for iterations that miss.

    def rewrite(self, op: Op) -> Op | None:
        if op is self.plan.blocked.cells:
            self.block()
        elif op is self.plan.blocked.blocks:
            return super().rewrite(self.plan.blocked.blocks.planned(block_dim=self.block_dim))
        elif isinstance(op, ops.Expect):
            return self.value(op.args[0])
        elif isinstance(op, ops.Access):
            return self.cached(op) if op in self.tile_of and not self.bypasses else self.direct(op)
        elif not (isinstance(op, ops.Activate) and op.place in self.deferred):
            return super().rewrite(op)
        return None

    # Around the cells

    def block(self) -> None:
        b, tiles = self.b, self.plan.tiles
        if self.workers:
            self.owner = (b.emit(ops.Worker(i32, info=IntInfo(0, self.workers - 1))),)
        for tile in tiles:
            self.memory[tile] = self.allocate(tile)
            self.fill(tile)
        super().rewrite(self.plan.blocked.cells)
        for tile in tiles:
            if tile.adds:
                self.flush(tile)

    def allocate(self, tile: Tile) -> _Memory:
        names = [place.name for place in tile.places]
        copies = self.places(tile, names, tile.places[0].dtype)
        marks = self.places(tile, ["touched"], i32)[0] if tile.activates else None
        corner = [self.b.add(self.sum(dict(reach.anchor)), reach.low) for reach in tile.box]
        return _Memory(dict(zip(tile.places, copies, strict=True)), marks, corner)

    def places(self, tile: Tile, names: list[str], dtype: DataType) -> list[FieldPlace]:
        """The CPU adds to the fields of one cell as a vector, so it interleaves those."""
        shape = tuple(reach.extent for reach in tile.box)
        each = Placement.plain(dtype, shape, extents=[(axis, shape[axis]) for axis in _axis_order(tile)])
        places = scratch.local("tile", names, each, self.workers, interleave=tile.adds)
        self.buffers.append(places[0].buffer)
        return places

    @contextmanager
    def each_cell(self, tile: Tile, row: int) -> Iterator[list[Op]]:
        """Loop over the first `row` cells of each row of a tile."""
        b, order = self.b, _axis_order(tile)
        extents = [*(tile.box[axis].extent for axis in order[:-1]), row]
        with b.parallel([(b.const(0, i32), b.const(n, i32)) for n in extents], ONE_THREAD) as counters:
            yield [counters[order.index(axis)] for axis in range(len(order))]

    def in_field(self, tile: Tile, local: list[Op]) -> list[Op]:
        return list(map(self.b.add, self.memory[tile].corner, local))

    def fill(self, tile: Tile) -> None:
        """The CPU covers a short row with whole vectors, of which the last two overlap."""
        b, memory, fastest = self.b, self.memory[tile], _axis_order(tile)[-1]
        row = tile.box[fastest].extent
        run = VECTOR_CELLS if self.workers and VECTOR_CELLS < row <= 5 * VECTOR_CELLS else row
        with self.each_cell(tile, run) as first:
            for start in (*range(0, row - run, run), row - run):
                local = [b.add(at, start * (axis == fastest)) for axis, at in enumerate(first)]
                for place in tile.places:
                    value = (
                        b.const(0, place.dtype) if tile.adds else b.load(place, self.in_field(tile, local))
                    )
                    b.store(memory.copies[place], (*self.owner, *local), value)
                if memory.marks:
                    b.store(memory.marks, (*self.owner, *local), b.const(0, i32))

    def flush(self, tile: Tile) -> None:
        """A sum of zero changes no cell, but the updates behind it must still activate one."""
        b, memory = self.b, self.memory[tile]
        with self.each_cell(tile, tile.box[_axis_order(tile)[-1]].extent) as counters:
            local, cell = (*self.owner, *counters), self.in_field(tile, counters)
            sums = [b.load(memory.copies[place], local) for place in tile.places]
            signs = [*sums, b.load(memory.marks, local)] if memory.marks else sums
            with b.if_(reduce(partial(b.arith, "or"), [b.arith("ne", sign, 0) for sign in signs])):
                if memory.marks:
                    b.emit(ops.Activate(void, tuple(cell), place=tile.places[0]))
                for place, total in zip(tile.places, sums, strict=True):
                    b.atomic("add", place, cell, total)

    # Accesses

    def sum(self, terms: dict[Op, int]) -> Op:
        b = self.b
        ordered = sorted(terms, key=lambda term: (self.order.get(term, -1), getattr(term, "name", "")))
        parts = [b.mul(b.cast(self.computed(term), i32), terms[term]) for term in ordered if terms[term]]
        return reduce(b.add, [*parts, b.const(0, i32)])

    def computed(self, term: Op) -> Op:
        """What is the same for a whole block can be computed anywhere in it."""
        if isinstance(term, ops.Arith) and term not in self.plan.footprints.varying:
            return self.b.arith(term.kind, *map(self.computed, term.args), dtype=term.dtype)
        return self.value(term)

    def in_tile(self, index: Op, reach: AxisRange) -> tuple[Op, int]:
        """An index counted from the tile's corner, as a value and a constant."""
        terms, offset = sum_of(index)
        for term, factor in reach.anchor:
            terms[term] = terms.get(term, 0) - factor
        return self.sum(terms), offset - reach.low

    def hits(self, accesses: Sequence[ops.Access]) -> Op:
        """Whether all these accesses, whose indices differ by constants, are inside their tiles."""
        b, tests = self.b, []
        for axis, index in enumerate(indices_of(accesses[0])):
            reaches = [self.tile_of[op].box[axis] for op in accesses]
            offsets = [
                sum_of(indices_of(op)[axis]).constant - reach.low
                for op, reach in zip(accesses, reaches, strict=True)
            ]
            high = min(reach.extent - 1 - offset for reach, offset in zip(reaches, offsets, strict=True))
            tests.append(b.within(self.in_tile(index, reaches[0])[0], -min(offsets), high))
            if index.dtype is not i32:
                tests.append(b.within(self.value(index), i32.min // 2, i32.max // 2))
        return b.all(tests)

    def pattern(self, op: ops.Access) -> object:
        pairs = zip(indices_of(op), self.tile_of[op].box, strict=True)
        return [(index.dtype, sum_of(index).terms, reach.anchor) for index, reach in pairs]

    def inline(self, region: Region) -> None:
        """Rewrite a region. Where many accesses share a test, the rest is emitted once for each outcome."""
        b = self.b
        tested = max((at for at, op in enumerate(region.ops) if isinstance(op, ops.ConflictTest)), default=0)
        cached = [op for op in region.ops[tested:] if isinstance(op, ops.Access) and op in self.tile_of]
        done = 0
        while cached and not self.bypasses and self.doublings < cost_model.MAX_DOUBLINGS:
            pattern, start = self.pattern(cached[0]), region.ops.index(cached[0])
            alike = [op for op in cached if self.pattern(op) == pattern]
            cached = [op for op in cached if op not in alike]
            if len(alike) < cost_model.MIN_SHARED_TESTS:
                continue
            super().inline(Region(region.ops[done:start]))
            done = start
            if b.reachable and constant(hits := self.hits(alike)) is None:
                self.double(Region(region.ops[start:]), b.all([hits, self.in_fields(alike)]))
                return
        super().inline(Region(region.ops[done:]))

    def in_fields(self, accesses: Sequence[ops.Access]) -> Op:
        """Whether the updates among these are in range. That decides their bounds checks."""
        b, tests = self.b, []
        updates = [op for op in accesses if isinstance(op, ops.Atomic)]
        for axis, index in enumerate(indices_of(updates[0]) if updates else ()):
            lows, highs = [], []
            for op in updates:
                assert isinstance(op.place, FieldPlace)
                low, high = op.place.layout.limits[axis]
                offset = sum_of(indices_of(op)[axis]).constant
                lows.append(low - offset)
                highs.append(high - offset)
            tests.append(b.within(self.sum(sum_of(index).terms), max(lows), min(highs)))
        return b.all(tests)

    def double(self, rest: Region, hits: Op) -> None:
        b = self.b
        self.doublings += 1
        if self.plan.blocked.cells.ordered:  # Lanes that hit must not overtake those that miss.
            hits = b.all([b.emit(ops.InAllLanes(u1, (hits,))), hits])
        with b.branch(hits, taken=True) as then:
            self.inline(rest)
        self.bypasses = True
        rarely = b.block(ops.Label("miss"), ops.Scalarized) if _stands_alone(rest) else nullcontext()
        with b.branch(hits, taken=False) as otherwise, rarely:
            self.inline(rest)
        self.bypasses = False
        b.join(hits, then, otherwise)

    def cached(self, op: ops.Access) -> Op | None:
        b, hits = self.b, self.hits([op])
        if constant(hits) is not None:
            return self.on_tile(op) if constant(hits) else self.direct(op)
        result, sides = b.var("cell", b.const(0, op.dtype)), []
        for taken, access in ((True, self.on_tile), (False, self.direct)):
            with b.branch(hits, taken=taken) as side:
                if (value := access(op)) and isinstance(op, ops.Load):
                    b.set(result, value)
            sides.append(side)
        b.join(hits, *sides)
        return b.get(result)

    def on_tile(self, op: ops.Access) -> Op | None:
        b, tile = self.b, self.tile_of[op]
        memory = self.memory[tile]
        local = (
            *self.owner,
            *(b.add(*self.in_tile(*pair)) for pair in zip(indices_of(op), tile.box, strict=True)),
        )
        if isinstance(op, ops.Load):
            return b.load(memory.copies[op.place], local)
        if memory.marks and op in self.marking:
            b.store(memory.marks, local, b.const(1, i32))
        args = (self.value(op.args[0]), *local)
        return b.emit(op.clone(args, place=memory.copies[op.place], contended=not self.workers))

    def direct(self, op: ops.Access) -> Op | None:
        if isinstance(op.place, FieldPlace) and op.place in self.deferred:
            cell = self.args(op)[1:]
            tile = next(tile for tile in self.plan.tiles if op.place in tile.places)
            if not self.b.recall(tile, ("active", cell)):
                self.b.remember(tile, ("active", cell), self.b.emit(ops.Activate(void, cell, place=op.place)))
        return super().rewrite(op)


def _stands_alone(region: Region) -> bool:
    """Whether it neither jumps out, nor uses a local from outside."""
    effects, own = region.effects(), set(region.walk())
    return not effects.leaves and all(r in own for r in effects.reads | effects.writes if isinstance(r, Op))


def _axis_order(tile: Tile) -> list[int]:
    """As in the field, from the slowest in memory to the fastest."""
    axes = [digit.axis for level in tile.places[0].layout.digits for digit in level]
    last_use = {axis: position for position, axis in enumerate(axes)}
    return sorted(range(len(tile.box)), key=lambda axis: last_use.get(axis, -1))
