"""The builds of a kernel that record what it does. All run on the CPU."""

from dataclasses import dataclass
from typing import Literal

from labkit.base.nesting import room_for_nesting
from labkit.base.scalars import DataType
from labkit.compiler import scratch
from labkit.compiler.cpu.llvm import machine_code
from labkit.compiler.cpu.llvm.module import print_module
from labkit.compiler.cpu.maths import expand_maths
from labkit.compiler.cpu.vectorize.warps import flatten_loops, schedule_warps
from labkit.compiler.ir.messages import Site
from labkit.compiler.passes.define.local_arrays import scalarize_local_arrays
from labkit.compiler.passes.define.random import lower_random
from labkit.compiler.passes.manager import run_passes
from labkit.compiler.passes.trace import AccessSite, insert_flop_traces, insert_traces
from labkit.compiler.pipeline import SCALAR_CPU_PASSES, VECTORIZE, Context, stages
from labkit.compiler.recipes import Recipe
from labkit.compiler.schedule.gpu_target import GpuTarget

Build = Literal["accesses", "flops", "warps"]
"""The first two are optimized as for the CPU. `warps` records accesses, and is optimized as for CUDA."""


@dataclass(frozen=True)
class TracedCode:
    """As `CpuCode`. Records refer to `accesses` by number, and at most `threads` workers write them."""

    object_code: bytes
    checks: list[Site]
    scratch: list[int]
    zeroed_bytes: int
    accesses: list[AccessSite]
    params: tuple[DataType, ...]
    results: tuple[DataType, ...]
    threads: int


@room_for_nesting()
def compile_traced(recipe: Recipe, build: Build) -> TracedCode:
    options, target = recipe.options, recipe.target
    if build == "warps":
        *_, (_, kernel) = stages(scalarize_local_arrays(lower_random(recipe.kernel)), options, GpuTarget())
        kernel, accesses = insert_traces(expand_maths(flatten_loops(kernel, options)))
        kernel = schedule_warps(kernel, target)
    else:
        context = Context(recipe.kernel, options, target)
        *_, (_, kernel) = run_passes(SCALAR_CPU_PASSES, context)
        kernel, accesses = insert_traces(kernel) if build == "accesses" else (insert_flop_traces(kernel), [])
        kernel = VECTORIZE.run(kernel, context)
    text, checks = print_module(kernel, target, fast_math=options.fast_math)
    return TracedCode(
        machine_code.object_code(text, target),
        checks,
        *scratch.arrange(kernel, recipe.kernel, with_shared=True),
        accesses,
        tuple(param.dtype for param in kernel.params),
        kernel.results,
        1 if build == "warps" else options.threads,
    )
