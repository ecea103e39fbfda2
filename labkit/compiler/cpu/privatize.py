"""Chooses each loop's threads, and takes the contention out of the atomics that demotion left.

Each thread adds to its own copy of a field that the loop only adds to, where the updates outweigh merging
the copies. A loop that is tiny, or still mostly float atomics, gets one thread, and nothing contends.
"""

from itertools import chain

from labkit.base.scalars import DataType, f32, f64, i64, promote
from labkit.compiler.analysis import cost
from labkit.compiler.ir import ops
from labkit.compiler.ir.loop_bounds import empty_unless, iterations
from labkit.compiler.ir.loop_plan import LoopPlan
from labkit.compiler.ir.ops import Kernel, Op, Region
from labkit.compiler.ir.places import FieldPlace, base_name
from labkit.compiler.ir.remarks import Kind
from labkit.compiler.ir.rewriter import Rewriter
from labkit.compiler.options import Options
from labkit.compiler.passes.dead_code import remove_dead_code
from labkit.compiler.passes.reductions.copies import SumCopies, sums_of
from labkit.compiler.schedule import cost_model
from labkit.compiler.schedule.cpu_target import Target

_ANY_TRIPS = (0, i64.max)


def privatize(kernel: Kernel, options: Options, target: Target) -> Kernel:
    privatizer = _Privatizer(options, target)
    for task in kernel.body.ops:
        assert isinstance(task, ops.Task)
        privatizer.b.span = task.span
        if task.loop:
            privatizer.task(task, task.loop)
        else:
            privatizer.b.append(task)
    return remove_dead_code(privatizer.finish(kernel))


class _Privatizer(Rewriter):
    loop: ops.Parallel
    threads: int
    copies: SumCopies
    trip_range: tuple[int, int]  # The loop being emitted runs only with this many iterations.

    def __init__(self, options: Options, target: Target) -> None:
        super().__init__()
        self.options, self.target = options, target
        self.demotes = options.uses("demote_atomics")

    def task(self, task: ops.Task, loop: ops.Parallel) -> None:
        plan, trips, work = loop.plan, cost.constant_trips(loop), cost.work(loop.body)
        self.loop, self.threads = loop, min(plan.threads or self.options.threads, self.options.threads)
        if self.threads > 1 and trips is not None and trips * work < self.target.wake_work:
            self.threads = 1
            self.remark(Kind.TOO_SHORT_FOR_THREADS)
        updates = cost.updates_per_iteration(loop.body)
        dtypes = self.fields_to_copy(loop) if updates and self.demotes and plan.privatize is not False else {}
        if plan.privatize and not dtypes:
            reason = "no field that fits is only added to by several threads"
            self.remark(Kind.NOT_AS_PLANNED, choice="privatize", value=True, reason=reason)
        # An integer's atomic is one instruction, but a float's is a loop of compare-and-swap.
        on_floats = all(place.dtype.is_float for place in updates)
        may_choose = self.demotes and on_floats and not (dtypes or plan.threads or plan.privatize is False)
        if may_choose and cost_model.is_faster_alone(work, updates.total(), self.threads):
            self.threads = 1
            self.remark(Kind.FASTER_ALONE)
        if not updates:
            planned = loop.planned(threads=self.threads, privatize=None)
            self.b.append(task.with_regions(Region([planned if op is loop else op for op in task.body.ops])))
            return
        self.copies, self.trip_range = SumCopies({}), _ANY_TRIPS
        cells = sum(place.layout.cells for place in dtypes) * self.threads
        if trips is None and cells > cost_model.FEW_CELLS and not plan.privatize:
            # Only the launch knows whether the copies pay, so it runs one of two versions.
            enough = int(
                cost_model.trips_to_repay_copies(cells, sum(map(updates.__getitem__, dtypes)), self.target)
            )
            self.trip_range = (0, enough)
            self.rewrite(task)
            self.trip_range = (enough + 1, i64.max)
        self.copies = SumCopies(dtypes, self.threads)
        self.buffers += self.copies.buffers
        self.rewrite(task)
        for group in self.copies.groups:
            work = self.threads * group[0].layout.cells * len(group) * cost_model.MERGE_WORK_PER_CELL
            with self.b.task():
                self.inline(Region(task.body.ops[: task.body.ops.index(loop)]))
                plan = LoopPlan(threads=self.threads if work >= self.target.wake_work else 1)
                self.copies.merge(self.b, group, plan=plan, only_if=self.is_in_trip_range())

    def fields_to_copy(self, loop: ops.Parallel) -> dict[FieldPlace, DataType]:
        """The fields that get private copies, with the type of each copy."""
        dtypes, room, trips = {}, cost_model.MAX_COPY_BYTES, cost.constant_trips(loop)
        for each in sums_of(loop):
            dtype, cells = each.place.dtype, each.place.layout.cells * self.threads
            is_long = dtype.is_float and each.is_long
            dtype = promote(dtype, f64 if is_long else f32) if dtype.is_float else dtype
            pays = trips is None or trips >= cost_model.trips_to_repay_copies(
                cells, each.updates, self.target
            )
            is_guess = each.is_guess and not loop.plan.privatize
            fits = cells * dtype.nbytes <= (
                min(room, cost_model.MAX_GUESSED_COPY_BYTES) if is_guess else room
            )
            widens = is_long and dtype is not each.place.dtype
            if fits and (widens or (self.threads > 1 and (pays or loop.plan.privatize))):
                dtypes[each.place], room = dtype, room - cells * dtype.nbytes
        return dtypes

    def is_in_trip_range(self) -> Op | None:
        if self.trip_range == _ANY_TRIPS:
            return None
        return self.b.within(iterations(self.b, self.bounds(self.loop)), *self.trip_range)

    def rewrite(self, op: Op) -> Op | None:
        if op is self.loop:
            bounds, runs = self.bounds(self.loop), self.is_in_trip_range()
            bounds = empty_unless(self.b, runs, bounds) if runs else bounds
            planned = self.loop.planned(threads=self.threads, privatize=bool(self.copies.of))
            return super().rewrite(planned.clone(tuple(chain(*bounds))))
        if not (isinstance(op, ops.Atomic) and op.contended):
            return super().rewrite(op)
        if op.place not in self.copies.of:
            return self.b.emit(op.clone(self.args(op), contended=self.threads > 1 or not self.demotes))
        self.remark(Kind.PRIVATE_COPY, base_name(op.place))
        value, *cell = self.args(op)
        return self.copies.add(self.b, op, value, cell)
