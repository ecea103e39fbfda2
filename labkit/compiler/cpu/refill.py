"""Refills idle lanes: where a loop ends at different times, the lanes that are done go on to their next work.

A ray that has left the scene would wait for the longest path in its vector. So the loop that they wait for
is suspended once the waiting has cost as much as a refill does:

    for sample in ...:              loop:
      start a ray                     if not suspended: take the next sample, or leave; start a ray
      while it bounces: ...    =>     while it bounces:
      add its light                     if lanes have waited too long: suspend, and go on with the outer loop
                                      add its light

This repeats outwards, up to the parallel loop, of which each lane gets several iterations. The result is
still scalar code with the same meaning, in which one iteration alone never suspends. It runs on lowered IR.
"""

from dataclasses import replace
from itertools import pairwise

from labkit.base.scalars import i32, i64, u1
from labkit.compiler.ir import ops
from labkit.compiler.ir.local_arrays import LocalArray
from labkit.compiler.ir.loop_bounds import extent, iterations
from labkit.compiler.ir.ops import Kernel, Label, Op, Region
from labkit.compiler.ir.remarks import Kind, Remark
from labkit.compiler.ir.rewriter import Rewriter
from labkit.compiler.options import Options
from labkit.compiler.passes.dead_code import live_part
from labkit.compiler.schedule import cost_model, refills, vectors
from labkit.compiler.schedule.cpu_target import Target


def refill_lanes(kernel: Kernel, options: Options, target: Target) -> Kernel:
    tasks: list[Op] = []
    remarks = []
    for task in kernel.body.ops:
        assert isinstance(task, ops.Task)
        for nest in refills.candidates(task.loop) if task.loop else ():
            assert task.loop is not None
            lanes = task.loop.plan.lanes or vectors.lane_count(task.loop.body, None, target, is_nested=False)
            refilled = _refilled(task, nest, lanes, options)
            if refilled.loop and refills.keeps_shared_loads(task.loop, refilled.loop, nest[-1].label):
                task = refilled
                remarks.append(Remark(Kind.LANES_REFILLED, nest[-1].span))
                break
        tasks.append(task)
    return replace(kernel, body=Region(tasks), remarks=(*kernel.remarks, *remarks)) if remarks else kernel


def _refilled(task: ops.Task, nest: refills.Nest, lanes: int, options: Options) -> ops.Task:
    limits = {inner.label: refills.patience(outer, inner, lanes) for outer, inner in pairwise(nest)}
    labels = [loop.label for loop in nest if isinstance(loop, ops.Labelled)]
    if isinstance(nest[0], ops.Parallel):
        grouping = _Grouping(lanes, options)
        task, labels = _rewritten(task, grouping), [grouping.label, *labels]
    return _rewritten(task, _Suspension(labels, limits))


def _rewritten(task: ops.Task, rewriter: Rewriter) -> ops.Task:
    rewriter.inline(Region([task]))
    (result,) = live_part(rewriter.b.body).ops
    assert isinstance(result, ops.Task)
    return result


