"""Gives each loop with long sums its table, its sampling, and its cleanup."""

import functools
import math
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from typing import TypeGuard

from labkit.base.scalars import i32, i64, u1, u32
from labkit.compiler.analysis import cost
from labkit.compiler.analysis.loop_accesses import LoopAccesses
from labkit.compiler.ir import ops
from labkit.compiler.ir.builder import Builder
from labkit.compiler.ir.int_info import constant
from labkit.compiler.ir.loop_bounds import decoded, iterations
from labkit.compiler.ir.ops import Kernel, Label, Op, Region
from labkit.compiler.ir.places import ArrayPlace, FieldPlace, Place, is_sparse
from labkit.compiler.ir.rewriter import Rewriter
from labkit.compiler.passes.define.random import mix_bits
from labkit.compiler.passes.reductions.copies import PrivateCopy
from labkit.compiler.passes.reductions.hot_cells.sites import (
    PERIODS,
    UNCOUNTED,
    Box,
    SampleGroup,
    SampleGrouper,
    UpdateSite,
    boxes_of,
    long_sums,
    most_trips,
)
from labkit.compiler.passes.reductions.hot_cells.table import HotCellTable
from labkit.compiler.schedule import cost_model

_GOLDEN_RATIO = 0x9E3779B1


def sum_hot_cells(kernel: Kernel, *, on_gpu: bool, demoted: bool) -> Kernel:
    """Add sampling to loops with long sums. Serial loops are skipped unless atomics are `demoted`."""
    sampling = _Sampling(on_gpu)
    for task in kernel.body.ops:
        assert isinstance(task, ops.Task)
        loop = task.loop
        sampling.task(task, long_sums(task, loop) if loop and (demoted or not loop.is_serial) else [])
    sampling.clean_up()
    return sampling.finish(kernel)


def _original(place: Place) -> Place:
    return place.original if isinstance(place, PrivateCopy) else place


