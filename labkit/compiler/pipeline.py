"""The stages of compilation, in order."""

import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from labkit.compiler import quant
from labkit.compiler.cpu.iteration_order import keep_iteration_order
from labkit.compiler.cpu.lane_choice import choose_lanes
from labkit.compiler.cpu.long_sums import chain_long_sums
from labkit.compiler.cpu.maths import expand_maths
from labkit.compiler.cpu.privatize import privatize
from labkit.compiler.cpu.reciprocals import share_reciprocals
from labkit.compiler.cpu.schedule import schedule
from labkit.compiler.cpu.target import Target
from labkit.compiler.cuda.target import GpuTarget
from labkit.compiler.cuda.wide_sums import widen_long_sums
from labkit.compiler.ir.ops import Kernel
from labkit.compiler.ir.verifier import verify
from labkit.compiler.options import Options
from labkit.compiler.passes.activate_on_write import activate_on_write, sparse_places
from labkit.compiler.passes.block_local import cache_blocks, may_cache
from labkit.compiler.passes.bounded_loops import bound_loops
from labkit.compiler.passes.bounds_checks import insert_bounds_checks
from labkit.compiler.passes.demote_atomics import demote_atomics
from labkit.compiler.passes.hot_cells import sum_hot_cells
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
        ("loops bounded", options.uses("demote_atomics"), bound_loops),
        ("order kept", not on_gpu, keep_iteration_order),
        *quant.stages(kernel, options),
        ("atomics demoted", options.uses("demote_atomics"), demote_atomics),
        ("blocks cached", may_cache(kernel, options), partial(cache_blocks, options=options, on_gpu=on_gpu)),
        ("patches visited", has_meshes(kernel), partial(visit_patches, options=options, gpu=gpu)),
    ]


def _lowering(options: Options, *, on_gpu: bool) -> list[Stage]:
    share, simplifies = options.uses("lower_access"), options.uses("simplify_after")
    return [
        (
            "hot cells sampled",
            True,
            partial(sum_hot_cells, on_gpu=on_gpu, demoted=options.uses("demote_atomics")),
        ),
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
        ("lanes chosen", options.uses("vectorize"), partial(choose_lanes, fast_math=options.fast_math)),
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
