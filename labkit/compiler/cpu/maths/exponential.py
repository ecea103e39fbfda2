"""`exp` and `tanh`, from `e^x = 2^k * e^r` with `|r| <= ln(2) / 2`."""

import math

from labkit.base.scalars import f32, f64
from labkit.compiler.cpu.maths.coefficients import EXP, LN2
from labkit.compiler.cpu.maths.value import (
    Value,
    clamp,
    exponent_bias,
    fraction_bits,
    nearest_integer,
    polynomial,
)

SATURATION = {f32: 110.0, f64: 760.0}
"""Beyond this magnitude of `x`, `e^x` rounds to zero or infinity."""

_TANH_SATURATION = 20.0


def exp(x: Value) -> Value:
    x = clamp(x, SATURATION[x.dtype])
    k, word = nearest_integer(x * math.log2(math.e), 2 * exponent_bias(x.dtype))
    head, tail = _expm1_of_remainder(x, k)
    return _scale(1 + (head + tail), word)


def exp_of_sum(x: Value, correction: Value) -> Value:
    """`e^(x + correction)` for `x` within `SATURATION`. A result that the type can hold is exact."""
    k, word = nearest_integer(x * math.log2(math.e), 2 * exponent_bias(x.dtype))
    head, tail = _expm1_of_remainder(x, k, correction)
    rounded = 1 + head
    lost = (1 - rounded) + head
    return _scale(rounded + (lost + tail), word)


def tanh(x: Value) -> Value:
    """`g / (g + 2)` with `g = e^(2|x|) - 1`, which neither cancels near 0 nor passes 1."""
    size = abs(x)
    doubled = 2 * (size > _TANH_SATURATION).select(_TANH_SATURATION, size)
    k, word = nearest_integer(doubled * math.log2(math.e), exponent_bias(x.dtype))
    head, tail = _expm1_of_remainder(doubled, k)
    scale = power_of_two(word)
    growth = ((scale - 1) + scale * head) + scale * tail
    return (growth / (growth + 2)).with_sign_of(x)


def power_of_two(word: Value) -> Value:
    """The float whose exponent field is the low bits of `word`."""
    return (word << fraction_bits(f32 if word.dtype.bits == 32 else f64)).as_float()


def _expm1_of_remainder(x: Value, k: Value, correction: Value | None = None) -> tuple[Value, Value]:
    """`e^(x + correction - k ln 2) - 1`, as an exact head and a smaller tail."""
    ln2_head, ln2_tail = LN2[x.dtype]
    head = x - k * ln2_head
    rest = k * -ln2_tail if correction is None else correction - k * ln2_tail
    r = head + rest
    return head, r * r * polynomial(r, EXP[x.dtype]) + rest


def _scale(x: Value, word: Value) -> Value:
    """`x * 2^k`, where `word` holds k plus twice the bias. Two factors reach subnormals and infinity."""
    half = word >> 1
    return x * power_of_two(half) * power_of_two(word - half)
