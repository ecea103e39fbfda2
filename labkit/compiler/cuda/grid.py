"""Chooses the threads and blocks of each task, and works out the blocks of a launch."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

from labkit.base.scalars import Number
from labkit.compiler.analysis import cost
from labkit.compiler.ir import ops, semantics
from labkit.compiler.ir.loop_plan import LoopPlan
from labkit.compiler.ir.ops import Kernel, Op, Region
from labkit.compiler.ir.remarks import Kind, Remark
from labkit.compiler.schedule import cost_model
from labkit.compiler.schedule.gpu_target import MAX_BLOCK_THREADS, WARP, GpuTarget
from labkit.compiler.schedule.plans import plan_remarks

MAX_GRID_THREADS = 1 << 30  # Then a 32-bit counter can take one more stride without wrapping.


@dataclass(frozen=True)
class Trips:
    """The bounds of a loop, as arithmetic on the parameters at `positions` that the host can do."""

    positions: dict[Op, int]
    steps: list[ops.Arith]
    bounds: list[tuple[Op, Op]]

    def count(self, params: Mapping[int, Number]) -> int:
        values = {param: param.dtype.wrap(params[position]) for param, position in self.positions.items()}

        def value(op: Op) -> Number:
            return op.value if type(op) is ops.Const else values[op]

        for op in self.steps:
            values[op] = semantics.evaluate(op.kind, op.dtype, op.args[0].dtype, [*map(value, op.args)])
        return math.prod([max(int(value(end) - value(begin)), 0) for begin, end in self.bounds])


@dataclass(frozen=True)
class Grid:
    """A block takes `batch` iterations for each thread, and then strides on by the whole grid.

    So any number of blocks gives the same result. `trips` is None where `most_blocks` always run.
    In a `cooperative` grid, a block takes one iteration, and its threads share the loops nested in that.
    """

    threads: int = 1
    most_blocks: int = 1
    batch: int = 1
    trips: Trips | None = None
    cooperative: bool = False

    def blocks_for(self, trips: int) -> int:
        per_block = 1 if self.cooperative else self.threads * self.batch
        return min(max(-(-trips // per_block), 1), self.most_blocks)


def plan_grid(task: ops.Task, kernel: Kernel, target: GpuTarget) -> tuple[Grid, list[Remark]]:
    loop = task.loop
    if loop is None:
        return Grid(), []
    count = cost.constant_trips(loop)
    plan, nested = loop.plan, loop.nested
    if nested:
        busiest = max(nested, key=lambda each: cost.repeats(each) * cost.work(each.body))
        batch, default = 1, cost_model.cooperating_threads(cost.constant_trips(busiest))
    else:
        batch = plan.unroll or (
            1 if _has_loops(loop.body) else cost_model.gpu_batch(cost.work(loop.body), count)
        )
        default = cost_model.block_threads(count, batch, target)
    wanted = plan.block_dim or default
    threads = min(wanted, MAX_BLOCK_THREADS)
    trips = None if count is not None else _host_trips(task, loop, kernel)
    most_blocks = MAX_GRID_THREADS // (threads * batch)
    if any(isinstance(op, ops.Total) for op in task.body.ops) or (count is None and trips is None):
        most_blocks = target.multiprocessors * target.resident_blocks(threads)
    if isinstance(task, ops.Cleanup):
        most_blocks = min(most_blocks, cost_model.CLEANUP_BLOCKS)
    grid = Grid(threads, most_blocks, batch, trips, cooperative=bool(nested))
    if count is not None:
        grid = replace(grid, most_blocks=grid.blocks_for(count))
    made = LoopPlan(tile=plan.tile, block_dim=threads, unroll=batch)
    return grid, _remarks(loop, wanted) + plan_remarks(loop, made, on_gpu=True) * plan.in_source


def _has_loops(region: Region) -> bool:
    return any(
        isinstance(op, ops.For | ops.Loop | ops.Parallel) or any(map(_has_loops, op.regions))
        for op in region.ops
        if not isinstance(op, ops.ColdPath)
    )


def _remarks(loop: ops.Parallel, block_dim: int) -> list[Remark]:
    if block_dim > MAX_BLOCK_THREADS:
        return [Remark.of(Kind.BLOCK_TOO_LARGE, loop.span, wanted=block_dim, most=MAX_BLOCK_THREADS)]
    if idle := -block_dim % WARP:
        return [Remark.of(Kind.IDLE_LANES, loop.span, wanted=block_dim, idle=idle, warp=WARP)]
    return []


def _host_trips(task: ops.Task, loop: ops.Parallel, kernel: Kernel) -> Trips | None:
    """The loop's bounds as the host can compute them, or None if one comes from device memory."""
    needed, steps = set(loop.args), []
    for op in reversed(task.body.ops):
        if op in needed:
            if not isinstance(op, ops.Arith):
                return None
            steps.append(op)
            needed.update(op.args)
    positions: dict[Op, int] = {param: at for at, param in enumerate(kernel.params) if param in needed}
    return Trips(positions, steps[::-1], loop.bounds)
