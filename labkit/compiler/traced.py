"""The builds of a kernel that record what it does. All run on the CPU."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from labkit.base.nesting import room_for_nesting
from labkit.base.scalars import DataType
from labkit.compiler import scratch
from labkit.compiler.cpu.code_map import CodeMap, map_code
from labkit.compiler.cpu.llvm import machine_code
from labkit.compiler.cpu.llvm.annotations import with_block_counters
from labkit.compiler.cpu.llvm.module import print_module
from labkit.compiler.cpu.maths import expand_maths
from labkit.compiler.cpu.vectorize.warps import flatten_loops, schedule_warps
from labkit.compiler.ir.messages import Site
from labkit.compiler.passes.define.local_arrays import scalarize_local_arrays
from labkit.compiler.passes.define.random import lower_random
from labkit.compiler.passes.manager import run_passes
from labkit.compiler.passes.trace import AccessSite, TallySite, insert_traces
from labkit.compiler.pipeline import CUDA_PASSES, SCALAR_CPU_PASSES, VECTOR_PASSES, Context
from labkit.compiler.recipes import Recipe
from labkit.compiler.schedule.gpu_target import GpuTarget

Build = Literal["accesses", "warps", "blocks"]
"""The first two record accesses and tally lanes, optimized as for the CPU and as for CUDA.

`blocks` is the very code that is timed, with a counter in each basic block.
"""


@dataclass(frozen=True)
class TracedCode:
    """As `CpuCode`. Records refer to `accesses` by number, and at most `threads` workers write them."""

    object_code: bytes
    checks: list[Site]
    scratch: list[int]
    zeroed_bytes: int
    params: tuple[DataType, ...]
    results: tuple[DataType, ...]
    threads: int
    accesses: Sequence[AccessSite] = ()
    tallies: Sequence[TallySite] = ()
    code_map: CodeMap | None = None

    @property
    def counters(self) -> int:
        return len(self.code_map.blocks) if self.code_map else 2 * len(self.tallies)


@room_for_nesting()
def compile_traced(recipe: Recipe, build: Build) -> TracedCode:
    options, target = recipe.options, recipe.target
    sites: dict[str, Any] = {}
    if build == "warps":
        source = scalarize_local_arrays(lower_random(recipe.kernel))
        *_, (_, kernel) = run_passes(CUDA_PASSES, Context(source, options, GpuTarget(), on_host=True))
        kernel, sites["accesses"], sites["tallies"] = insert_traces(
            expand_maths(flatten_loops(kernel, options))
        )
        kernel = schedule_warps(kernel, target)
    else:
        context = Context(recipe.kernel, options, target)
        *_, (_, kernel) = run_passes(SCALAR_CPU_PASSES, context)
        if build == "accesses":
            kernel, sites["accesses"], sites["tallies"] = insert_traces(kernel)
        for each in VECTOR_PASSES:
            kernel = each.run(kernel, context) if each.runs(context) else kernel
    if build == "blocks":
        sites["code_map"] = code_map = map_code(kernel, target, fast_math=options.fast_math)
        text, checks = with_block_counters(code_map.text), code_map.checks
    else:
        text, checks = print_module(kernel, target, fast_math=options.fast_math)
    return TracedCode(
        machine_code.object_code(text, target),
        checks,
        *scratch.arrange(kernel, recipe.kernel, with_shared=True),
        tuple(param.dtype for param in kernel.params),
        kernel.results,
        1 if build == "warps" else options.threads,
        **sites,
    )
