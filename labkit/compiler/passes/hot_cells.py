"""Keeps long float sums accurate where a parallel loop scatters them. It runs just before lowering.

An f32 cell stops growing at 2**24 times its terms. Widening every cell would slow all scatters, though few
have such a hot cell. So the updates stay as they are, and a small sample of the iterations does more:

    for each iteration:
      x[k] += term
      if the iteration is sampled:
        if k has been sampled several times:  move what x[k] holds to an f64 total in a table
    add each total to its cell, rounding once

A cell is sampled in proportion to its terms, so it sums blocks of about the sampling period.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import NamedTuple, TypeGuard

from labkit.compiler.ir import ops
from labkit.compiler.ir.builder import Builder
from labkit.compiler.ir.facts import constant, facts_of, split_constant
from labkit.compiler.ir.ops import Kernel, Label, Op, Region
from labkit.compiler.ir.places import ArrayPlace, FieldPlace, Place
from labkit.compiler.ir.rewriter import Rewriter
from labkit.compiler.passes.hot_cell_table import HOT_SAMPLES, HotCellTable
from labkit.compiler.passes.loop_accesses import LoopAccesses, indices_of
from labkit.compiler.passes.random import mix_bits
from labkit.compiler.scratch import PrivateCopy
from labkit.types.scalars import f16, f32, i32, i64, u1, u32

PERIODS = {f32: 2048, f16: 16}
"""One iteration in so many is sampled."""

_GOLDEN_RATIO = 0x9E3779B1
_LOOPS = (ops.Parallel, ops.For, ops.Loop)


def sum_hot_cells(kernel: Kernel, *, on_gpu: bool, demoted: bool) -> Kernel:
    """Unless atomics have been `demoted`, those of serial loops are still there, and are left alone."""
    sampling = _Sampling(on_gpu)
    for task in kernel.body.ops:
        assert isinstance(task, ops.Task)
        loop = task.loop
        sampling.task(task, _long_sums(loop) if loop and (demoted or not loop.is_serial) else [])
    sampling.clean_up()
    return sampling.finish(kernel)


class _Site(NamedTuple):
    """An update. `path` leads from the parallel loop down to it. Its cell is `bases` plus `offsets`."""

    path: tuple[Op, ...]
    op: ops.Atomic
    bases: tuple[Op, ...]
    offsets: tuple[int, ...]

    @classmethod
    def of(cls, op: ops.Atomic, above: tuple[Op, ...]) -> "_Site":
        indices = indices_of(op)[isinstance(op.place, PrivateCopy) :]
        parts = [split_constant(at) if at.dtype.bits >= 32 else (at, 0) for at in indices]  # Those may wrap.
        return cls((*above, op), op, tuple(base for base, _ in parts), tuple(offset for _, offset in parts))

    @property
    def loops(self) -> list[ops.Structure]:
        return [op for op in self.path if isinstance(op, _LOOPS)]


class _Box(NamedTuple):
    """Neighbouring cells that an iteration updates together, such as the 27 of a particle."""

    bases: tuple[Op, ...]
    first: tuple[int, ...]
    shape: tuple[int, ...]


def _paths(structure: Op, above: tuple[Op, ...] = ()) -> Iterator[tuple[Op, tuple[Op, ...]]]:
    above = (*above, structure)
    for region in structure.regions:
        for op in region.ops:
            yield op, above
            if op.regions:
                yield from _paths(op, above)


def _most_trips(loop: ops.Structure) -> float:
    if isinstance(loop, ops.Loop):
        return math.inf
    return math.prod(facts_of(index).high - facts_of(index).low + 1 for index in loop.body.indices)


def _long_sums(loop: ops.Parallel) -> list[_Site]:
    """The updates that may have a hot cell, and whose cells the loop only adds to."""
    sites: defaultdict[object, list[_Site]] = defaultdict(list)
    for op, above in _paths(loop):
        if not (type(op) is ops.Atomic and op.kind == "add" and op.dtype in PERIODS):
            continue
        # What threads add without atomics to a shared field is the sum of a whole patch of a mesh.
        if op.contended or loop.threads == 1 or isinstance(op.place, PrivateCopy):
            sites[op.place.resource].append(_Site.of(op, above))
    accesses = functools.cache(LoopAccesses)
    terms: dict[object, float] = {}

    def most_terms(site: _Site) -> float:
        """How often it can add to one cell. Constant offsets do not change that."""
        key = site.path[:-1], site.op.place, site.bases
        if key not in terms:
            shared = [each for each in site.loops if not (each.args and accesses(each).are_owned([site.op]))]
            terms[key] = math.prod(map(_most_trips, shared))
        return terms[key]

    found = []
    for resource, group in sites.items():
        every = accesses(loop).by_resource[resource]
        looking = {op for op in every if accesses(loop).blind_kind([op]) != "add"}
        unseen = [
            site for site in group if all(_are_apart(site.op, op, accesses(loop).inside) for op in looking)
        ]
        if sum(map(most_terms, unseen)) > HOT_SAMPLES * PERIODS[group[0].op.dtype]:
            found += unseen
    return found


def _are_apart(a: ops.Access, b: ops.Access, varying: set[Op]) -> bool:
    """Whether they never name one cell, in any iterations and whichever branches those take."""
    if a.place is not b.place or (isinstance(a.place, ArrayPlace) and a.place.overlaps):
        return False
    for x, y in zip(indices_of(a), indices_of(b), strict=True):
        (base, offset), (other_base, other_offset) = split_constant(x), split_constant(y)
        if base is other_base and base not in varying and offset != other_offset:
            return True
        if facts_of(x).high < facts_of(y).low or facts_of(y).high < facts_of(x).low:
            return True
    return False


def _boxes(sites: list[_Site]) -> dict[_Box, list[Place]]:
    """Cover the cells of these updates exactly."""
    offsets: defaultdict[tuple[Place, tuple[Op, ...]], set[tuple[int, ...]]] = defaultdict(set)
    for site in sites:
        offsets[site.op.place, site.bases].add(site.offsets)
    boxes: defaultdict[_Box, list[Place]] = defaultdict(list)
    for (place, bases), cells in offsets.items():
        axes = list(zip(*cells, strict=True))
        shape = tuple(max(axis) - min(axis) + 1 for axis in axes)
        if math.prod(shape) == len(cells):
            boxes[_Box(bases, tuple(map(min, axes)), shape)].append(place)
        else:
            for cell in sorted(cells):
                boxes[_Box(bases, cell, (1,) * len(cell))].append(place)
    return boxes


def _original(place: Place) -> Place:
    return place.original if isinstance(place, PrivateCopy) else place


@dataclass
class _Stretch:
    """Updates that share one test for being sampled. `depth` structures enclose the test."""

    depth: int
    sites: list[_Site] = field(default_factory=list)


class _Placement:
    """Puts the tests of a loop as far out of branches as the indices allow, so that they are few."""

    def __init__(self, loop: ops.Parallel) -> None:
        self.depths: dict[Op, int] = dict.fromkeys(loop.body.indices, 1)
        self.earliest = dict(self.depths)  # The least depth at which each value could be computed.
        self.stretch_of: dict[Op, object] = {}
        self._scan(loop.body, 1)

    def _scan(self, region: Region, depth: int) -> None:
        stretch = object()
        for op in (*region.indices, *region.ops):
            self.depths[op], self.stretch_of[op] = depth, stretch
            if type(op) is ops.Arith:
                self.earliest[op] = max(self.earliest.get(arg, 0) for arg in op.args)
                continue
            self.earliest[op] = depth
            for inner in op.regions:
                self._scan(inner, depth + 1)
            if op.effects().leaves:
                stretch = object()

    def stretches(self, sites: list[_Site]) -> dict[Op, _Stretch]:
        """Each by its last op that holds an update."""
        found: dict[object, _Stretch] = {}
        position = {op: at for at, op in enumerate(self.depths)}
        for site in sorted(sites, key=lambda site: position[site.op]):
            depth = max(
                [site.path.index(site.loops[-1]) + 1, *(self.earliest.get(at, 0) for at in site.bases)]
            )
            found.setdefault(self.stretch_of[site.path[depth]], _Stretch(depth)).sites.append(site)
        return {each.sites[-1].path[each.depth]: each for each in found.values()}

    def recomputed(self, stretch: _Stretch) -> list[Op]:
        """The arithmetic for the indices that lies inside branches, in order."""
        needed, pending = set(), [base for site in stretch.sites for base in site.bases]
        while pending:
            op = pending.pop()
            if self.depths.get(op, 0) > stretch.depth and op not in needed:
                needed.add(op)
                pending += op.args
        return [op for op in self.depths if op in needed] if needed else []


class _Sampling(Rewriter):
    adds_writes = True
    table: HotCellTable
    placement: _Placement

    def __init__(self, on_gpu: bool) -> None:
        super().__init__()
        self.on_gpu = on_gpu
        self.stretches: dict[Op, _Stretch] = {}
        self.whiles: set[Op] = set()  # Those around the updates. They get a local that counts their rounds.
        self.rounds: dict[Op, Op] = {}
        self.counters: dict[Op, tuple[Op, ...]] = {}  # The indices, or the round, of each open loop.
        self.unfinished: list[HotCellTable] = []
        self.copies: set[object] = set()  # The private copies from which those tables are filled.

    def task(self, task: ops.Task, sites: list[_Site]) -> None:
        b, loop = self.b, task.loop
        if self.copies.isdisjoint(task.effects().writes):  # The totals come after the merge of the copies.
            self.clean_up()
        b.span = task.span
        if loop is None or not sites:
            b.append(task)
            return
        self.placement = _Placement(loop)
        self.stretches = self.placement.stretches(sites)
        self.whiles = {each for site in sites for each in site.loops if isinstance(each, ops.Loop)}
        places = list(dict.fromkeys(_original(site.op.place) for site in sites))
        samples = sum(math.prod(map(_most_trips, site.loops)) / PERIODS[site.op.dtype] for site in sites)
        cells = sum(p.layout.cells if _is_bounded(p) else math.inf for p in places)
        self.table = HotCellTable(b, places, min(samples, cells), contended=self.on_gpu or loop.threads != 1)
        self.buffers += self.table.buffers
        self.unfinished.append(self.table)
        self.copies.update(site.op.place for site in sites if isinstance(site.op.place, PrivateCopy))
        self.rewrite(task)

    def clean_up(self) -> None:
        for table in self.unfinished:
            table.clean_up(on_gpu=self.on_gpu)
        self.unfinished, self.copies = [], set()

    def rewrite(self, op: Op) -> Op | None:
        stretch = self.stretches.get(op)
        if op in self.whiles:
            self.rounds[op] = self.b.var("rounds", self.b.const(0, u32))
        if stretch and op.effects().leaves:
            self.sample(stretch)
            stretch = None
        result = super().rewrite(op)
        if stretch:
            self.sample(stretch)
        return result

    def loop_body(self, op: ops.Structure, indices: tuple[Op, ...]) -> None:
        self.counters[op] = indices
        if op in self.whiles:
            done = self.b.get(self.rounds[op])
            self.b.set(self.rounds[op], self.b.add(done, 1))
            self.counters[op] = (done,)
        super().loop_body(op, indices)

    def sample(self, stretch: _Stretch) -> None:
        """The hash is a square, because a pattern of indices could keep step with a linear one."""
        b, sites = self.b, stretch.sites
        counters = [counter for loop in sites[0].loops for counter in self.counters[loop]]
        terms = [b.mul(b.cast(at, u32), _GOLDEN_RATIO**power) for power, at in enumerate(counters, 1)]
        seed = functools.reduce(b.add, terms, b.const(_GOLDEN_RATIO, u32))
        period = min(PERIODS[site.op.dtype] for site in sites)
        with b.if_(b.within(b.mul(seed, seed), 0, u32.max // period)), b.block(Label("sampled"), ops.Upkeep):
            self.inline(Region(self.placement.recomputed(stretch)))
            contended = {site.op.place for site in sites if site.op.contended}
            self.drain_hot_boxes(_boxes(sites), contended, mix_bits(b, seed))

    def drain_hot_boxes(self, boxes: dict[_Box, list[Place]], contended: set[Place], noise: Op) -> None:
        """One loop serves all the boxes and places, because this code should be small rather than fast."""
        b, table = self.b, self.table
        with ExitStack() as nest:
            number = _each(b, nest, b.const(len(boxes), i32))
            padding = [table.ndim - len(box.shape) for box in boxes]
            corners = [
                self.corner(box) + [b.const(0, i64)] * n for box, n in zip(boxes, padding, strict=True)
            ]
            shapes = [box.shape + (1,) * n for box, n in zip(boxes, padding, strict=True)]
            corner = [_pick(b, number, axis) for axis in zip(*corners, strict=True)]
            nest.enter_context(b.if_(table.count_sample(corner, noise)))
            sizes = [_pick(b, number, [b.const(n, i64) for n in axis]) for axis in zip(*shapes, strict=True)]
            cell = [b.add(first, _each(b, nest, size)) for first, size in zip(corner, sizes, strict=True)]
            row = nest.enter_context(table.row_of(cell))
            for place in dict.fromkeys(place for places in boxes.values() for place in places):
                with b.if_(_pick(b, number, [b.const(place in places, u1) for places in boxes.values()])):
                    table.drain(place, _original(place), cell, row, contended=place in contended)

    def corner(self, box: _Box) -> list[Op]:
        b = self.b
        return [
            b.cast(b.add(self.value(base), at), i64) for base, at in zip(box.bases, box.first, strict=True)
        ]


def _is_bounded(place: Place) -> TypeGuard[FieldPlace]:
    return isinstance(place, FieldPlace) and not place.layout.unbounded


def _each(b: Builder, nest: ExitStack, count: Op) -> Op:
    """Open a loop that will not be unrolled, and give its index."""
    zero = b.const(0, count.dtype)
    return zero if constant(count) == 1 else nest.enter_context(b.for_(zero, b.arith("opaque", count)))


def _pick(b: Builder, number: Op, options: Sequence[Op]) -> Op:
    chosen = options[0]
    for at, option in enumerate(options):
        if option is not options[0]:
            chosen = b.select(b.within(number, at, at), option, chosen)
    return chosen
