"""Strip mining: the loops over a worker's chunks, their rows, and the strips of each row."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import reduce

from labkit.base.scalars import i32, i64, void
from labkit.compiler.analysis import cost
from labkit.compiler.cpu import vector_ops
from labkit.compiler.ir import ops
from labkit.compiler.ir.builder import NOTHING, Builder
from labkit.compiler.ir.int_info import constant, info_of
from labkit.compiler.ir.loop_bounds import decoded
from labkit.compiler.ir.ops import Op
from labkit.compiler.schedule import cost_model
from labkit.compiler.schedule.cpu_target import Target


def _each(b: Builder, begin: Op, end: Op) -> AbstractContextManager[Op]:
    return nullcontext(begin) if (constant(begin), constant(end)) == (0, 1) else b.for_(begin, end)


@dataclass(frozen=True)
class Strips:
    """A strip is `lanes` successive iterations of the loop.

    `threads` is the size of the pool. A `block_dim` from the source was often meant for a GPU, so a thread
    claims enough such chunks at once to repay the claim. One that is `exact` is taken as it is.
    """

    b: Builder
    loop: ops.Parallel
    lanes: int
    threads: int
    target: Target
    exact: bool

    @property
    def strip_work(self) -> int:
        return max(cost.work(self.loop.body), 1) * self.lanes

    @property
    def is_too_small_to_share(self) -> bool:
        """Whether threads would gain nothing from chunks of less than a strip."""
        block_dim = self.loop.plan.block_dim
        return self.lanes <= block_dim if block_dim else self.strip_work <= self.target.wake_work

    @contextmanager
    def by_block(
        self, outer: list[Op], row_strips: Op, enter_block: Callable[[Op], None]
    ) -> Iterator[tuple[list[Op], Op]]:
        """As `by_row`, with a whole sparse block for a row."""
        b, (blocks, *inner) = self.b, [*outer, row_strips]
        block_strips = reduce(b.mul, [b.const(1, i64), *inner])
        whole = replace(self, lanes=self.lanes * info_of(block_strips).high)
        with ExitStack() as nest:
            if whole.is_too_small_to_share:
                _, block = nest.enter_context(whole.by_row([], blocks, enter_block))
                enter_block(block)
                strip = nest.enter_context(_each(b, b.const(0, i32), b.cast(block_strips, i32)))
            else:
                (block,), strip = nest.enter_context(self.by_row([blocks], block_strips, enter_block))
            *counters, last = block, *decoded(b, strip, inner)
            yield counters, last

    @contextmanager
    def by_row(
        self, outer: list[Op], row_strips: Op, enter_row: Callable[[Op], None]
    ) -> Iterator[tuple[list[Op], Op]]:
        """Open the loops over this worker's strips. Give the outer counters and the strip within the row."""
        b = self.b
        with self.share(reduce(b.mul, outer, row_strips)) as (first, last):
            narrow = i32 if info_of(row_strips).high * self.lanes <= i32.max + 1 else i64
            if not outer:
                begin, end = (b.cast(b.arith("min", at, row_strips), narrow) for at in (first, last))
                with _each(b, begin, end) as strip:
                    yield [], strip
                return
            begin, end = (
                b.arith("floordiv", at, row_strips) for at in (first, b.add(b.add(last, row_strips), -1))
            )
            with b.for_(begin, end) as row:
                enter_row(row)
                counters = decoded(b, row, outer)
                row_start = b.mul(row, row_strips)
                begin, end = (
                    b.arith("max", b.arith("min", b.sub(at, row_start), row_strips), 0)
                    for at in (first, last)
                )
                with b.for_(b.cast(begin, narrow), b.cast(end, narrow)) as strip:
                    yield counters, strip

    @contextmanager
    def share(self, strips: Op) -> Iterator[tuple[Op, Op]]:
        b, block_dim, strip_work = self.b, self.loop.plan.block_dim, self.strip_work
        threads = self.loop.plan.threads or self.threads
        if threads == 1:
            yield b.const(0, i64), strips
            return
        workers = b.select(
            b.within(strips, self.target.wake_work // strip_work, i64.max), b.const(threads, i64), 1
        )
        chunk: Op = b.const(-(-(block_dim or 0) // self.lanes), i64)
        least = max(self.target.chunk_work // strip_work, 1)
        if self.loop.grouped:
            chunk = b.const(1, i64)
        elif not block_dim:
            chunk = b.arith("max", b.arith("floordiv", strips, threads * cost_model.CHUNKS_PER_WORKER), least)
        elif not self.exact:
            chunk = b.mul(chunk, b.arith("max", b.arith("floordiv", least, chunk), 1))
        first, last = (
            b.index(b.const(0, i64), strips),
            b.index(b.const(0, i64), b.add(b.arith("min", strips, 1 << 62), 1)),
        )
        with b.region((first, last), keeps=NOTHING) as body:
            yield first, last
        b.emit(vector_ops.Chunks(void, (strips, chunk, workers), regions=(body,)))
