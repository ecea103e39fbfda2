"""Loops whose threads cooperate through `ti.simt`. It runs on tasks, after atomics are demoted.

`blocks` numbers the blocks and their threads. `predication` makes all threads of a block take one path
through the barriers and warp operations, which is all that a GPU needs. For the CPU, `fission` then splits
the loop over threads at each of those. What comes out is a loop over blocks with loops nested in it.
"""

from dataclasses import replace

from labkit.base.scalars import i32
from labkit.compiler.ir import ops
from labkit.compiler.ir.builder import Builder
from labkit.compiler.ir.ops import Kernel, Op, Region
from labkit.compiler.ir.places import Buffer
from labkit.compiler.ir.remarks import Kind, Remark
from labkit.compiler.passes.dead_code import remove_dead_code
from labkit.compiler.passes.local_storage import refusals
from labkit.compiler.passes.simt.blocks import count_blocks, number_threads
from labkit.compiler.passes.simt.fission import Fission
from labkit.compiler.passes.simt.memory import BlockMemory, require_room
from labkit.compiler.passes.simt.predication import predicate
from labkit.compiler.schedule.gpu_target import GpuTarget


def has_blocks(kernel: Kernel) -> bool:
    """Whether a loop of a kernel that is not yet split into tasks has threads that cooperate."""
    return any(isinstance(op, ops.Parallel) and op.block_threads for op in kernel.body.ops)


def form_blocks(kernel: Kernel, workers: int, gpu: GpuTarget | None = None, *, split: bool = True) -> Kernel:
    """Lower for the CPU's `workers`, or for a GPU. Its code can run on the host too, if it is `split`."""
    tasks: list[Op] = []
    remarks, buffers = list(kernel.remarks), list(kernel.buffers)
    for task in kernel.body.ops:
        assert isinstance(task, ops.Task)
        if (loop := task.loop) and loop.block_threads:
            if gpu:
                require_room(loop, gpu)
            made, added = _lower(loop, None if gpu else workers, split=split)
            at = task.body.ops.index(loop)
            task = task.with_regions(Region([*task.body.ops[:at], *made, *task.body.ops[at + 1 :]]))
            remarks += [replace(each, span=loop.span) for each in _ignored_hints(loop)]
            buffers += added
        tasks.append(task)
    kernel = replace(kernel, body=Region(tasks), buffers=tuple(dict.fromkeys(buffers)))
    return remove_dead_code(replace(kernel, remarks=tuple(dict.fromkeys(remarks))))


def _lower(loop: ops.Parallel, workers: int | None, *, split: bool) -> tuple[list[Op], list[Buffer]]:
    b = Builder()
    b.span = loop.span
    blocks = count_blocks(b, loop)
    plan = loop.plan._replace(block_dim=None if workers else blocks.threads)
    caching = ops.Caching(read_only=loop.caching.read_only, bls="off")
    bounds = [(b.const(0, blocks.number.dtype), blocks.number)]
    with b.parallel(bounds, plan, vectorize=False, caching=lambda: caching) as (block,):
        memory = BlockMemory(b, loop, blocks.threads, workers)
        memory.clear_shared()
        program = number_threads(loop, blocks, block)
        body, uniform = predicate(program, on_gpu=not split)
        if split:
            Fission(b, body, uniform, memory, loop.plan.nested()).region(body)
        else:
            threads = (b.const(0, i32), b.const(blocks.threads, i32))
            b.emit(ops.Parallel(loop.dtype, threads, regions=(body,), plan=loop.plan.nested()))
    return b.body.ops, memory.buffers


def _ignored_hints(loop: ops.Parallel) -> list[Remark]:
    reason = "the loop uses `ti.simt`"
    remarks = refusals("block_local", loop.caching.block_local, reason)
    remarks += refusals("mesh_local", loop.caching.mesh_local, reason)
    if loop.plan.block_dim not in (None, loop.block_threads):
        reason += f", so its blocks of {loop.block_threads} threads are part of its meaning"
        asked = loop.plan.block_dim
        remarks.append(Remark.of(Kind.NOT_AS_PLANNED, None, choice="block_dim", value=asked, reason=reason))
    return remarks
