"""Turns each parallel loop into the loops that a CPU thread runs.

    chunks first, last:                  # The steps that this worker has claimed.
      for row in ...:                    # The outer counters are decoded once for each row.
        for step in ...:                 # One vector of iterations.
          if all lanes are in the interior: the fast body
          else:                             the general body, under masks or lane by lane
          if a conflict test stopped either: the iterations one by one, as scalar code

Lanes take the innermost counters, so they span rows where a row is narrower than a vector.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import reduce
from typing import NamedTuple

from labkit.base.scalars import f32, i32, i64
from labkit.compiler.analysis import cost
from labkit.compiler.cpu import vector_ops
from labkit.compiler.cpu.vectorize import piecewise_ramp
from labkit.compiler.cpu.vectorize.block_invariants import split_per_block
from labkit.compiler.cpu.vectorize.lane_conflicts import CertainConflict
from labkit.compiler.cpu.vectorize.lane_shape import LaneShape
from labkit.compiler.cpu.vectorize.lanes import Lanes
from labkit.compiler.cpu.vectorize.loop_versioning import Interior, interior
from labkit.compiler.cpu.vectorize.partial_sums import narrow_term
from labkit.compiler.cpu.vectorize.piecewise_ramp import Value
from labkit.compiler.cpu.vectorize.strip_mining import Steps
from labkit.compiler.cpu.vectorize.vectorizer import vectorize
from labkit.compiler.ir import ops, semantics
from labkit.compiler.ir.builder import Builder
from labkit.compiler.ir.int_info import constant
from labkit.compiler.ir.loop_bounds import decoded, extent
from labkit.compiler.ir.ops import Kernel, Label, Op, Region
from labkit.compiler.ir.remarks import Kind, Remark
from labkit.compiler.ir.rewriter import Rewriter
from labkit.compiler.options import Options
from labkit.compiler.passes.dead_code import remove_dead_code
from labkit.compiler.schedule.cpu_target import Target
from labkit.compiler.schedule.lane_count import best_count, stays_in_one_block, why_scalar

MAX_UNROLLED_OPS = 480
LARGE_BODY = 200  # Beyond this many, a general body that is rarely needed is not vectorized.
OPS_PER_MASKED_ACCESS = 32  # With this much work for each access, its mask costs next to nothing.
GATHERING_GROWTH = 4  # A body that grows more when vectorized mostly gathers, and counts as grown.
MIN_ORDERED_LANES = 4
RARE_TAIL_STEPS = 64  # In a nested loop that usually has this many steps, half as many count as large.


def schedule(kernel: Kernel, options: Options, target: Target) -> Kernel:
    return remove_dead_code(Scheduler(options, target).run(kernel))


class Tail(NamedTuple):
    """Whether a step is whole, each lane's position in it, and how many positions exist."""

    is_whole: Op
    positions: Op
    length: Op

    @classmethod
    def of(cls, b: Builder, shape: LaneShape, remaining: Op) -> "Tail":
        count = b.cast(b.arith("min", remaining, shape.share), i32)
        positions = vector_ops.const_vector(b, shape.offsets()[shape.split], i32)
        return cls(b.within(count, shape.share, i32.max), positions, count)


def _mask_tail(lanes: Lanes, tail: Tail | None) -> None:
    lanes.has_tail = tail is not None
    lanes.mask = lanes.b.arith("lt", tail.positions, tail.length) if tail else None


def _vectors_of_indices(lanes: Lanes, shape: LaneShape, starts: list[Op]) -> Iterator[list[Value]]:
    """The loop's indices in each vector of a step."""
    b, offsets = lanes.b, shape.offsets()
    for lane in range(0, shape.lanes, lanes.count):
        yield [
            piecewise_ramp.collect(
                b, [piecewise_ramp.lane_of(b, start, at) for at in each[lane : lane + lanes.count]]
            )
            for start, each in zip(starts, offsets, strict=True)
        ]


def _is_mostly_arithmetic(body: Region) -> bool:
    others = [op for op in body.ops if not isinstance(op, ops.Arith | ops.Trace)]
    is_straight = all(isinstance(op, ops.Read | ops.Write) for op in others)
    return is_straight and cost.size(body) >= OPS_PER_MASKED_ACCESS * len(others)


