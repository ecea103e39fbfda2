"""Logarithms, from `x = 2^k * m` and `ln(m) = 2 atanh(s)` with `s = (m - 1) / (m + 1)`."""

import math

from labkit.base.scalars import f64
from labkit.compiler.cpu.maths.coefficients import LN2, LOG, LOG2, LOG_BEYOND_CUBE
from labkit.compiler.cpu.maths.value import Value, exponent_bias, fraction_bits, leading_bits, polynomial


def log(x: Value) -> Value:
    k, f = _decompose(x)
    ln2_head, ln2_tail = LN2[x.dtype]
    s = f / (f + 2)
    z = s * s
    # 2s = f - s f, which leaves the rounding of s in the smaller term.
    shortfall = s * (f - z * polynomial(z, LOG[x.dtype])) - k * ln2_tail
    return (x < 0).select(math.nan, k * ln2_head + (f - shortfall))


def wide_log2(x: Value) -> Value:
    """The binary logarithm of an f32 that is not negative, as an f64 with 37 good bits."""
    k, f = (part.cast(f64) for part in _decompose(x))
    s = f / (f + 2)
    return s * polynomial(s * s, LOG2) + k


def extended_log(x: Value) -> tuple[Value, Value]:
    """The logarithm of an f64 that is not negative, as a head of 26 bits and a tail: 63 good bits.

    Where the logarithm is not finite, the head says so and the tail is NaN.
    """
    k, f = _decompose(x)
    ln2_head, ln2_tail = LN2[f64]
    reciprocal = 1 / (f + 2)
    s_head = leading_bits(f * reciprocal, 17)  # Its cube is exact.
    f_head = leading_bits(f, 36)
    s_tail = ((f - 2 * s_head) - s_head * f_head - s_head * (f - f_head)) * reciprocal
    s = s_head + s_tail
    z = s * s

    # 2 atanh(s) = 2s + 2s^3 / 3 + ..., where only these two terms need more than one double.
    square = s_head * s_head
    cube = square * s_head
    third = leading_bits(cube * (1 / 3), 51)
    cube_tail = (cube - 3 * third) + s_tail * (s * s_head + square + z)
    small = s * z * z * polynomial(z, LOG_BEYOND_CUBE) + (2 * s_tail + (cube_tail * (2 / 3) + k * ln2_tail))

    whole = k * ln2_head
    head = leading_bits(whole + 2 * s_head + 2 * third + small, 26)
    return head, (whole - head) + 2 * s_head + 2 * third + small


def _decompose(x: Value) -> tuple[Value, Value]:
    """`k` and `f` such that `x = 2^k * (1 + f)` and `sqrt(1/2) <= 1 + f < sqrt(2)`.

    For zero, infinity and NaN, `k` is the logarithm and `f` is finite.
    """
    width, bias = fraction_bits(x.dtype), exponent_bias(x.dtype)
    subnormal = x < 2.0 ** (1 - bias)
    normal = subnormal.select(x * 2.0**width, x)
    lowest = x.like(math.sqrt(0.5)).bits()
    # This sum carries into the exponent where the significand reaches sqrt(2).
    word = normal.bits() + (x.like(1).bits() - lowest)
    m = ((word & (1 << width) - 1) + lowest).as_float()
    # The exponent field becomes the last places of 2^width, which is cheaper than a conversion.
    shifted = ((word >> width) | x.like(2.0**width).bits()).as_float()
    k = shifted - subnormal.select(2.0**width + bias + width, x.like(2.0**width + bias))
    return x.equals(0).select(-math.inf, (x < math.inf).select(k, x)), m - 1