class _Grouping(Rewriter):
    """Deals out the last axis of the parallel loop: each lane gets a serial loop over some of a group."""

    def __init__(self, lanes: int, options: Options) -> None:
        super().__init__()
        self.lanes, self.options, self.label = lanes, options, Label("dealt")

    def rewrite(self, op: Op) -> Op | None:
        if isinstance(op, ops.Write):
            return self.b.emit(op.clone(self.args(op), own=False))
        if not isinstance(op, ops.Parallel):
            return super().rewrite(op)
        b, lanes = self.b, self.lanes
        *outer, (begin, end) = bounds = self.bounds(op)
        row, size = extent(b, begin, end), b.mul(self.share(op, iterations(b, bounds)), lanes)
        groups = b.cast(b.arith("floordiv", b.add(row, b.sub(size, 1)), size), i32)
        zero = b.const(0, i32)
        bounds = [*outer, (zero, groups), (zero, b.const(lanes, i32))]
        with b.parallel(bounds, op.plan._replace(lanes=lanes), grouped=True) as (*indices, group, lane):
            skipped = b.mul(b.cast(group, i64), size)
            count = b.cast(b.arith("max", b.arith("min", b.sub(row, skipped), size), 0), i32)
            first = b.add(b.add(begin, b.cast(skipped, i32)), lane)
            trips = b.arith("floordiv", b.add(b.sub(count, lane), lanes - 1), lanes)
            with b.for_(zero, trips, self.label) as turn:
                self.loop_body(op, (*indices, b.add(first, b.mul(turn, lanes))))
        return None

    def share(self, loop: ops.Parallel, trips: Op) -> Op:
        """The iterations for each lane. A group is one task, and the threads need enough of those."""
        b = self.b
        if block_dim := self.options.plan.block_dim:
            return b.const(-(-min(block_dim, 1 << 30) // self.lanes), i64)
        tasks = (loop.plan.threads or 1) * cost_model.CHUNKS_PER_WORKER
        even = b.arith("floordiv", trips, tasks * self.lanes)
        return b.arith("max", b.arith("min", even, cost_model.MAX_REFILLS), 1)


class _Suspension(Rewriter):
    """Each loop of `labels` holds the next, which suspends when the idle lane-rounds reach its `limit`."""

    def __init__(self, labels: list[Label], limits: dict[Label, int]) -> None:
        super().__init__()
        self.labels, self.limits = labels, limits
        self.paths: dict[Region, ops.Structure] = {}  # What each region holds on the way to the innermost.
        self.saved: dict[Op, Op] = {}  # The local that keeps a value or a local during a suspension.
        self.counters: dict[Op, Op] = {}
        self.suspended = dict[Label, Op]()
        self.rounds = {label: Label("round") for label in labels[:-1]}

    def rewrite(self, op: Op) -> Op | None:
        if isinstance(op, ops.Labelled) and op.label is self.labels[0]:
            self.declare(op)
            self.start(op)
            self.loop(op)
            return None
        if isinstance(op, LocalArray) and op in self.saved:
            return self.saved[op]
        if isinstance(op, ops.Var) and op in self.saved:
            self.b.set(self.saved[op], self.value(op.args[0]))
            return self.saved[op]
        return super().rewrite(op)

    def declare(self, outermost: ops.Labelled) -> None:
        """All state stands outside the nest, because a suspension may leave several loops."""
        b = self.b

        def local(name: str, op: Op) -> Op:
            if isinstance(op, LocalArray):
                return b.append(op.clone(()))
            return b.append(ops.Var(op.dtype, (b.const(0, op.dtype),), name=name))

        for label in self.labels[1:]:
            self.suspended[label] = b.var("suspended", b.const(0, u1))
        for region, following in refills.path_to(outermost, self.labels[-1]):
            self.paths[region] = following
            position = region.ops.index(following)
            needed = {arg for op in Region(region.ops[position:]).walk() for arg in op.args}
            for op in (*region.indices, *region.ops[:position]):
                if op in needed:
                    self.saved[op] = local(getattr(op, "name", "saved"), op)
        for structure in (outermost, *self.paths.values()):
            if isinstance(structure, ops.For):
                self.counters[structure] = local("next", structure.args[0])

    def start(self, structure: ops.Structure) -> None:
        if isinstance(structure, ops.For):
            self.b.set(self.counters[structure], self.value(structure.args[0]))

    def step(self, loop: ops.Structure) -> None:
        b = self.b
        if isinstance(loop, ops.For):
            index = self.values[loop.body.indices[0]] = b.get(self.counters[loop])
            with b.if_(b.arith("le", self.value(loop.args[1]), index)):
                b.leave(loop.label)
            b.set(self.counters[loop], b.add(index, 1))

    def loop(self, loop: ops.Labelled) -> None:
        b, depth = self.b, self.labels.index(loop.label)
        if depth:
            b.set(self.suspended[loop.label], b.const(0, u1))
            entered, waited = b.emit(ops.ActiveLanes(i32)), b.var("waited", b.const(0, i32))
        with b.loop(loop.label):
            if depth:
                b.set(waited, b.add(b.get(waited), b.sub(entered, b.emit(ops.ActiveLanes(i32)))))
                with b.if_(b.arith("le", self.limits[loop.label], b.get(waited))):
                    b.set(self.suspended[loop.label], b.const(1, u1))
                    b.leave(self.rounds[self.labels[depth - 1]])
            if loop.label in self.rounds:
                with b.block(self.rounds[loop.label]):
                    self.resume(loop, loop.body, self.suspended[self.labels[depth + 1]])
            else:
                self.step(loop)
                self.inline(loop.body)

    def resume(self, owner: ops.Structure, region: Region, suspended: Op) -> None:
        """Emit a region so that a suspended iteration skips to the loop inside it."""
        b, following = self.b, self.paths[region]
        position = region.ops.index(following)
        before = (*region.indices, *region.ops[:position])
        values = [op for op in before if op in self.saved and not isinstance(op, ops.Var | LocalArray)]
        with b.if_(b.arith("not", b.get(suspended))):
            self.step(owner)
            self.inline(Region(region.ops[:position]))
            for op in values:
                b.set(self.saved[op], self.value(op))
            self.start(following)
        self.values.update({op: self.saved[op] for op in before if op in self.saved})
        self.values.update({op: b.get(self.saved[op]) for op in values})
        b.span = following.span
        if isinstance(following, ops.If):
            condition, sides = self.value(following.args[0]), []
            for side, taken in zip(following.regions, (True, False), strict=True):
                with b.branch(condition, taken=taken) as built:
                    self.resume(following, side, suspended) if side in self.paths else self.inline(side)
                sides.append(built)
            b.join(condition, *sides)
        elif isinstance(following, ops.Block):
            with b.block(following.label):
                self.resume(following, following.body, suspended)
        else:
            assert isinstance(following, ops.Labelled)
            self.loop(following)
        self.inline(Region(region.ops[position + 1 :]))
