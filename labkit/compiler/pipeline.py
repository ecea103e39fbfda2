"""The passes of each back end, in order. The listings and the names that `--without` takes come from here."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

from labkit.compiler.cpu.carried_cells import carry_cells
from labkit.compiler.cpu.inner_lanes import choose_lanes
from labkit.compiler.cpu.iteration_order import keep_iteration_order
from labkit.compiler.cpu.maths import expand_maths
from labkit.compiler.cpu.privatize import privatize
from labkit.compiler.cpu.reassociation import chain_long_sums
from labkit.compiler.cpu.refill import refill_lanes
from labkit.compiler.cpu.scalar_loops import tighten_loops
from labkit.compiler.cpu.vector_ops import VECTOR_FORM
from labkit.compiler.cpu.vectorize.parallel_loops import vectorize_loops
from labkit.compiler.cuda.wide_sums import widen_long_sums
from labkit.compiler.ir import forms, ops
from labkit.compiler.ir.ops import Kernel
from labkit.compiler.ir.places import is_packed
from labkit.compiler.options import Options
from labkit.compiler.passes import manager
from labkit.compiler.passes.block_local import cache_blocks, may_cache
from labkit.compiler.passes.bounded_loops import bound_loops
from labkit.compiler.passes.define.activate_on_write import activate_on_write, sparse_places
from labkit.compiler.passes.define.barriers import order_memory_at_barriers
from labkit.compiler.passes.define.bounds_checks import insert_bounds_checks
from labkit.compiler.passes.define.local_arrays import place_local_arrays
from labkit.compiler.passes.define.random import lower_random
from labkit.compiler.passes.fuse_loops import fuse_loops
from labkit.compiler.passes.half_powers import take_roots
from labkit.compiler.passes.lower_access import lower_access
from labkit.compiler.passes.memory_order import remark_on_memory_order
from labkit.compiler.passes.patches import has_meshes, visit_patches
from labkit.compiler.passes.quant.bit_vectorize import bit_vectorize
from labkit.compiler.passes.quant.lowering import lower_quantized
from labkit.compiler.passes.quant.word_loops import is_in_array, loop_over_words
from labkit.compiler.passes.quant.words import Words
from labkit.compiler.passes.reciprocals import share_reciprocals
from labkit.compiler.passes.reductions.demote_atomics import demote_atomics
from labkit.compiler.passes.reductions.hot_cells import sum_hot_cells
from labkit.compiler.passes.simplify import simplify
from labkit.compiler.passes.simt import form_blocks, has_blocks
from labkit.compiler.passes.sparse.corners import activate_by_corners
from labkit.compiler.passes.split_tasks import split_tasks
from labkit.compiler.passes.tiling import tile_loops
from labkit.compiler.schedule.cpu_target import Target
from labkit.compiler.schedule.gpu_target import GpuTarget
from labkit.compiler.schedule.plans import override_plans


@dataclass(frozen=True)
class Context(manager.Context):
    """What a back end's pass may know beside its input. Code for a GPU may be meant to run `on_host`."""

    target: Target | GpuTarget
    words: Words = field(default_factory=Words)
    on_host: bool = False

    @property
    def gpu(self) -> GpuTarget | None:
        return self.target if isinstance(self.target, GpuTarget) else None

    @property
    def cpu(self) -> Target:
        assert isinstance(self.target, Target)
        return self.target if self.uses("serial_short_loops") else replace(self.target, wake_work=0)

    @cached_property
    def packed_places(self) -> list[object]:
        return _packed_places(self.source)


Pass = manager.Pass[Context]


def define(kernel: Kernel, options: Options) -> Kernel:
    """Give a kernel its full meaning, without optimizing it."""
    kernel = order_memory_at_barriers(kernel) if has_blocks(kernel) else kernel
    # A launch passes a key if the kernel as written draws, so no draw may be dropped before this.
    kernel = place_local_arrays(lower_random(override_plans(kernel, options.plan)))
    return activate_on_write(insert_bounds_checks(kernel, debug=options.debug))


