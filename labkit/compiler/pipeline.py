"""The stages of compilation, in order."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from labkit.compiler import quant
from labkit.compiler.cpu import machine_code
from labkit.compiler.cpu.lane_choice import choose_lanes
from labkit.compiler.cpu.llvm_module import print_module
from labkit.compiler.cpu.long_sums import chain_long_sums
from labkit.compiler.cpu.maths import expand_maths
from labkit.compiler.cpu.privatize import privatize
from labkit.compiler.cpu.reciprocals import share_reciprocals
from labkit.compiler.cpu.schedule import schedule
from labkit.compiler.cpu.target import Target
from labkit.compiler.cuda import c_module, nvrtc
from labkit.compiler.cuda.c_text import without_repeated_directives
from labkit.compiler.cuda.target import GpuTarget
from labkit.compiler.cuda.wide_sums import widen_long_sums
from labkit.compiler.ir.messages import Site
from labkit.compiler.ir.ops import Kernel, Note
from labkit.compiler.ir.printer import print_ir
from labkit.compiler.ir.verifier import verify
from labkit.compiler.options import Options
from labkit.compiler.passes.activate_on_write import activate_on_write, sparse_places
from labkit.compiler.passes.block_local import cache_blocks, may_cache
from labkit.compiler.passes.bounds_checks import insert_bounds_checks
from labkit.compiler.passes.demote_atomics import demote_atomics
from labkit.compiler.passes.local_arrays import place_local_arrays
from labkit.compiler.passes.lower_access import lower_access
from labkit.compiler.passes.order_notes import note_loop_order
from labkit.compiler.passes.patches import has_meshes, visit_patches
from labkit.compiler.passes.random import lower_random
from labkit.compiler.passes.simplify import simplify
from labkit.compiler.passes.split_tasks import split_tasks
from labkit.compiler.sparse.corners import activate_by_corners

Stage = tuple[str, bool, Callable[[Kernel], Kernel]]
"""A name, whether the stage runs, and the pass."""


def define(kernel: Kernel, options: Options) -> Kernel:
    """Give a kernel its full meaning, without optimizing it."""
    # A launch passes a key if the kernel as written draws, so no draw may be dropped before this.
    kernel = place_local_arrays(lower_random(kernel))
    return activate_on_write(insert_bounds_checks(kernel, debug=options.debug))


def for_interpreter(kernel: Kernel, options: Options) -> Kernel:
    """The interpreter knows dense fields only, so it gets sparse ones lowered, and otherwise unoptimized."""
    kernel = quant.for_interpreter(define(kernel, options))
    return lower_access(split_tasks(kernel), simplify=False) if sparse_places(kernel) else kernel


def _on_whole_accesses(kernel: Kernel, options: Options, gpu: GpuTarget | None) -> list[Stage]:
    on_gpu = gpu is not None
    return [
        ("front end", True, lambda kernel: kernel),
        ("random numbers, checks and activation", True, partial(define, options=options)),
        ("simplified", options.uses("simplify_before"), simplify),
        ("tasks", True, lambda kernel: note_loop_order(split_tasks(kernel))),
        *quant.stages(kernel, options),
        ("atomics demoted", options.uses("demote_atomics"), demote_atomics),
        ("blocks cached", may_cache(kernel, options), partial(cache_blocks, options=options, on_gpu=on_gpu)),
        ("patches visited", has_meshes(kernel), partial(visit_patches, options=options, gpu=gpu)),
    ]


def _lowering(options: Options, *, on_gpu: bool) -> list[Stage]:
    share, simplifies = options.uses("lower_access"), options.uses("simplify_after")
    return [
        ("activations merged", share, activate_by_corners),
        (
            "accesses lowered",
            True,
            partial(lower_access, share=share, simplify=simplifies, on_cpu=not on_gpu),
        ),
        ("simplified again", simplifies, simplify),
        ("reciprocals shared", options.fast_math, share_reciprocals),
    ]


def for_scheduling(kernel: Kernel, options: Options) -> Options:
    """Without a `block_dim` that `cache_blocks` has already given to the loops."""
    return replace(options, block_dim=None) if options.block_dim and may_cache(kernel, options) else options


def cpu_stages(kernel: Kernel, options: Options, target: Target) -> Iterator[tuple[str, Kernel]]:
    """The name of each stage that runs, and the kernel after it."""
    stages: list[Stage] = [
        *_on_whole_accesses(kernel, options, None),
        ("threads and private copies", True, partial(privatize, options=options)),
        ("lanes chosen", options.uses("vectorize"), choose_lanes),
        *_lowering(options, on_gpu=False),
        ("sums chained", options.fast_math, chain_long_sums),
        ("maths expanded", True, expand_maths),
        ("vectorized", True, partial(schedule, options=for_scheduling(kernel, options), target=target)),
    ]
    return _run(stages, kernel)


def cuda_stages(
    kernel: Kernel, options: Options, target: GpuTarget | None = None
) -> Iterator[tuple[str, Kernel]]:
    stages: list[Stage] = [
        *_on_whole_accesses(kernel, options, target or GpuTarget()),
        ("long sums widened", options.uses("demote_atomics"), widen_long_sums),
        *_lowering(options, on_gpu=True),
    ]
    return _run(stages, kernel)


def _run(stages: list[Stage], kernel: Kernel) -> Iterator[tuple[str, Kernel]]:
    for name, runs, stage in stages:
        if runs:
            kernel = stage(kernel)
            if os.environ.get("LABKIT_VERIFY_IR"):
                verify(kernel)
            yield name, kernel


def _describe(kernel: Kernel, options: Options, *context: object) -> str:
    """Equal descriptions give equal code. Spans are part of that, because errors quote them."""
    spans = [op.span for op in kernel.body.walk()]
    numbers = {span: number for number, span in enumerate(dict.fromkeys(spans))}
    positions = [list(numbers), [numbers[span] for span in spans], kernel.notes]
    # The printed IR leaves out the parts of a sparse tree that the kernel reaches only by freeing them.
    context = (*context, *(place.layout for place in sparse_places(kernel)))
    return "\n".join([print_ir(kernel), repr(positions), options.key(), *map(repr, context)])


def _added_buffers(before: Kernel, after: Kernel) -> list[int]:
    return [buffer.nbytes * (buffer.kind != "shared") for buffer in after.buffers[len(before.buffers) :]]


@dataclass(frozen=True)
class CpuCode:
    """A compiled kernel, as the cache keeps it. `scratch` has the sizes of the buffers that passes added."""

    object_code: bytes
    sites: list[Site]
    scratch: list[int]
    notes: tuple[Note, ...]


@dataclass(frozen=True)
class Recipe:
    """All that is needed to compile a kernel. It holds no field's memory."""

    kernel: Kernel
    options: Options
    target: Target

    def description(self) -> str:
        return _describe(self.kernel, self.options, self.target)

    def compile(self) -> CpuCode:
        *_, (_, kernel) = cpu_stages(self.kernel, self.options, self.target)
        text, sites = print_module(kernel, self.target)
        scratch = _added_buffers(self.kernel, kernel)
        return CpuCode(machine_code.object_code(text, self.target), sites, scratch, kernel.notes)

    def listings(self) -> dict[str, str]:
        """The code after each stage, by the stage's name."""
        stages = dict(cpu_stages(self.kernel, self.options, self.target))
        text, _ = print_module(stages["vectorized"], self.target)
        listings = {name: print_ir(kernel, lines=True) for name, kernel in stages.items()}
        return {**listings, "LLVM IR": text, "assembly": machine_code.assembly(text, self.target)}

    def cuda_c(self) -> str:
        """What the kernel would be on the default GPU."""
        return CudaRecipe(self.kernel, self.options, GpuTarget()).cuda_c()


