"""Turns each parallel loop into the loops that a CPU thread runs.

    chunks first, last:                  # The strips that this worker has claimed.
      for row in ...:                    # The outer counters are decoded once for each row.
        for strip in ...:                # One vector of iterations, or several if it is unrolled.
          if all lanes are in the interior: the version without bounds tests
          else:                             the version for the edges, under masks or as scalar code
          if a conflict test stopped either: the iterations one by one, as scalar code

Lanes take the innermost counters, so they span rows where a row is narrower than a vector.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import reduce
from typing import NamedTuple

from labkit.base.scalars import f32, i32, i64
from labkit.compiler.analysis.loop_patterns import narrow_term
from labkit.compiler.cpu import vector_ops
from labkit.compiler.cpu.vectorize import piecewise_ramp
from labkit.compiler.cpu.vectorize.alignment import Alignment, alignment
from labkit.compiler.cpu.vectorize.block_invariants import split_per_block
from labkit.compiler.cpu.vectorize.lane_conflicts import CertainConflict
from labkit.compiler.cpu.vectorize.lane_shape import LaneShape
from labkit.compiler.cpu.vectorize.lanes import Lanes
from labkit.compiler.cpu.vectorize.loop_versioning import Interior, interior
from labkit.compiler.cpu.vectorize.piecewise_ramp import Value
from labkit.compiler.cpu.vectorize.strip_mining import Strips
from labkit.compiler.cpu.vectorize.vectorizer import vectorize
from labkit.compiler.ir import ops, semantics
from labkit.compiler.ir.builder import Builder
from labkit.compiler.ir.int_info import constant
from labkit.compiler.ir.loop_bounds import decoded, extent
from labkit.compiler.ir.loop_plan import LoopPlan, VectorLoop, Versions
from labkit.compiler.ir.ops import Kernel, Label, Op, Region
from labkit.compiler.ir.remarks import Kind, Remark
from labkit.compiler.ir.rewriter import Rewriter
from labkit.compiler.options import Options
from labkit.compiler.passes.dead_code import remove_dead_code
from labkit.compiler.schedule import vectors
from labkit.compiler.schedule.cpu_target import Target
from labkit.compiler.schedule.plans import plan_remarks


def vectorize_loops(kernel: Kernel, options: Options, target: Target) -> Kernel:
    return remove_dead_code(ParallelLoops(options, target).run(kernel))


class Tail(NamedTuple):
    """Whether a strip is whole, each lane's position in it, and how many positions exist."""

    is_whole: Op
    positions: Op
    length: Op

    @classmethod
    def of(cls, b: Builder, shape: LaneShape, first: Op, length: Op) -> "Tail":
        """Of the strip that would begin at `first`, if the row reached back to that."""
        end = b.arith("min", b.sub(length, b.cast(first, i64)), shape.share)
        count = b.add(b.cast(end, i32), b.cast(b.arith("min", first, 0), i32))
        positions = vector_ops.const_vector(b, shape.offsets()[shape.split], i32)
        if (known := constant(length)) is not None:
            return cls(b.within(first, 0, known - shape.share), positions, count)
        return cls(b.arith("le", b.cast(first, i64), b.sub(length, shape.share)), positions, count)


def _mask_tail(lanes: Lanes, tail: Tail | None) -> None:
    lanes.has_tail = tail is not None
    lanes.mask = lanes.b.arith("lt", tail.positions, tail.length) if tail else None


def _vectors_of_indices(lanes: Lanes, shape: LaneShape, starts: list[Op]) -> Iterator[list[Value]]:
    """The loop's indices in each vector of a strip."""
    b, offsets = lanes.b, shape.offsets()
    for lane in range(0, shape.lanes, lanes.count):
        yield [
            piecewise_ramp.collect(
                b, [piecewise_ramp.lane_of(b, start, at) for at in each[lane : lane + lanes.count]]
            )
            for start, each in zip(starts, offsets, strict=True)
        ]