class Scheduler(Rewriter):
    adds_writes = True

    def __init__(self, options: Options, target: Target) -> None:
        super().__init__()
        self.options, self.target = options, target
        self.vector_sums: dict[Op, Op] = {}
        self.depth = 0  # Of parallel loops.

    def rewrite(self, op: Op) -> Op | None:
        b = self.b
        match op:
            case ops.Task():
                self.vector_sums = {}
            case ops.Parallel():
                self.depth += 1
                self.parallel(op)
                self.depth -= 1
                return None
            case ops.InAllLanes():
                return self.value(op.args[0])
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

    def width(self, loop: ops.Parallel, row: int | None) -> int:
        body = loop.body
        if not (loop.vectorize and self.options.uses("vectorize")):
            return 1
        if reason := why_scalar(body):
            self.remark(Kind.NOT_VECTORIZED, reason=reason)
            return 1
        return self.options.vector_width or best_count(
            body, row, self.target, is_nested=self.depth > 1, fast_math=self.options.fast_math
        )

    def without_walks(self, loop: ops.Parallel, known: list[int | None]) -> tuple[ops.Parallel, Region, int]:
        """The loop without what it can do once for each sparse block, that part, and the lanes."""
        per_block, rest = split_per_block(loop) if known[1:] and all(known[1:]) else (Region(), loop.body)
        if per_block.ops:
            lean = loop.with_regions(rest)
            width, cells = self.width(lean, known[-1]), math.prod(filter(None, known[1:]))
            if not self.options.vector_width and stays_in_one_block(per_block, rest, cells):
                width = min(width, cells)
            # Lanes that span blocks cannot share their walks.
            if not LaneShape.fitting(known, width).spans_first_counter:
                return lean, per_block, width
        return loop, Region(), self.width(loop, known[-1])

    def parallel(self, loop: ops.Parallel) -> None:
        b = self.b
        extents = [extent(b, self.value(begin), self.value(end)) for begin, end in loop.bounds]
        known = [constant(length) for length in extents]
        if 0 in known:
            return
        loop, per_block, width = self.without_walks(loop, known)
        while True:
            span, remarks, sums = b.span, len(self.remarks), dict(self.vector_sums)
            try:
                return self.steps(loop, per_block, extents, width)
            except CertainConflict as conflict:
                b.span, self.remarks[remarks:], self.vector_sums = span, [], sums
                width = (
                    1 << conflict.distance.bit_length() - 1 if conflict.distance >= MIN_ORDERED_LANES else 1
                )
                kind = Kind.IN_ORDER if width == 1 else Kind.FEWER_LANES
                self.remarks.append(Remark.of(kind, conflict.test.span, conflict.test.name, lanes=width))

    def steps(self, loop: ops.Parallel, per_block: Region, extents: list[Op], width: int) -> None:
        b, known = self.b, [constant(length) for length in extents]
        shape = LaneShape.fitting(known, width)
        lanes = Lanes(
            b, shape.lanes, self.target, self.remarks, vector_loads=self.options.uses("vector_loads")
        )
        lanes.may_collide = loop.ordered
        fast = None
        if shape.lanes > 1:
            self.declare_vector_sums(loop, lanes)
            fast = interior(loop.body)
            if per_block.ops and not fast and not loop.ordered:
                shape = shape.unrolled(known, MAX_UNROLLED_OPS // max(cost.size(loop.body), 100))

        def enter(row: Op) -> None:
            if per_block.ops:
                self.values[loop.body.indices[0]] = b.cast(row, loop.body.indices[0].dtype)
                self.inline(per_block)

        *outer, length = extents[: shape.split + 1]
        row_steps = b.arith("floordiv", b.add(length, shape.share - 1), shape.share)
        steps = Steps(b, loop, shape.lanes, self.options)
        with (steps.by_block if per_block.ops else steps.by_row)(outer, row_steps, enter) as (counters, step):
            first = b.mul(step, shape.share)
            starts = [self.value(begin) for begin, _ in loop.bounds]
            for axis, at in enumerate([*counters, first]):
                starts[axis] = b.add(starts[axis], b.cast(at, starts[axis].dtype))
            if shape.lanes == 1:
                self.loop_body(loop, tuple(starts))
                return
            tail = Tail.of(b, shape, b.sub(length, b.cast(first, i64))) if shape.has_tail(known) else None
            for indices in _vectors_of_indices(lanes, shape, starts):
                with self.or_one_by_one(loop, lanes, shape, starts, tail) if loop.ordered else nullcontext():
                    self.vector_step(loop, fast, lanes, indices, tail)

    @contextmanager
    def or_one_by_one(
        self, loop: ops.Parallel, lanes: Lanes, shape: LaneShape, starts: list[Op], tail: Tail | None
    ) -> Iterator[None]:
        """If a conflict test inside fails, the step's iterations run as scalar code instead."""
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

    def vector_step(
        self, loop: ops.Parallel, fast: Interior | None, lanes: Lanes, indices: list[Value], tail: Tail | None
    ) -> None:
        b, body = self.b, loop.body
        bound: dict[Op, Value] = {**self.values, **self.vector_sums}
        bound.update(zip(body.indices, indices, strict=True))
        if fast is None and (tail is None or _is_mostly_arithmetic(body)):
            # A second version for whole steps would double the time to compile, and be no faster.
            _mask_tail(lanes, tail)
            vectorize(body, lanes, bound)
            return
        done, general = Label("done"), Label("general")
        with b.block(done):
            with b.block(general) as emitted:
                if tail:
                    with b.if_(b.arith("not", tail.is_whole)):
                        b.leave(general)
                vectorize(fast.body if fast else body, lanes, bound, general)
                b.leave(done)
            # What the general body must do slowly happens too rarely to be worth a note.
            lanes.remarks = []
            _mask_tail(lanes, tail)
            is_long = self.depth > 1 and (loop.block_dim or 0) >= RARE_TAIL_STEPS * lanes.count
            large = LARGE_BODY // 2 if is_long else LARGE_BODY
            size = cost.size(body)
            if self.depth == 1 and cost.size(emitted) > GATHERING_GROWTH * size:
                size = cost.size(emitted)
            if size <= large or (fast and fast.has_edges) or (tail and len(indices) > 1):
                vectorize(body, lanes, bound)
                return
            if lanes.on_conflict:
                b.leave(lanes.on_conflict)  # One scalar body serves both.
                return
            vectors = [lanes.op(index) for index in indices]
            with lanes.each(lanes.mask) as lane:
                self.loop_body(loop, tuple(vector_ops.extract(b, index, lane) for index in vectors))
