"""Block-local storage: a struct-for keeps the cells that each block needs in a tile.

It runs on whole accesses, after atomics are demoted, and takes the caching hints out of the kernel.
"""

from dataclasses import replace

from labkit.compiler.ir import ops
from labkit.compiler.ir.ops import Kernel, Op, Region
from labkit.compiler.ir.places import FieldPlace, base_name
from labkit.compiler.ir.remarks import Kind, Remark
from labkit.compiler.ir.rewriter import Rewriter
from labkit.compiler.options import Options
from labkit.compiler.passes.block_local.blocks import obstacle, split_into_blocks
from labkit.compiler.passes.block_local.plan import TilePlan
from labkit.compiler.passes.block_local.tiles import TileRewriter
from labkit.compiler.passes.dead_code import remove_dead_code
from labkit.compiler.passes.local_storage import refusals


def may_cache(kernel: Kernel, options: Options) -> bool:
    return options.bls == "auto" or any(
        type(op) is ops.Expect or (type(op) is ops.Parallel and any(op.caching)) for op in kernel.body.walk()
    )


def cache_blocks(kernel: Kernel, options: Options, *, on_gpu: bool) -> Kernel:
    tasks, remarks, buffers = [], list(kernel.remarks), list(kernel.buffers)
    for task in kernel.body.ops:
        assert isinstance(task, ops.Task)
        rewriter: Rewriter = _WithoutHints()
        if loop := task.loop:
            read_only, on_reads = _read_only(loop, on_gpu=on_gpu)
            plan, outcome = _plan(task, loop, options)
            remarks += [replace(each, span=loop.span) for each in (*outcome, *on_reads)]
            if plan and plan.tiles:
                task = plan.blocked.task
                rewriter = TileRewriter(plan, None if on_gpu else options.threads)
            task = task.clone((), read_only=read_only, span=loop.span)
        rewriter.inline(Region([task]))
        tasks += rewriter.b.body.ops
        buffers += rewriter.buffers
    body = Region(tasks)
    return remove_dead_code(
        replace(kernel, body=body, remarks=tuple(dict.fromkeys(remarks)), buffers=tuple(buffers))
    )


def _plan(task: ops.Task, loop: ops.Parallel, options: Options) -> tuple[TilePlan | None, list[Remark]]:
    mode = loop.caching.mode(options.bls)
    hinted, auto = loop.caching.block_local, mode == "auto"
    if mode == "off":
        return None, refusals("block_local", hinted, "block-local storage is off")
    if not hinted and not auto:
        return None, []
    if reason := obstacle(loop):
        return None, refusals("block_local", hinted, reason)
    blocked = split_into_blocks(task)
    plan = TilePlan(blocked, hinted, auto=auto) if blocked else None
    return plan, plan.remarks if plan else []


def _read_only(loop: ops.Parallel, *, on_gpu: bool) -> tuple[tuple[FieldPlace, ...], list[Remark]]:
    """The fields that may go through the read-only cache, which never sees a write of the same task."""
    safe, remarks = [], []
    frees = any(isinstance(op, ops.Deactivate | ops.Activate | ops.Append) for op in loop.body.walk())
    for place in loop.caching.read_only:
        reason = None
        if not on_gpu:
            reason = "the CPU has no read-only cache"
        elif place in loop.effects().writes:
            reason = "the loop writes it"
        elif frees and place.layout.is_sparse:
            reason = "the loop activates or deactivates cells"
        else:
            safe.append(place)
        kind = Kind.NOT_READ_ONLY if reason else Kind.READ_ONLY
        remarks.append(Remark.of(kind, None, base_name(place), reason=reason))
    return tuple(safe), remarks


class _WithoutHints(Rewriter):
    def rewrite(self, op: Op) -> Op | None:
        if isinstance(op, ops.Expect):
            return self.value(op.args[0])
        if isinstance(op, ops.Parallel):
            left = op.caching._replace(block_local=(), read_only=())
            op = op.clone(op.args, caching=left)
        return super().rewrite(op)
