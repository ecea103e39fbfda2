"""Chooses each loop's threads, and takes the contention out of the atomics that demotion left.

Each thread adds to its own copy of a field that the loop only adds to, where the updates outweigh merging
the copies. Copies of equal shape are interleaved, so that the updates of one cell share a vector and a
cache line. The copy of a sparse field is dense: the loop still activates the field's cells, and only those
are merged. A loop that is tiny, or still mostly float atomics, gets one thread, and nothing contends.
"""

from collections import Counter, defaultdict
from itertools import chain

from labkit.base.scalars import DataType, f32, f64, i32, i64, promote
from labkit.compiler import scratch
from labkit.compiler.analysis import cost
from labkit.compiler.analysis.loop_accesses import LoopAccesses
from labkit.compiler.ir import ops
from labkit.compiler.ir.loop_bounds import empty_unless, iterations
from labkit.compiler.ir.ops import Kernel, Op, Region
from labkit.compiler.ir.places import FieldPlace, Place, base_name, is_sparse
from labkit.compiler.ir.remarks import Kind
from labkit.compiler.ir.rewriter import Rewriter
from labkit.compiler.options import Options
from labkit.compiler.passes import dense
from labkit.compiler.passes.dead_code import remove_dead_code
from labkit.layouts.placement import Placement

MERGED_CELLS_PER_ATOMIC = 8  # Merging this many cells costs about as much as one atomic.
MAX_COPY_BYTES, MAX_GUESSED_BYTES = 1 << 30, 1 << 24
LANES_GAIN, PLAIN_UPDATE_WORK, MARGIN = 4, 2, 1.25


def privatize(kernel: Kernel, options: Options) -> Kernel:
    privatizer = _Privatizer(options)
    for task in kernel.body.ops:
        assert isinstance(task, ops.Task)
        privatizer.task(task)
    return remove_dead_code(privatizer.finish(kernel))


def _is_faster_alone(work: int, atomics: int, threads: int) -> bool:
    """Lanes share an iteration's other work, but its updates go one by one."""
    rest = (work - atomics * cost.ATOMIC_WORK) / LANES_GAIN
    alone, shared = rest + atomics * PLAIN_UPDATE_WORK, (rest + atomics * cost.ATOMIC_WORK) / threads
    return threads > 1 and atomics > 0 and MARGIN * alone < shared


