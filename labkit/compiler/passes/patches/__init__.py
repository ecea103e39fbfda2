"""Mesh-for: a loop runs in patch order, and each patch keeps the attributes that it needs in a cache.

It runs on whole accesses, after atomics are demoted.
"""

from dataclasses import replace

from labkit.compiler.ir import ops
from labkit.compiler.ir.ops import Kernel, Region
from labkit.compiler.ir.places import TablePlace
from labkit.compiler.ir.remarks import Remark
from labkit.compiler.ir.rewriter import Rewriter
from labkit.compiler.options import Options
from labkit.compiler.passes.dead_code import live_part
from labkit.compiler.passes.local_storage import MAX_SHARED_BYTES, refusals
from labkit.compiler.passes.patches.caches import CacheRewriter, block_threads
from labkit.compiler.passes.patches.order import InPatchOrder, slot_table
from labkit.compiler.passes.patches.plan import CacheBudget, CachePlan
from labkit.compiler.schedule.gpu_target import GpuTarget

CPU_ROOM = CacheBudget(most=1 << 20, spare=32 << 10, has_own_cache=True)
"""Hints may fill a core's second-level cache. The compiler's own choice stays inside the first level."""


def has_meshes(kernel: Kernel) -> bool:
    return any(
        isinstance(getattr(op, "place", None), TablePlace)
        or (type(op) is ops.Parallel and op.caching.mesh_local)
        for op in kernel.body.walk()
    )


def visit_patches(kernel: Kernel, options: Options, gpu: GpuTarget | None) -> Kernel:
    tasks, remarks, buffers = [], list(kernel.remarks), list(kernel.buffers)
    for task in kernel.body.ops:
        assert isinstance(task, ops.Task)
        slots = task.loop and slot_table(task.loop)
        if task.loop and slots:
            (task,) = _rewritten(task, InPatchOrder(task.loop, slots))
        plan, outcome = _plan(task.loop, options, gpu, by_slot=bool(slots)) if task.loop else (None, [])
        remarks += [replace(each, span=task.loop.span) for each in outcome if task.loop]
        if plan and plan.caches:
            caching = CacheRewriter(plan, None if gpu else options.threads)
            tasks += _rewritten(task, caching)
            buffers += caching.buffers
        else:
            tasks.append(task)
    return replace(
        kernel, body=Region(list(tasks)), remarks=tuple(dict.fromkeys(remarks)), buffers=tuple(buffers)
    )


def _rewritten(task: ops.Task, rewriter: Rewriter) -> list[ops.Task]:
    rewriter.inline(Region([task]))
    return [op for op in live_part(rewriter.b.body).ops if isinstance(op, ops.Task)]


def _plan(
    loop: ops.Parallel, options: Options, gpu: GpuTarget | None, *, by_slot: bool
) -> tuple[CachePlan | None, list[Remark]]:
    hinted, patches = loop.caching.mesh_local, loop.caching.patches
    if (mode := loop.caching.mode(options.bls)) == "off":
        return None, refusals("mesh_local", hinted, "block-local storage is off")
    if patches is None:
        return None, refusals("mesh_local", hinted, "the loop is not over the elements of a mesh")
    if loop.ordered:
        return None, refusals(
            "mesh_local", hinted, "iterations may depend on each other, and run in order of id"
        )
    if not by_slot:
        return None, refusals(
            "mesh_local", hinted, "the loop does not use it at the neighbours of its element"
        )
    room = CPU_ROOM
    if gpu:
        spare = gpu.free_shared_bytes(block_threads(loop, patches.largest))
        room = CacheBudget(MAX_SHARED_BYTES, min(spare, MAX_SHARED_BYTES))
    plan = CachePlan(loop, patches, room, auto=mode == "auto")
    return plan, plan.remarks