class _Sampling(Rewriter):
    table: HotCellTable
    finder: SampleGrouper

    def __init__(self, on_gpu: bool) -> None:
        super().__init__()
        self.on_gpu = on_gpu
        self.stretches: dict[Op, SampleGroup] = {}
        self.whiles: set[Op] = set()  # Those around the updates. They get a local that counts their rounds.
        self.rounds: dict[Op, Op] = {}
        self.counters: dict[Op, tuple[Op, ...]] = {}  # The indices, or the round, of each open loop.
        self.unfinished: list[HotCellTable] = []
        self.copies: set[object] = set()  # The private copies from which those tables are filled.

    def task(self, task: ops.Task, sites: list[UpdateSite]) -> None:
        b, loop = self.b, task.loop
        if self.copies.isdisjoint(task.effects().writes):  # The totals come after the merge of the copies.
            self.clean_up()
        b.span = task.span
        if loop is None or not sites:
            b.append(task)
            return
        self.finder = SampleGrouper(loop)
        self.stretches = self.finder.of(sites)
        self.whiles = {each for site in sites for each in site.loops if isinstance(each, UNCOUNTED)}
        places = list(dict.fromkeys(_original(site.op.place) for site in sites))
        samples = sum(math.prod(map(most_trips, site.loops)) / PERIODS[site.op.dtype] for site in sites)
        cells = sum(p.layout.cells if _is_bounded(p) else math.inf for p in places)
        self.table = HotCellTable(
            b, places, min(samples, cells), on_gpu=self.on_gpu, threads=loop.plan.threads
        )
        self.buffers += self.table.buffers
        self.unfinished.append(self.table)
        self.copies.update(site.op.place for site in sites if isinstance(site.op.place, PrivateCopy))
        self.drain_beforehand(task, loop, sites)
        self.rewrite(task)

    def drain_beforehand(self, task: ops.Task, loop: ops.Parallel, sites: list[UpdateSite]) -> None:
        """Let long sums into few cells start from zero. A large cell loses terms until it is found hot."""
        b, found = self.b, LoopAccesses(task)
        updates = Counter[Place]()
        for site in sites:
            updates[site.op.place] += math.prod(cost.constant_trips(each) or 1 for each in site.loops[1:])
        places = [
            place
            for place in updates
            if _may_have_few_cells(place, most_trips(loop) * updates[place])
            and found.reduction_op(found.by_resource[place.resource])
        ]
        if not places or is_sparse(loop.follows):  # Its bounds say nothing of what is active.
            return
        with b.task():
            self.inline(Region(task.body.ops[: task.body.ops.index(loop)]))
            trips = iterations(b, [(self.value(begin), self.value(end)) for begin, end in loop.bounds])
            counts = {}
            for place in places:
                cells = functools.reduce(b.mul, [b.const(1, i64), *self.sizes(place)])
                enough = b.mul(cells, -(-_terms_of_a_long_sum(place) // updates[place]))
                is_long = b.all([b.within(cells, 0, cost_model.FEW_CELLS), b.arith("le", enough, trips)])
                counts[place] = b.select(is_long, cells, 0)
            longest = functools.reduce(functools.partial(b.arith, "max"), counts.values())
            with self.table.loop(longest) as (flat,), b.block(Label("few cells"), ops.ColdPath):
                for place, count in counts.items():
                    with b.if_(b.arith("lt", flat, count)):
                        self.drain_cell(place, flat)

    def sizes(self, place: Place) -> list[Op]:
        if isinstance(place, ArrayPlace):
            return list(map(self.value, place.shape))
        return [self.b.const(size, i64) for size in place.layout.shape]

    def drain_cell(self, place: Place, flat: Op) -> None:
        b, table = self.b, self.table
        cell = decoded(b, flat, self.sizes(place))
        if isinstance(place, FieldPlace):
            cell = list(map(b.add, cell, place.layout.origin))
        with b.if_(b.arith("ne", b.load(place, cell), 0)), table.row_of(cell) as row:
            table.drain(place, place, cell, row, contended=self.on_gpu)

    def clean_up(self) -> None:
        for table in self.unfinished:
            table.clean_up()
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

    def sample(self, stretch: SampleGroup) -> None:
        """Emit the sampling. Its hash is quadratic, since a pattern of indices could match a linear one."""
        b, sites = self.b, stretch.sites
        counters = [counter for loop in sites[0].loops for counter in self.counters[loop]]
        terms = [b.mul(b.cast(at, u32), _GOLDEN_RATIO**power) for power, at in enumerate(counters, 1)]
        seed = functools.reduce(b.add, [*terms, b.const(_GOLDEN_RATIO, u32)])
        period = min(PERIODS[site.op.dtype] for site in sites)
        with (
            b.if_(b.within(b.mul(seed, seed), 0, u32.max // period)),
            b.block(Label("sampled"), ops.ColdPath),
        ):
            self.inline(Region(self.finder.recomputed(stretch)))
            contended = {site.op.place for site in sites if site.op.contended}
            self.drain_hot_boxes(boxes_of(sites), contended, mix_bits(b, seed))

    def drain_hot_boxes(self, boxes: dict[Box, list[Place]], contended: set[Place], noise: Op) -> None:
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

    def corner(self, box: Box) -> list[Op]:
        b = self.b
        return [
            b.cast(b.add(self.value(base), at), i64) for base, at in zip(box.bases, box.first, strict=True)
        ]


def _is_bounded(place: Place) -> TypeGuard[FieldPlace]:
    return isinstance(place, FieldPlace) and not place.layout.unbounded


def _terms_of_a_long_sum(place: Place) -> int:
    return 2 * PERIODS[place.dtype]


def _may_have_few_cells(place: Place, most_terms: float) -> bool:
    if isinstance(place, PrivateCopy):
        return False
    most_cells = min(cost_model.FEW_CELLS, most_terms / _terms_of_a_long_sum(place))
    return isinstance(place, ArrayPlace) or (_is_bounded(place) and place.layout.cells <= most_cells)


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
