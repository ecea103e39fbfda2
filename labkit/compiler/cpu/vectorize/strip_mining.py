"""The loops over the steps of a parallel loop: this worker's chunks, their rows, and each row's steps."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import reduce

from labkit.base.scalars import i32, i64, void
from labkit.compiler.analysis import cost
from labkit.compiler.cpu import vector_ops
from labkit.compiler.ir import ops
from labkit.compiler.ir.builder import Builder
from labkit.compiler.ir.int_info import constant, info_of
from labkit.compiler.ir.loop_bounds import decoded
from labkit.compiler.ir.ops import Op
from labkit.compiler.options import Options

CHUNKS_PER_WORKER = 16
MIN_CHUNK_WORK = 30_000


def _each(b: Builder, begin: Op, end: Op) -> AbstractContextManager[Op]:
    return nullcontext(begin) if (constant(begin), constant(end)) == (0, 1) else b.for_(begin, end)


@dataclass(frozen=True)
class Steps:
    """A step is `lanes` iterations of the loop."""

    b: Builder
    loop: ops.Parallel
    lanes: int
    options: Options

    @property
    def block_dim(self) -> int | None:
        return self.options.block_dim or self.loop.block_dim

    @property
    def step_work(self) -> int:
        return max(cost.work(self.loop.body), 1) * self.lanes

    @property
    def is_too_small_to_share(self) -> bool:
        """Whether threads would gain nothing from chunks of less than a step."""
        return self.lanes <= self.block_dim if self.block_dim else self.step_work <= cost.THREADED_WORK

    @contextmanager
    def by_block(
        self, outer: list[Op], row_steps: Op, enter_block: Callable[[Op], None]
    ) -> Iterator[tuple[list[Op], Op]]:
        """As `by_row`, with a whole sparse block for a row."""
        b, (blocks, *inner) = self.b, [*outer, row_steps]
        block_steps = reduce(b.mul, [b.const(1, i64), *inner])
        whole = replace(self, lanes=self.lanes * info_of(block_steps).high)
        with ExitStack() as nest:
            if whole.is_too_small_to_share:
                _, block = nest.enter_context(whole.by_row([], blocks, enter_block))
                enter_block(block)
                step = nest.enter_context(_each(b, b.const(0, i32), b.cast(block_steps, i32)))
            else:
                (block,), step = nest.enter_context(self.by_row([blocks], block_steps, enter_block))
            *counters, last = block, *decoded(b, step, inner)
            yield counters, last

    @contextmanager
    def by_row(
        self, outer: list[Op], row_steps: Op, enter_row: Callable[[Op], None]
    ) -> Iterator[tuple[list[Op], Op]]:
        """Open the loops over this worker's steps. Give the outer counters and the step within the row."""
        b = self.b
        with self.share(reduce(b.mul, outer, row_steps)) as (first, last):
            narrow = i32 if info_of(row_steps).high * self.lanes <= i32.max + 1 else i64
            if not outer:
                begin, end = (b.cast(b.arith("min", at, row_steps), narrow) for at in (first, last))
                with _each(b, begin, end) as step:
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
    def share(self, steps: Op) -> Iterator[tuple[Op, Op]]:
        b, block_dim, step_work = self.b, self.block_dim, self.step_work
        threads = self.loop.threads or self.options.threads
        if threads == 1:
            yield b.const(0, i64), steps
            return
        workers = b.select(
            b.within(steps, cost.THREADED_WORK // step_work, i64.max), b.const(threads, i64), 1
        )
        chunk: Op = b.const(-(-(block_dim or 0) // self.lanes), i64)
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