class ParallelLoops(Rewriter):
    def __init__(self, options: Options, target: Target) -> None:
        super().__init__()
        self.options, self.target, self.aligns = options, target, options.uses("align_strips")
        self.vector_sums: dict[Op, Op] = {}
        self.depth = 0  # Of parallel loops.
        self.inner_plans: list[LoopPlan] = []  # Those of the user's loops inside the open one.

    def rewrite(self, op: Op) -> Op | None:
        b = self.b
        match op:
            case ops.Task():
                self.vector_sums = {}
            case ops.Parallel():
                self.depth += 1
                made = self.parallel(op)
                self.depth -= 1
                if made and op.plan.in_source:
                    self.report(op, made)
                return None
            case ops.InAllLanes():
                return self.value(op.args[0])
            case ops.ActiveLanes():
                return b.const(1, op.dtype)
            case ops.ConflictTest():
                return None
            case ops.Accumulator():
                return b.var("partial", b.const(semantics.identity(op.kind, op.dtype), op.dtype))
            case ops.Accumulate(args=(ops.Accumulator(kind=kind), _)):
                var, term = self.args(op)
                b.set(var, b.arith(kind, b.get(var), term))
                return None
            case ops.Total(args=(ops.Accumulator(kind=kind) as accumulator,)):
                total = b.get(self.value(accumulator))
                if vector := self.vector_sums.get(accumulator):
                    total = b.arith(kind, total, vector_ops.across(b, kind, b.get(vector)))
                return total
        return super().rewrite(op)

    def report(self, loop: ops.Parallel, made: LoopPlan) -> None:
        """A nest has one plan for each of its vector loops."""
        if self.depth:
            self.inner_plans += [made] * (not loop.nested)
            return
        plans = [made.overridden(inner._replace(threads=None)) for inner in self.inner_plans]
        for plan in plans or [made]:
            self.remarks += plan_remarks(loop, plan)
        self.inner_plans = []

    def width(self, loop: ops.Parallel, row: int | None) -> int:
        if not (loop.vectorize and self.options.uses("vectorize")):
            return 1
        if reason := vectors.why_scalar(loop.body):
            self.remark(Kind.NOT_VECTORIZED, reason=reason)
            return 1
        return loop.plan.lanes or vectors.lane_count(loop.body, row, self.target, is_nested=self.depth > 1)

    def without_walks(self, loop: ops.Parallel, known: list[int | None]) -> tuple[ops.Parallel, Region, int]:
        """The loop without what it can do once for each sparse block, that part, and the lanes."""
        per_block, rest = split_per_block(loop) if known[1:] and all(known[1:]) else (Region(), loop.body)
        if per_block.ops:
            lean = loop.with_regions(rest)
            width, cells = self.width(lean, known[-1]), math.prod(filter(None, known[1:]))
            if not loop.plan.lanes and vectors.stays_in_one_block(per_block, rest, cells):
                width = min(width, cells)
            # Lanes that span blocks cannot share their walks.
            if not LaneShape.fitting(known, width).spans_first_counter:
                return lean, per_block, width
        return loop, Region(), self.width(loop, known[-1])

    def parallel(self, loop: ops.Parallel) -> LoopPlan | None:
        """Emit the loop, and give its plan as it was carried out. An empty loop has none."""
        b = self.b
        extents = [extent(b, *pair) for pair in self.bounds(loop)]
        known = [constant(length) for length in extents]
        if 0 in known:
            return None
        loop, per_block, width = self.without_walks(loop, known)
        while True:
            span, remarks, sums = b.span, len(self.remarks), dict(self.vector_sums)
            try:
                return self.strips(loop, per_block, extents, width)
            except CertainConflict as conflict:
                b.span, self.remarks[remarks:], self.vector_sums = span, [], sums
                width = vectors.lanes_within(conflict.distance)
                kind = Kind.IN_ORDER if width == 1 else Kind.FEWER_LANES
                self.remarks.append(Remark.of(kind, conflict.test.span, conflict.test.name, lanes=width))

    def strips(self, loop: ops.Parallel, per_block: Region, extents: list[Op], width: int) -> LoopPlan:
        b, known = self.b, [constant(length) for length in extents]
        shape = LaneShape.fitting(known, width)
        lanes = Lanes(
            b, shape.lanes, self.target, self.remarks, vector_loads=self.options.uses("vector_loads")
        )
        lanes.may_collide = loop.ordered
        fast, repeats = None, 1 if per_block.ops or loop.nested else loop.plan.unroll or 1
        if shape.lanes > 1:
            self.declare_vector_sums(loop, lanes)
            fast = None if loop.plan.versions == "one" else interior(loop.body)
            if per_block.ops and not loop.ordered and (loop.plan.unroll or not fast):
                shape = shape.unrolled(known, loop.plan.unroll or vectors.vectors_per_block(loop.body))

        def enter(row: Op) -> None:
            if per_block.ops:
                self.values[loop.body.indices[0]] = b.cast(row, loop.body.indices[0].dtype)
                self.inline(per_block)

        *outer, length = extents[: shape.split + 1]
        advance = shape.share * repeats
        skew, overlaps = Alignment()
        if known[-1] and advance == lanes.count > 1 and not (shape.inner or per_block.ops) and self.aligns:
            skew, overlaps = alignment(loop, known[-1], advance)
        has_tail = (shape.has_tail(known) or skew) and not overlaps
        row_strips = b.arith("floordiv", b.add(length, skew + advance - 1), advance)
        exact = self.options.plan.block_dim is not None
        strips = Strips(b, loop, shape.lanes * repeats, self.options.threads, self.target, exact)
        each_strip = strips.by_block if per_block.ops else strips.by_row
        versions: Versions = "one"
        # A certain conflict in a later vector must drop the code of the earlier ones with this block.
        attempt = b.block(Label("strip")) if loop.ordered and repeats > 1 else nullcontext()
        with each_strip(outer, row_strips, enter) as (counters, strip), attempt:
            for repeat in range(repeats):
                boundary = b.add(b.mul(strip, advance), repeat * shape.share - skew)
                first = b.arith("max", boundary, 0) if skew else boundary
                if overlaps:
                    first = b.arith("min", first, b.cast(b.sub(length, advance), first.dtype))
                starts = [begin for begin, _ in self.bounds(loop)]
                for axis, at in enumerate([*counters, first]):
                    starts[axis] = b.add(starts[axis], b.cast(at, starts[axis].dtype))
                with b.if_(b.arith("lt", b.cast(first, i64), length)) if repeat else nullcontext():
                    if shape.lanes == 1:
                        self.loop_body(loop, tuple(starts))
                        continue
                    tail = Tail.of(b, shape, boundary, length) if has_tail else None
                    for indices in _vectors_of_indices(lanes, shape, starts):
                        with (
                            self.or_one_by_one(loop, lanes, shape, starts, tail)
                            if loop.ordered
                            else nullcontext()
                        ):
                            versions = self.vector(loop, fast, lanes, indices, tail)
        unroll = repeats * shape.lanes // lanes.count
        # The cells of a block or a patch are nested too, but to the user they are still the outer loop.
        vector_loop: VectorLoop = (
            "inner"
            if self.depth > 1 and loop.plan.vector_loop == "inner" and not loop.usual_trips
            else "outer"
        )
        return loop.plan._replace(
            vector_loop=vector_loop, lanes=lanes.count, unroll=unroll, versions=versions
        )

    @contextmanager
    def or_one_by_one(
        self, loop: ops.Parallel, lanes: Lanes, shape: LaneShape, starts: list[Op], tail: Tail | None
    ) -> Iterator[None]:
        """If a conflict test inside fails, the strip's iterations run as scalar code instead."""
        b, together = self.b, Label("together")
        lanes.on_conflict = Label("conflict")
        with b.block(together):
            with b.block(lanes.on_conflict) as attempt:
                yield
                b.leave(together)
            leaves = [op for op in attempt.walk() if isinstance(op, ops.Leave)]
            if failures := [op for op in leaves if op.label is lanes.on_conflict]:
                tests = {op.span: op for op in loop.body.walk() if isinstance(op, ops.ConflictTest)}
                self.remarks += [
                    Remark(Kind.CONFLICT_TEST, op.span, tests[op.span].name)
                    for op in failures
                    if op.span in tests
                ]
                lengths = [tail.length if tail else b.const(shape.share, i32)]
                lengths += [b.const(length, i32) for length in shape.inner]
                with b.for_(b.const(0, i32), reduce(b.mul, lengths)) as lane:
                    moved = zip(starts[shape.split :], decoded(b, lane, lengths), strict=True)
                    inner = [b.add(start, b.cast(at, start.dtype)) for start, at in moved]
                    self.loop_body(loop, (*starts[: shape.split], *inner))

    def declare_vector_sums(self, loop: ops.Parallel, lanes: Lanes) -> None:
        for op in loop.body.walk():
            if isinstance(op, ops.Accumulate) and op.args[0] not in self.vector_sums:
                native = lanes.per_register(f32)
                adds_first = self.options.fast_math and narrow_term(op) and lanes.count % native == 0
                count = native if adds_first else lanes.count
                identity = vector_ops.splat(self.b, self.b.get(self.value(op.args[0])), count)
                self.vector_sums[op.args[0]] = self.b.var("partials", identity)

    def vector(
        self, loop: ops.Parallel, fast: Interior | None, lanes: Lanes, indices: list[Value], tail: Tail | None
    ) -> Versions:
        """Emit the body for one vector of iterations, and give the versions that it has."""
        b, body, wanted = self.b, loop.body, loop.plan.versions
        bound: dict[Op, Value] = {**self.values, **self.vector_sums}
        bound.update(zip(body.indices, indices, strict=True))
        masks_tail = wanted == "one" if wanted else tail is None or vectors.masks_cost_little(body)
        if fast is None and (tail is None or masks_tail):
            _mask_tail(lanes, tail)
            vectorize(body, lanes, bound)
            return "one"
        done, edges = Label("done"), Label("general")
        with lanes.masked(None), b.block(done):
            lanes.has_tail = False
            with b.block(edges) as emitted:
                if tail:
                    with b.if_(b.arith("not", tail.is_whole)):
                        b.leave(edges)
                vectorize(fast.body if fast else body, lanes, bound, edges)
                b.leave(done)
            # What the edges must do slowly happens too rarely to be worth a note.
            lanes.remarks = []
            _mask_tail(lanes, tail)
            run_often = (fast and fast.has_edges) or (tail and len(indices) > 1)
            if wanted == "vector_edges" or (
                not wanted
                and (
                    run_often
                    or vectors.vectorizes_rare_edges(loop, emitted, lanes.count, is_nested=self.depth > 1)
                )
            ):
                vectorize(body, lanes, bound)
                return "vector_edges"
            if lanes.on_conflict:
                b.leave(lanes.on_conflict)  # One scalar body serves both.
            else:
                each_index = [lanes.op(index) for index in indices]
                with lanes.each(lanes.mask) as lane:
                    self.loop_body(loop, tuple(vector_ops.extract(b, index, lane) for index in each_index))
        return "scalar_edges"
