"""Turns each parallel loop into the loops that a CPU thread runs.

    chunks first, last:                  # The steps that this worker has claimed.
      for row in ...:                    # The outer counters are decoded once for each row.
        for step in ...:                 # One vector of iterations.
          if all lanes are in the interior: the fast body
          else:                             the general body, under masks or lane by lane

Lanes take the innermost counters, so they span rows where a row is narrower than a vector.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial, reduce

from labkit.compiler.cpu import spread, vector_ops
from labkit.compiler.cpu.interior import interior
from labkit.compiler.cpu.lanes import Lanes
from labkit.compiler.cpu.per_block import split_per_block
from labkit.compiler.cpu.privatize import extent
from labkit.compiler.cpu.spread import Value
from labkit.compiler.cpu.target import Target
from labkit.compiler.cpu.vectorize import vectorize
from labkit.compiler.ir import cost, ops, semantics
from labkit.compiler.ir.builder import Builder
from labkit.compiler.ir.facts import constant, facts_of
from labkit.compiler.ir.ops import Kernel, Label, Op, Region
from labkit.compiler.ir.rewriter import Rewriter
from labkit.compiler.options import Options
from labkit.compiler.passes.dead_code import remove_dead_code
from labkit.types.scalars import i32, i64, void

CHUNKS_PER_WORKER = 16
MIN_CHUNK_WORK = 30_000
SMALL_BODY = 160  # Up to this many ops, two registers' worth of lanes hide latency without spilling.
MAX_UNROLLED_OPS = 480
LARGE_BODY = 200  # Beyond this many, a general body that is rarely needed is not vectorized.
RARE_TAIL_STEPS = 64  # In a nested loop that usually has this many steps, half as many count as large.


def schedule(kernel: Kernel, options: Options, target: Target) -> Kernel:
    return remove_dead_code(Scheduler(options, target).run(kernel))


@dataclass(frozen=True)
class _Shape:
    """Lanes take `share` values of counter `split`, and all values of the later ones, which have `inner`."""

    split: int
    share: int
    inner: tuple[int, ...]

    @property
    def lanes(self) -> int:
        return self.share * math.prod(self.inner)

    @property
    def spans_first_counter(self) -> bool:
        return self.split == 0 and self.share > 1

    @classmethod
    def fitting(cls, extents: list[int | None], width: int) -> "_Shape":
        split = len(extents) - 1
        inner: list[int] = []
        while split and (whole := extents[split]) and whole <= width:
            split, width = split - 1, width // whole
            inner.insert(0, whole)
        return cls(split, min(width, extents[split] or width), tuple(inner))


def _unrolled(shape: _Shape, extents: list[int | None], body: Region) -> _Shape:
    """A step of several vectors in one sparse block, in which the choices between neighbours fold away."""
    if interior(body):
        return shape
    for vectors in range(MAX_UNROLLED_OPS // max(cost.size(body), 100), 1, -1):
        wider = _Shape.fitting(extents, vectors * shape.lanes)
        has_tail = (extents[wider.split] or 1) % wider.share
        if wider.lanes == vectors * shape.lanes and not has_tail and not wider.spans_first_counter:
            return wider
    return shape


def decoded(b: Builder, flat: Op, lengths: list[Op]) -> list[Op]:
    """The counters of nested loops at their `flat`th iteration."""
    counters: list[Op] = []
    for length in lengths[:0:-1]:
        counters.insert(0, b.arith("mod", flat, b.cast(length, flat.dtype)))
        flat = b.arith("floordiv", flat, b.cast(length, flat.dtype))
    return [flat, *counters] if lengths else []


def _must_stay_scalar(body: Region) -> str | None:
    for op in cost.usual_ops(body):
        if isinstance(op, ops.Print):
            return "it prints"
        if isinstance(op, ops.Loop):
            inside = list(cost.usual_ops(op.body))
            used = {arg for inner in inside for arg in inner.args}
            if any(isinstance(inner, ops.Update) and inner in used for inner in inside):
                return "one iteration may wait for another's atomic"
    return None


class Scheduler(Rewriter):
    def __init__(self, options: Options, target: Target) -> None:
        super().__init__()
        self.options, self.target = options, target
        self.vector_sums: dict[Op, Op] = {}
        self.depth = 0  # Of parallel loops.

    def writes(self, op: Op) -> None:
        return None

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
        if reason := _must_stay_scalar(body):
            self.note(f"the loop is not vectorized, because {reason}")
            return 1
        if self.options.vector_width:
            return self.options.vector_width
        native = self.target.vector_bytes // 4
        leaves_a_long_tail = row is not None and native < row < 8 * native and row % (2 * native)
        may_be_short = row is None and self.depth > 1
        return native if cost.size(body) > SMALL_BODY or leaves_a_long_tail or may_be_short else 2 * native

    def parallel(self, loop: ops.Parallel) -> None:
        b = self.b
        begins = [self.value(begin) for begin, _ in loop.bounds]
        extents = [extent(b, self.value(begin), self.value(end)) for begin, end in loop.bounds]
        known = [constant(length) for length in extents]
        if 0 in known:
            return
        per_block, rest = split_per_block(loop) if known[1:] and all(known[1:]) else (Region(), loop.body)
        if per_block.ops:
            lean = loop.clone(loop.args, regions=(rest,), _effects=None)
            shape = _Shape.fitting(known, self.width(lean, known[-1]))
            # Lanes that span blocks cannot share their walks.
            loop, per_block = (loop, Region()) if shape.spans_first_counter else (lean, per_block)
        shape = _Shape.fitting(known, self.width(loop, known[-1]))
        lanes = Lanes(b, shape.lanes, self.target, self.notes, vector_loads=self.options.uses("vector_loads"))
        if shape.lanes > 1:
            for op in loop.body.walk():
                if isinstance(op, ops.Accumulate) and op.args[0] not in self.vector_sums:
                    self.vector_sums[op.args[0]] = b.var(
                        "partials", lanes.vector(b.get(self.value(op.args[0])))
                    )
            shape = _unrolled(shape, known, loop.body) if per_block.ops else shape
        *outer, length = extents[: shape.split + 1]
        row_steps = b.arith("floordiv", b.add(length, shape.share - 1), shape.share)
        steps = partial(self.block_steps, per_block) if per_block.ops else self.steps
        with steps(loop, outer, row_steps, shape.lanes) as (counters, step):
            first = b.mul(step, shape.share)
            starts = [
                b.add(begin, b.cast(at, begin.dtype))
                for begin, at in zip(begins, [*counters, first], strict=False)
            ]
            starts += begins[shape.split + 1 :]
            if shape.lanes == 1:
                self.loop_body(loop, tuple(starts))
                return
            ranges = [range(1)] * shape.split + [range(n) for n in (shape.share, *shape.inner)]
            offsets = list(zip(*itertools.product(*ranges), strict=True))
            tail = None
            if shape.share > 1 and (known[shape.split] or 1) % shape.share:
                remaining = b.cast(b.arith("min", b.sub(length, b.cast(first, i64)), shape.share), i32)
                tail = (
                    b.within(remaining, shape.share, i32.max),
                    vector_ops.const_vector(b, offsets[shape.split], i32),
                    remaining,
                )
            for lane in range(0, shape.lanes, lanes.count):
                indices = [
                    spread.collect(
                        b, [spread.lane_of(b, start, at) for at in each[lane : lane + lanes.count]]
                    )
                    for start, each in zip(starts, offsets, strict=True)
                ]
                self.vector_step(loop, lanes, indices, tail)

    @contextmanager
    def block_steps(
        self, per_block: Region, loop: ops.Parallel, outer: list[Op], row_steps: Op, lanes: int
    ) -> Iterator[tuple[list[Op], Op]]:
        """As `steps`, with a whole sparse block for a row, at whose start `per_block` runs."""
        b, (blocks, *inner) = self.b, [*outer, row_steps]

        def enter(block: Op) -> None:
            self.values[loop.body.indices[0]] = b.cast(block, loop.body.indices[0].dtype)
            self.inline(per_block)

        with self.steps(loop, [blocks], reduce(b.mul, [b.const(1, i64), *inner]), lanes, enter) as (
            row,
            step,
        ):
            *counters, last = row + decoded(b, step, inner)
            yield counters, last

    @contextmanager
    def steps(
        self,
        loop: ops.Parallel,
        outer: list[Op],
        row_steps: Op,
        lanes: int,
        enter_row: Callable[[Op], None] = lambda row: None,
    ) -> Iterator[tuple[list[Op], Op]]:
        """Open the loops over this worker's steps. Give the outer counters and the step within the row."""
        b = self.b
        with self.share(loop, reduce(b.mul, outer, row_steps), lanes) as (first, last):
            narrow = i32 if facts_of(row_steps).high * lanes <= i32.max + 1 else i64
            if not outer:
                begin, end = (b.cast(b.arith("min", at, row_steps), narrow) for at in (first, last))
                with b.for_(begin, end) as step:
                    yield [], step
                return
            begin, end = (
                b.arith("floordiv", at, row_steps) for at in (first, b.add(b.add(last, row_steps), -1))
            )
            with b.for_(begin, end) as row:
                enter_row(row)
                counters = decoded(b, row, outer)
                row_start = b.mul(row, row_steps)
                begin, end = (
                    b.arith("max", b.arith("min", b.sub(at, row_start), row_steps), 0) for at in (first, last)
                )
                with b.for_(b.cast(begin, narrow), b.cast(end, narrow)) as step:
                    yield counters, step

    @contextmanager
    def share(self, loop: ops.Parallel, steps: Op, lanes: int) -> Iterator[tuple[Op, Op]]:
        b, threads = self.b, loop.threads or self.options.threads
        if threads == 1:
            yield b.const(0, i64), steps
            return
        step_work = max(cost.work(loop.body), 1) * lanes
        workers = b.select(
            b.within(steps, cost.THREADED_WORK // step_work, i64.max), b.const(threads, i64), 1
        )
        block_dim = self.options.block_dim or loop.block_dim
        chunk: Op = b.const(-(-(block_dim or 0) // lanes), i64)
        if not block_dim:
            even = b.arith("floordiv", steps, threads * CHUNKS_PER_WORKER)
            chunk = b.arith("max", even, max(MIN_CHUNK_WORK // step_work, 1))
        first, last = (
            b.index(b.const(0, i64), steps),
            b.index(b.const(0, i64), b.add(b.arith("min", steps, 1 << 62), 1)),
        )
        with b.region((first, last), forget=None) as body:
            yield first, last
        b.emit(vector_ops.Chunks(void, (steps, chunk, workers), regions=(body,)))

    def vector_step(
        self, loop: ops.Parallel, lanes: Lanes, indices: list[Value], tail: tuple[Op, Op, Op] | None
    ) -> None:
        """`tail` says whether the step is whole, each lane's position in it, and how many positions exist."""
        b, body = self.b, loop.body
        bound: dict[Op, Value] = {**self.values, **self.vector_sums}
        bound.update(zip(body.indices, indices, strict=True))
        fast = interior(body)
        if fast is None and tail is None:
            vectorize(body, lanes, bound)
            return
        done, general = Label("done"), Label("general")
        with b.block(done):
            with b.block(general):
                if tail:
                    with b.if_(b.arith("not", tail[0])):
                        b.leave(general)
                vectorize(fast.body if fast else body, lanes, bound, general)
                b.leave(done)
            # What the general body must do slowly happens too rarely to be worth a note.
            lanes.notes = []
            lanes.mask = b.arith("lt", *tail[1:]) if tail else None
            is_long = self.depth > 1 and (loop.block_dim or 0) >= RARE_TAIL_STEPS * lanes.count
            large = LARGE_BODY // 2 if is_long else LARGE_BODY
            if cost.size(body) <= large or (fast and fast.has_edges) or (tail and len(indices) > 1):
                vectorize(body, lanes, bound)
                return
            vectors = [lanes.op(index) for index in indices]
            with lanes.each(lanes.mask) as lane:
                self.loop_body(loop, tuple(vector_ops.extract(b, index, lane) for index in vectors))
