"""Turns accesses to quantized fields into accesses to plain words and arithmetic, for every back end."""

from collections.abc import Callable
from functools import partial

from labkit.compiler.ir import ops
from labkit.compiler.ir.ops import Kernel
from labkit.compiler.ir.places import is_packed
from labkit.compiler.options import Options
from labkit.compiler.quant.lowering import lower_quantized


def uses_words(kernel: Kernel) -> bool:
    return any(isinstance(op, ops.Access) and is_packed(op.place) for op in kernel.body.walk())


def stages(kernel: Kernel, options: Options) -> list[tuple[str, bool, Callable[[Kernel], Kernel]]]:
    """They run on tasks, before atomics are demoted."""
    lower = partial(lower_quantized, fuse=options.uses("store_fusion"), infer=options.uses("thread_safety"))
    return [("quantized accesses lowered", uses_words(kernel), lower)]


def for_interpreter(kernel: Kernel) -> Kernel:
    return lower_quantized(kernel, fuse=False, infer=False) if uses_words(kernel) else kernel
