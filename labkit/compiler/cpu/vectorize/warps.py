"""Runs a kernel that was optimized for CUDA on one CPU thread, a warp at a time, to trace its requests."""

from functools import reduce

from labkit.base.scalars import i32, i64
from labkit.compiler.cpu.vectorize.lanes import Lanes
from labkit.compiler.cpu.vectorize.loop_versioning import Interior
from labkit.compiler.cpu.vectorize.parallel_loops import ParallelLoops, Tail
from labkit.compiler.cpu.vectorize.piecewise_ramp import Value
from labkit.compiler.cpu.vectorize.vectorizer import vectorize
from labkit.compiler.ir import ops
from labkit.compiler.ir.int_info import info_of
from labkit.compiler.ir.loop_bounds import decoded, extent
from labkit.compiler.ir.loop_plan import ONE_THREAD, LoopPlan, Versions
from labkit.compiler.ir.ops import Kernel, Op
from labkit.compiler.ir.rewriter import Rewriter
from labkit.compiler.options import Options
from labkit.compiler.passes.dead_code import remove_dead_code
from labkit.compiler.schedule.cpu_target import Target
from labkit.compiler.schedule.gpu_target import MAX_BLOCK_THREADS, WARP


def flatten_loops(kernel: Kernel, options: Options) -> Kernel:
    """Give each parallel loop one index, which numbers the lanes of its warps.

    A loop over blocks stays scalar, so what a block's threads all do alike is recorded once.
    """
    return _Flattening(options).run(kernel)


def schedule_warps(kernel: Kernel, target: Target) -> Kernel:
    return remove_dead_code(_Warps(Options(), target).run(kernel))


class _Flattening(Rewriter):
    def __init__(self, options: Options) -> None:
        super().__init__(optimize=options.uses("simplify_after"))
        self.outer_block_dim: int | None = None  # Of the loop over blocks that is open.

    def rewrite(self, op: Op) -> Op | None:
        if isinstance(op, ops.Print):
            return None  # It would keep the loop scalar.
        if isinstance(op, ops.Parallel) and op.nested:
            self.outer_block_dim = op.plan.block_dim
            super().rewrite(op.clone(op.args, plan=ONE_THREAD))
            self.outer_block_dim = None
            return None
        if isinstance(op, ops.Parallel):
            self.parallel(op)
            return None
        return super().rewrite(op)

    def parallel(self, loop: ops.Parallel) -> None:
        b = self.b
        bounds = self.bounds(loop)
        extents = [extent(b, *each) for each in bounds]
        trips = reduce(b.mul, extents)
        threads = min(self.outer_block_dim or loop.plan.block_dim or WARP, MAX_BLOCK_THREADS)
        block_lanes = threads + -threads % WARP  # A block's last warp may have idle lanes.
        lanes = b.mul(b.arith("floordiv", b.add(trips, threads - 1), threads), block_lanes)
        dtype = i32 if 0 <= info_of(lanes).low <= info_of(lanes).high <= i32.max else i64
        with b.parallel([(b.const(0, dtype), b.cast(lanes, dtype))], LoopPlan(threads=1, lanes=WARP)) as (
            lane,
        ):
            iteration: Op = lane
            active = []
            if threads < block_lanes:
                thread = b.arith("mod", lane, block_lanes)
                iteration = b.add(b.mul(b.arith("floordiv", lane, block_lanes), threads), thread)
                active.append(b.arith("lt", thread, threads))
            with b.if_(b.all([*active, b.arith("lt", iteration, b.cast(trips, dtype))])):
                starts = zip(bounds, decoded(b, iteration, extents), strict=True)
                self.loop_body(
                    loop, tuple(b.add(begin, b.cast(at, begin.dtype)) for (begin, _), at in starts)
                )


class _Warps(ParallelLoops):
    def vector(
        self, loop: ops.Parallel, fast: Interior | None, lanes: Lanes, indices: list[Value], tail: Tail | None
    ) -> Versions:
        """One body under masks: the CPU may take an edge lane by lane, but a warp never does."""
        lanes.has_tail = tail is not None
        bound: dict[Op, Value] = {**self.values, **self.vector_sums}
        vectorize(loop.body, lanes, bound | dict(zip(loop.body.indices, indices, strict=True)))
        return "one"