def _packed_places(kernel: Kernel) -> list[object]:
    places = (getattr(op, "place", None) or getattr(op, "follows", None) for op in kernel.body.walk())
    return [place for place in places if is_packed(place)]


def _asks_for_bit_vectors(context: Context) -> bool:
    return any(isinstance(op, ops.Parallel) and op.bit_vectorize for op in context.source.body.walk())


def _has_several_loops(context: Context) -> bool:
    return sum(isinstance(op, ops.Parallel) for op in context.source.body.ops) > 1


def _asks_for_tiles(context: Context) -> bool:
    plans = [op.plan for op in context.source.body.ops if isinstance(op, ops.Parallel)]
    return any(plan.tile for plan in (context.options.plan, *plans))


def _lower_access(kernel: Kernel, context: Context) -> Kernel:
    share, simplifies = context.uses("lower_access"), context.uses("simplify_after")
    return lower_access(kernel, share=share, simplify=simplifies, on_cpu=not context.gpu)


_TO_TASKS = (
    Pass("front_end", "front end", lambda k, c: k),
    Pass(
        "define",
        "random numbers, checks and activation",
        lambda k, c: define(k, c.options),
        form=forms.DEFINED,
    ),
    Pass("simplify_before", "simplified", lambda k, c: simplify(k), optional=True),
    Pass("fuse_loops", "loops fused", lambda k, c: fuse_loops(k), optional=True, applies=_has_several_loops),
    Pass("split_tasks", "tasks", lambda k, c: remark_on_memory_order(split_tasks(k)), form=forms.TASKS),
    Pass(
        "bound_loops",
        "loops bounded",
        lambda k, c: bound_loops(k),
        optional=True,
        applies=lambda c: c.uses("demote_atomics"),
    ),
)
_ON_WHOLE_ACCESSES = (
    Pass(
        "bit_vectorize",
        "bits vectorized",
        lambda k, c: bit_vectorize(k, words=c.words, infer=c.uses("thread_safety")),
        optional=True,
        applies=_asks_for_bit_vectors,
    ),
    Pass(
        "loop_over_words",
        "loops over words",
        lambda k, c: loop_over_words(k, c.words),
        optional=True,
        applies=lambda c: c.uses("thread_safety") and any(map(is_in_array, c.packed_places)),
    ),
    Pass(
        "lower_quantized",
        "quantized accesses lowered",
        lambda k, c: lower_quantized(k, c.words, c.options),
        applies=lambda c: c.packed_places,
        switches=("store_fusion", "thread_safety"),
    ),
    Pass("demote_atomics", "atomics demoted", lambda k, c: demote_atomics(k), optional=True),
    Pass(
        "form_blocks",
        "blocks of threads formed",
        lambda k, c: form_blocks(k, c.options.threads, c.gpu, split=c.on_host or not c.gpu),
        applies=lambda c: has_blocks(c.source),
    ),
    Pass(
        "cache_blocks",
        "blocks cached",
        lambda k, c: cache_blocks(k, c.options, on_gpu=bool(c.gpu)),
        applies=lambda c: may_cache(c.source, c.options),
    ),
    Pass(
        "visit_patches",
        "patches visited",
        lambda k, c: visit_patches(k, c.options, c.gpu),
        optional=True,
        applies=lambda c: has_meshes(c.source),
    ),
)
_TILE = Pass("tile_loops", "loops tiled", lambda k, c: tile_loops(k), applies=_asks_for_tiles)
_LOWERING = (
    Pass(
        "sum_hot_cells",
        "hot cells sampled",
        lambda k, c: sum_hot_cells(k, on_gpu=bool(c.gpu), demoted=c.uses("demote_atomics")),
    ),
    Pass(
        "merge_activations",
        "activations merged",
        lambda k, c: activate_by_corners(k),
        optional=True,
        applies=lambda c: c.uses("lower_access"),
    ),
    Pass("lower_access", "accesses lowered", _lower_access, switches=("lower_access",), form=forms.LOWERED),
    Pass("simplify_after", "simplified again", lambda k, c: simplify(k), optional=True),
    Pass(
        "take_roots",
        "half powers taken as roots",
        lambda k, c: take_roots(k),
        optional=True,
        applies=lambda c: c.options.fast_math,
    ),
    Pass(
        "share_reciprocals",
        "reciprocals shared",
        lambda k, c: share_reciprocals(k, flushes=not c.gpu and c.cpu.can_flush),
        optional=True,
        applies=lambda c: c.options.fast_math,
    ),
)

