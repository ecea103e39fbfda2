"""Turns accesses to quantized fields into accesses to plain words and arithmetic, for every back end."""

from collections.abc import Callable
from functools import partial

from labkit.compiler.ir import ops
from labkit.compiler.ir.ops import Kernel
from labkit.compiler.ir.places import is_packed
from labkit.compiler.options import OPTIMIZATIONS, Options
from labkit.compiler.quant.bit_vectorize import bit_vectorize
from labkit.compiler.quant.lowering import lower_quantized
from labkit.compiler.quant.word_loops import is_in_array, loop_over_words
from labkit.compiler.quant.words import Words


def _packed_places(kernel: Kernel) -> list[object]:
    places = (getattr(op, "place", None) or getattr(op, "follows", None) for op in kernel.body.walk())
    return [place for place in places if is_packed(place)]


def stages(kernel: Kernel, options: Options) -> list[tuple[str, bool, Callable[[Kernel], Kernel]]]:
    """They run on tasks, before atomics are demoted."""
    places, words = _packed_places(kernel), Words()
    infer = options.uses("thread_safety")
    is_hinted = any(isinstance(op, ops.Parallel) and op.bit_vectorize for op in kernel.body.walk())
    return [
        (
            "bits vectorized",
            is_hinted and options.uses("bit_vectorize"),
            partial(bit_vectorize, words=words, infer=infer),
        ),
        ("loops over words", infer and any(map(is_in_array, places)), partial(loop_over_words, words=words)),
        (
            "quantized accesses lowered",
            bool(places),
            partial(lower_quantized, words=words, options=options),
        ),
    ]


def for_interpreter(kernel: Kernel) -> Kernel:
    plainly = Options(without=frozenset(OPTIMIZATIONS))
    return lower_quantized(kernel, Words(), plainly) if _packed_places(kernel) else kernel
