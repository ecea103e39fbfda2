"""`pow`, as an exponential of a logarithm that carries extra bits, with the special cases of C99."""

import math
from collections.abc import Callable

from labkit.base.scalars import f32, f64
from labkit.compiler.cpu.maths.coefficients import EXP2
from labkit.compiler.cpu.maths.exponential import SATURATION, exp_of_sum, power_of_two
from labkit.compiler.cpu.maths.logarithm import extended_log, wide_log2
from labkit.compiler.cpu.maths.value import (
    Value,
    clamp,
    exponent_bias,
    leading_bits,
    nearest_integer,
    polynomial,
)
from labkit.compiler.ir.ops import Const

# Constant exponents for which one operation gives the correctly rounded power.
_SHORTCUTS: dict[float, Callable[[Value], Value]] = {
    -1: lambda x: 1 / x,
    0.5: lambda x: x.equals(-math.inf).select(math.inf, abs(x.apply("sqrt"))),
    1: lambda x: x,
    2: lambda x: x * x,
}


def power(x: Value, y: Value) -> Value:
    if type(y.op) is Const and y.op.value in _SHORTCUTS:
        return _SHORTCUTS[y.op.value](x)
    base = abs(x)
    size = (_single_power if x.dtype is f32 else _double_power)(base, y)
    size = (y.equals(0) | base.equals(1)).select(1, size)  # Even where the other is infinite or NaN.
    odd = y.apply("floor").equals(y) & _has_fraction(y * 0.5)
    no_real_root = _has_fraction(y) & (x < 0) & (x > -math.inf)
    return no_real_root.select(math.nan, odd.select(size.with_sign_of(x), size))


def _has_fraction(x: Value) -> Value:
    return x.apply("floor").differs(x)


def _single_power(base: Value, y: Value) -> Value:
    exponent = clamp(y.cast(f64) * wide_log2(base), 2 * exponent_bias(f32))
    k, word = nearest_integer(exponent, exponent_bias(f64))
    r = exponent - k
    return ((1 + r * polynomial(r, EXP2)) * power_of_two(word)).cast(f32)


def _double_power(base: Value, y: Value) -> Value:
    head, tail = extended_log(base)
    y_head = leading_bits(y, 26)
    rough = y * head
    in_range = abs(rough) < SATURATION[f64]
    exponent = in_range.select(y_head * head, clamp(rough, SATURATION[f64]))
    return exp_of_sum(exponent, in_range.select((y - y_head) * head + y * tail, y.like(0)))