@dataclass(frozen=True)
class CudaCode:
    """As `CpuCode`, for a GPU."""

    module: c_module.Module
    cubin: nvrtc.Cubin
    scratch: list[int]


@dataclass(frozen=True)
class CudaRecipe:
    """As `Recipe`, for a GPU. It needs NVRTC, but no GPU."""

    kernel: Kernel
    options: Options
    target: GpuTarget

    def description(self) -> str:
        return _describe(self.kernel, self.options, self.target, nvrtc.version(), nvrtc.header())

    def compile(self) -> CudaCode:
        *_, (_, kernel) = cuda_stages(self.kernel, self.options, self.target)
        module = c_module.print_module(kernel, self.options, self.target)
        cubin = nvrtc.compile_cubin(module.source, self.target.architecture)
        return CudaCode(module, cubin, _added_buffers(self.kernel, kernel))

    def listings(self) -> dict[str, str]:
        return {
            name: print_ir(kernel, lines=True)
            for name, kernel in cuda_stages(self.kernel, self.options, self.target)
        }

    def cuda_c(self) -> str:
        """The source, under what each task takes. Without NVRTC it says why that is not known."""
        *_, (_, kernel) = cuda_stages(self.kernel, self.options, self.target)
        module = c_module.print_module(kernel, self.options, self.target)
        try:
            resources = nvrtc.compile_cubin(module.source, self.target.architecture).resources
        except nvrtc.CudaUnavailableError as error:
            head = [f"// Registers, shared memory and spills are not known. {error}."]
        else:
            head = [f"// Compiled by NVRTC {nvrtc.version()} for sm_{self.target.architecture}."]
            head += [f"// {function.name}: {resources[function.name]}" for function in module.functions]
        return "\n".join([*head, without_repeated_directives(module.source)])