class _Privatizer(Rewriter):
    adds_writes = True

    def __init__(self, options: Options) -> None:
        super().__init__()
        self.options = options
        self.demotes = options.uses("demote_atomics")
        self.threads = 1
        self.loop: ops.Parallel | None = None
        self.copies: dict[object, FieldPlace] = {}
        self.trip_range = (0, i64.max)  # The loop being emitted runs only with this many iterations.

    def task(self, task: ops.Task) -> None:
        b, loop = self.b, task.loop
        self.loop = loop
        b.span = task.span
        if loop is None:
            b.append(task)
            return
        trips = cost.constant_trips(loop)
        self.threads = min(loop.threads or self.options.threads, self.options.threads)
        if self.threads > 1 and trips is not None and trips * cost.work(loop.body) < cost.THREADED_WORK:
            self.threads = 1
            self.remark(Kind.TOO_SHORT_FOR_THREADS)
        updates = cost.updates_per_iteration(loop.body)
        groups = self.groups(loop, trips, updates) if updates and self.demotes else []
        # An integer's atomic is one instruction, but a float's is a loop of compare-and-swap.
        on_floats = all(place.dtype.is_float for place in updates)
        may_choose = self.demotes and on_floats and not groups and not loop.threads
        if may_choose and _is_faster_alone(cost.work(loop.body), updates.total(), self.threads):
            self.threads = 1
            self.remark(Kind.FASTER_ALONE)
        if not updates:
            hinted = loop.clone(loop.args, threads=self.threads)
            body = Region([hinted if op is loop else op for op in task.body.ops])
            b.append(task.with_regions(body))
            return
        self.copies, self.trip_range = {}, (0, i64.max)
        places = [place for _, group in groups for place in group]
        cells = sum(place.layout.cells for place in places) * self.threads
        if trips is None and cells > cost.FEW_CELLS:
            # Only the launch knows whether the copies pay, so it runs one of two versions.
            enough = cells // (MERGED_CELLS_PER_ATOMIC * sum(updates[place] for place in places))
            self.trip_range = (0, enough)
            self.rewrite(task)
            self.trip_range = (enough + 1, i64.max)
        for dtype, group in groups:
            self.copies.update(zip(group, self.interleaved_copies(dtype, group), strict=True))
        self.rewrite(task)
        for _, group in groups:
            self.merge(task, loop, group)

    def groups(
        self, loop: ops.Parallel, trips: int | None, updates: Counter[Place]
    ) -> list[tuple[DataType, list[FieldPlace]]]:
        """The fields to copy, by the type of the copy and their cells."""
        found = LoopAccesses(loop)
        groups: defaultdict[tuple[DataType, object], list[FieldPlace]] = defaultdict(list)
        room = MAX_COPY_BYTES
        for place, accesses in found.by_resource.items():
            if (
                not isinstance(place, FieldPlace)
                or found.reduction_op(accesses) != "add"
                or not updates[place]
            ):
                continue
            cells, dtype = place.layout.cells * (not place.layout.unbounded), place.dtype
            pays = trips is None or trips * updates[place] * MERGED_CELLS_PER_ATOMIC >= cells * self.threads
            # A sparse loop's trips are those of its whole domain, and say nothing of what will be active.
            is_guess = is_sparse(loop.follows) and place.layout.is_sparse
            is_long = dtype.is_float and cost.is_long_sum(cells, None if is_guess else trips, updates[place])
            if dtype.is_float:
                dtype = promote(dtype, f64 if is_long else f32)
            nbytes = cells * self.threads * dtype.nbytes
            fits = 0 < nbytes <= (min(room, MAX_GUESSED_BYTES) if is_guess else room)
            if fits and ((is_long and dtype is not place.dtype) or (pays and self.threads > 1)):
                room -= nbytes
                groups[dtype, scratch.cell_set(place)].append(place)
        return [(dtype, group) for (dtype, _), group in groups.items()]

    def interleaved_copies(self, dtype: DataType, group: list[FieldPlace]) -> list[FieldPlace]:
        """Dense places with one more index, the first, for the thread."""
        layout = group[0].layout
        # Rows and planes whose length is a power of two would compete for a few cache sets.
        extents = [n + (axis > 0 and n % 32 == 0) for axis, n in enumerate(layout.shape)]
        each = Placement.plain(dtype, layout.shape, layout.origin, enumerate(extents))
        names = [place.name for place in group]
        copies = scratch.local("copies", names, each, self.threads, interleave=True, zeroed=True)
        self.buffers.append(copies[0].buffer)
        return [
            scratch.PrivateCopy(copy.name, copy.buffer, copy.layout, original=place)
            for copy, place in zip(copies, group, strict=True)
        ]

    def bounds(self, loop: ops.Parallel, wanted: list[tuple[Op, Op]]) -> list[tuple[Op, Op]]:
        """`wanted`, made empty unless the iterations of `loop` are in `trip_range`."""
        b = self.b
        if self.trip_range == (0, i64.max):
            return wanted
        trips = iterations(b, [(self.value(begin), self.value(end)) for begin, end in loop.bounds])
        return empty_unless(b, b.within(trips, *self.trip_range), wanted)

    def rewrite(self, op: Op) -> Op | None:
        b = self.b
        if op is self.loop and isinstance(op, ops.Parallel):
            bounds = self.bounds(op, [(self.value(begin), self.value(end)) for begin, end in op.bounds])
            return super().rewrite(op.clone(tuple(chain(*bounds)), threads=self.threads))
        if not (isinstance(op, ops.Atomic) and op.contended):
            return super().rewrite(op)
        value, *subscripts = self.args(op)
        copy = self.copies.get(op.place)
        if copy is None:
            return b.emit(op.clone(self.args(op), contended=self.threads > 1 or not self.demotes))
        self.remark(Kind.PRIVATE_COPY, base_name(copy))
        worker = b.emit(ops.Worker(i32, info=b.index(b.const(0, i32), b.const(self.threads, i32)).info))
        args = (b.cast(value, copy.dtype), worker, *subscripts)
        return b.emit(op.clone(args, dtype=copy.dtype, place=copy, contended=False))

    def merge(self, task: ops.Task, loop: ops.Parallel, group: list[FieldPlace]) -> None:
        """Add the copies to the fields, and zero them for the next launch."""
        b = self.b
        first = self.copies[group[0]]
        threads = self.threads if first.layout.cells * len(group) * 8 >= cost.THREADED_WORK else 1
        with b.task():
            self.inline(Region(task.body.ops[: task.body.ops.index(loop)]))
            whole = dense.index_bounds(b, group[0].layout)
            bounds = self.bounds(loop, whole or [(b.const(0, i32), b.const(1, i32))])
            follows = group[0] if group[0].layout.is_sparse else None
            with b.parallel(bounds, follows=follows, threads=threads) as counters:
                cell = counters[: len(whole)]
                totals = [b.var("total", b.cast(b.load(place, cell), first.dtype)) for place in group]
                with b.for_(b.const(0, i32), b.const(self.threads, i32)) as worker:
                    for place, total in zip(group, totals, strict=True):
                        b.set(total, b.add(b.get(total), b.load(self.copies[place], (worker, *cell))))
                    for place in group:
                        b.store(self.copies[place], (worker, *cell), b.const(0, first.dtype))
                for place, total in zip(group, totals, strict=True):
                    b.store(place, cell, b.cast(b.get(total), place.dtype), activates=False)