SCALAR_CPU_PASSES = (
    *_TO_TASKS,
    Pass("keep_order", "order kept", lambda k, c: keep_iteration_order(k)),
    *_ON_WHOLE_ACCESSES,
    Pass(
        "privatize",
        "threads and private copies",
        lambda k, c: privatize(k, c.options, c.cpu),
        switches=("serial_short_loops",),
    ),
    _TILE,
    Pass(
        "choose_lanes",
        "lanes chosen",
        lambda k, c: choose_lanes(k, fast_math=c.options.fast_math, serial_plan=c.options.plan),
        optional=True,
        applies=lambda c: c.uses("vectorize"),
    ),
    Pass("carry_cells", "cells carried", lambda k, c: carry_cells(k), optional=True),
    *_LOWERING,
    Pass(
        "chain_sums",
        "sums chained",
        lambda k, c: chain_long_sums(k),
        optional=True,
        applies=lambda c: c.options.fast_math,
    ),
    Pass("expand_maths", "maths expanded", lambda k, c: expand_maths(k)),
    Pass(
        "refill_lanes",
        "lanes refilled",
        lambda k, c: refill_lanes(k, c.options, c.cpu),
        optional=True,
        applies=lambda c: c.uses("vectorize"),
    ),
)
VECTORIZE = Pass(
    "vectorize",
    "vectorized",
    lambda k, c: vectorize_loops(k, c.options, c.cpu),
    switches=("vectorize", "vector_loads", "align_strips"),
    form=VECTOR_FORM,
)
VECTOR_PASSES = (
    VECTORIZE,
    Pass("tighten_loops", "scalar loops tightened", lambda k, c: tighten_loops(k), optional=True),
)
CPU_PASSES = (*SCALAR_CPU_PASSES, *VECTOR_PASSES)
CUDA_PASSES = (
    *_TO_TASKS,
    *_ON_WHOLE_ACCESSES,
    Pass(
        "widen_sums",
        "long sums widened",
        lambda k, c: widen_long_sums(k),
        applies=lambda c: c.uses("demote_atomics"),
    ),
    _TILE,
    *_LOWERING,
)

OPTIMIZATIONS = tuple(
    dict.fromkeys(
        name
        for each in (VECTORIZE, *CPU_PASSES, *CUDA_PASSES)
        for name in (each.name,) * each.optional + each.switches
    )
)
"""What `Options.without` may hold."""


def stages(kernel: Kernel, options: Options, target: Target | GpuTarget) -> Iterator[tuple[str, Kernel]]:
    """`run_passes`, with all those of the target's back end."""
    passes = CUDA_PASSES if isinstance(target, GpuTarget) else CPU_PASSES
    return manager.run_passes(passes, Context(kernel, options, target))


def for_interpreter(kernel: Kernel, options: Options) -> Kernel:
    """The interpreter knows plain dense fields only, so it gets the others lowered, with no optimization."""
    kernel = define(kernel, options)
    if _packed_places(kernel):
        kernel = lower_quantized(kernel, Words(), Options(without=frozenset(OPTIMIZATIONS)))
    if has_blocks(kernel):
        kernel = form_blocks(split_tasks(kernel), workers=1)
    elif sparse_places(kernel):
        kernel = split_tasks(kernel)
    return lower_access(kernel, simplify=False) if sparse_places(kernel) else kernel
