"""Mesh-for: loops run in patch order. It runs on whole accesses, after atomics are demoted."""

from dataclasses import replace

from labkit.compiler.cuda.target import GpuTarget
from labkit.compiler.ir import ops
from labkit.compiler.ir.ops import Kernel, Region
from labkit.compiler.ir.places import TablePlace
from labkit.compiler.options import Options
from labkit.compiler.passes.dead_code import remove_dead_code
from labkit.compiler.passes.patches.order import InPatchOrder, slot_table


def has_meshes(kernel: Kernel) -> bool:
    return any(
        isinstance(getattr(op, "place", None), TablePlace)
        or (type(op) is ops.Parallel and op.caching.mesh_local)
        for op in kernel.body.walk()
    )


def visit_patches(kernel: Kernel, options: Options, gpu: GpuTarget | None) -> Kernel:
    tasks = []
    for task in kernel.body.ops:
        assert isinstance(task, ops.Task)
        if task.loop and (slots := slot_table(task.loop)):
            rewriter = InPatchOrder(task.loop, slots)
            rewriter.inline(Region([task]))
            tasks += rewriter.b.body.ops
        else:
            tasks.append(task)
    return remove_dead_code(replace(kernel, body=Region(tasks)))
