"""The arithmetic between a quantized number's bits, its code, and its value in the compute type.

All of it is branch-free, and on narrow types it avoids the saturating conversion to an integer, so
that it costs a few vector instructions for each number.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from labkit.base.quantized import (
    EXPONENT_BITS,
    FRACTION_BITS,
    QuantFixed,
    QuantFloat,
    QuantType,
    Rounding,
    exponent_bias,
)
from labkit.base.scalars import DataType, f32, f64, i32, integer_type
from labkit.compiler.ir.builder import Builder
from labkit.compiler.ir.ops import Op
from labkit.compiler.passes.quant.bit_fields import code_type
from labkit.compiler.passes.quant.float_ranges import finite_range

_EXACT_BY_RECIPROCAL = 24  # Up to this many bits, an f32 over an f32 is further from a half than f64 errs.


def decode(b: Builder, kind: QuantType, code: Op) -> Op:
    """The value of a code. That of a float is unsigned."""
    if isinstance(kind, QuantFixed):
        return _scaled(b, kind, code)
    return _decode_float(b, kind, code) if isinstance(kind, QuantFloat) else b.cast(code, kind.compute)


def encode(b: Builder, kind: QuantType, value: Op) -> Op:
    """An integer whose low bits are the code."""
    if isinstance(kind, QuantFixed):
        return _steps(b, kind, value, kind.signed, kind.rounding)
    return _encode_float(b, kind, value) if isinstance(kind, QuantFloat) else value


def combine(b: Builder, kind: QuantType, atomic: str, code: Op, value: Op) -> Op:
    """The code after an atomic. Loading may round a wide code, so one that does not change is kept.

    An integer that is added to a fixed-point number counts steps.
    """
    if isinstance(kind, QuantFixed) and atomic == "add":
        steps = _steps_in(b, kind, value) if value.dtype.is_float else b.arith("abs", value)
        return _add_steps(b, kind, code, b.arith("lt", value, 0), steps)
    old = decode(b, kind, code)
    if isinstance(kind, QuantFixed) and atomic in ("min", "max"):
        wins = b.arith("lt", value, old) if atomic == "min" else b.arith("lt", old, value)
        return b.select(wins, encode(b, kind, value), code)
    return encode(b, kind, b.arith(atomic, old, value))


def _bits_of(b: Builder, value: Op) -> Op:
    return b.bitcast(value, integer_type(value.dtype.bits, signed=True))


def _clamped(b: Builder, value: Op, low: float, high: float) -> Op:
    """Clamp a float to a range. NaN becomes 0."""
    known = finite_range(value)
    if known is None and low:
        value = b.select(b.arith("eq", value, value), value, 0)
    if known is None or known[0] < low:
        value = b.arith("max", value, low)
    return b.arith("min", value, high) if known is None or known[1] > high else value


def _is_short(dtype: DataType, magnitude_bits: int) -> bool:
    """Whether floats of this size have two bits after the point."""
    return magnitude_bits <= FRACTION_BITS[dtype] - 2


def _whole(b: Builder, value: Op, rounding: Rounding, magnitude_bits: int) -> Op:
    """Round a float of at most `2**magnitude_bits` to an integer of the same width."""
    dtype = value.dtype
    if rounding != "nearest":
        value = b.arith("ceil" if rounding == "upward" else "trunc", value)
    elif _is_short(dtype, magnitude_bits):
        # The sum below takes halves to even. With its last bit set, no value is a half.
        value = b.bitcast(b.arith("or", _bits_of(b, value), 1), dtype)
    else:
        value = b.arith("round", value)
    if not _is_short(dtype, magnitude_bits):
        return b.cast(value, integer_type(dtype.bits, signed=True))
    ones_last = b.const(1.5 * 2 ** FRACTION_BITS[dtype], dtype)  # Near it, the last bit counts ones.
    return b.sub(_bits_of(b, b.add(value, ones_last)), _bits_of(b, ones_last))


# Fixed point


def _is_binary(kind: QuantFixed) -> bool:
    return math.frexp(kind.scale)[0] == 0.5


def _scaled(b: Builder, kind: QuantFixed, code: Op) -> Op:
    rounds_once = _is_binary(kind) or kind.bits <= FRACTION_BITS[kind.compute] + 1
    return b.cast(b.mul(b.cast(code, kind.compute if rounds_once else f64), kind.scale), kind.compute)


def _quotient(b: Builder, kind: QuantFixed, value: Op) -> Op:
    if _is_binary(kind):
        return b.mul(value, 1 / kind.scale)
    if kind.compute is f32 and kind.bits <= _EXACT_BY_RECIPROCAL:
        return b.mul(b.cast(value, f64), float(np.nextafter(1 / kind.scale, math.inf)))
    return b.arith("div", b.cast(value, f64), kind.scale)


def _steps(b: Builder, kind: QuantFixed, value: Op, signed: bool, rounding: Rounding) -> Op:
    """How many steps a value is, saturated to the type's number of bits."""
    low, high = QuantType(kind.bits, signed, kind.compute).codes
    dtype, quotient = code_type(kind.bits, signed=signed), _quotient(b, kind, value)
    if dtype is not i32:
        quotient = b.cast(quotient, f64)
    if _is_short(quotient.dtype, kind.bits - signed):
        code = b.cast(_whole(b, _clamped(b, quotient, low, high), "nearest", kind.bits - signed), dtype)
    else:
        code = b.arith("min", b.arith("max", b.cast(b.arith("round", quotient), dtype), low), high)
    if rounding == "nearest":
        return code
    # Comparing with what a load would give leaves a loaded value as it is, whatever the step's own error.
    stored = _scaled(b, kind, code)
    is_below, is_above = b.arith("lt", stored, value), b.arith("lt", value, stored)
    rises = b.all([is_below, b.arith("lt", code, high if rounding == "upward" else 0)])
    code = b.select(rises, b.add(code, 1), code)
    if rounding == "upward":
        return code
    return b.select(b.all([is_above, b.arith("lt", 0, code)]), b.sub(code, 1), code)


def signed_steps(b: Builder, kind: QuantFixed, term: Op) -> Op:
    """As `_steps_in`, with the sign, which takes one more bit than the type has."""
    is_wide = term.dtype is f32 and not _is_short(f32, kind.bits)
    if is_wide and _is_binary(kind) and kind.rounding == "nearest":
        # The quotient and its limits are exact in f32, of which a vector holds twice as many.
        quotient = _clamped(b, _quotient(b, kind, term), -(2.0**kind.bits), 2.0**kind.bits)
        return _whole(b, b.cast(quotient, f64), "nearest", kind.bits)
    return _steps(b, replace(kind, bits=kind.bits + 1), term, True, kind.rounding)


def _steps_in(b: Builder, kind: QuantFixed, term: Op) -> Op:
    """The size in steps of a term that is added, rounded as the type says, and at most the whole range."""
    size = b.arith("abs", term)
    steps = _steps(b, kind, size, False, kind.rounding)
    if kind.rounding != "upward":
        return steps
    return b.select(b.arith("lt", term, 0), _steps(b, kind, size, False, "toward_zero"), steps)


def _add_steps(b: Builder, kind: QuantFixed, code: Op, is_negative: Op, steps: Op) -> Op:
    """A sum of integers, so the order of the terms does not matter until it saturates."""
    (low, high), dtype = kind.codes, integer_type(max(code.dtype.bits, steps.dtype.bits), signed=False)
    code, steps = b.cast(code, dtype), b.cast(steps, dtype)
    down, up = (b.arith("min", steps, room) for room in (b.sub(code, low), b.sub(high, code)))
    return b.select(is_negative, b.sub(code, down), b.add(code, up))


# Floats


def _rebias(kind: QuantFloat) -> int:
    """What turns the type's exponent field into that of the compute type."""
    return exponent_bias(EXPONENT_BITS[kind.compute]) - kind.bias


def _saturated(b: Builder, kind: QuantFloat, value: Op, *, shared: bool) -> Op:
    largest = kind.largest(shared=shared)
    return _clamped(b, value, -largest * kind.signed, largest)


def _carry(b: Builder, kind: QuantFloat, value: Op, dropped: int) -> Op:
    """What to add to the bits of a value's magnitude, so that dropping the low ones rounds it."""
    dtype = integer_type(value.dtype.bits, signed=True)
    if kind.rounding == "upward":
        return b.select(b.arith("lt", 0, value), b.const((1 << dropped) - 1, dtype), 0)
    return b.const((1 << dropped) // 2 * (kind.rounding == "nearest"), dtype)


def _decode_float(b: Builder, kind: QuantFloat, code: Op) -> Op:
    compute, point = kind.compute, FRACTION_BITS[kind.compute]
    code, size = b.cast(code, integer_type(compute.bits, signed=False)), kind.bits - kind.signed
    magnitude = b.arith("shl", b.arith("and", code, (1 << size) - 1), point - kind.digits)
    value = b.bitcast(b.add(magnitude, _rebias(kind) << point), compute)
    if _rebias(kind):
        least = 2.0 ** (1 - kind.bias)
        value = b.select(b.arith("lt", value, least), b.sub(b.add(value, value), least), value)
    if not kind.signed:
        return value
    sign = b.arith("shl", b.arith("shr", code, size), compute.bits - 1)
    return b.bitcast(b.arith("or", b.bitcast(value, code.dtype), sign), compute)


def _encode_float(b: Builder, kind: QuantFloat, value: Op) -> Op:
    point, value = FRACTION_BITS[kind.compute], _saturated(b, kind, value, shared=False)
    size, dropped = b.arith("abs", value), point - kind.digits
    unsigned = integer_type(kind.compute.bits, signed=False)
    rounded = b.add(b.sub(_bits_of(b, size), _rebias(kind) << point), _carry(b, kind, value, dropped))
    code = b.arith("shr", b.cast(rounded, unsigned), dropped)
    if _rebias(kind):
        steps = _whole(b, b.mul(value, 2.0 ** (kind.bias - 1 + kind.digits)), kind.rounding, kind.digits)
        is_subnormal = b.arith("lt", size, 2.0 ** (1 - kind.bias))
        code = b.select(is_subnormal, b.cast(b.arith("abs", steps), unsigned), code)
    if not kind.signed:
        return code
    sign = b.arith("shr", b.bitcast(value, unsigned), kind.compute.bits - 1)
    return b.arith("or", code, b.arith("shl", sign, kind.bits - 1))


# Floats that share an exponent. Each is an integer, whose top digit is worth `2**(exponent - bias)`.


def decode_shared(b: Builder, kind: QuantFloat, exponent: Op, code: Op) -> Op:
    compute = kind.compute
    field = b.add(b.cast(exponent, integer_type(compute.bits, signed=True)), _rebias(kind))
    power = b.bitcast(b.arith("shl", field, FRACTION_BITS[compute]), compute)
    return b.mul(b.cast(code, compute), b.mul(power, 2.0 ** (1 - kind.digits)))


def encode_shared(b: Builder, kinds: Sequence[QuantFloat], values: Sequence[Op]) -> tuple[Op, list[Op]]:
    """The least exponent at which every rounded value fits, and their codes. That of zeros is 0."""
    first, point = kinds[0], FRACTION_BITS[kinds[0].compute]
    pairs = [
        (kind, _saturated(b, kind, value, shared=True)) for kind, value in zip(kinds, values, strict=True)
    ]

    def largest(sizes: Sequence[Op]) -> Op:
        return reduce(lambda x, y: b.arith("max", x, y), sizes)

    by_carry: dict[Op, list[Op]] = {}
    for kind, value in pairs:
        carry = _carry(b, kind, value, point + 1 - kind.digits)
        by_carry.setdefault(carry, []).append(_bits_of(b, b.arith("abs", value)))
    top = largest([b.add(largest(sizes), carry) for carry, sizes in by_carry.items()])
    field = b.arith("max", b.arith("shr", top, point), 1 + _rebias(first))
    # Two over the power, which unlike one over it is a normal number for every exponent.
    inverse = b.arith("shl", b.sub((1 << EXPONENT_BITS[first.compute]) - 1, field), point)
    codes = []
    for kind, value in pairs:
        steps = b.mul(b.mul(value, b.bitcast(inverse, kind.compute)), 2.0 ** (kind.digits - 2))
        code = _whole(b, steps, kind.rounding, kind.digits)
        if kind.rounding == "upward":  # The product may have underflowed.
            code = b.select(b.arith("lt", 0, value), b.arith("max", code, 1), code)
        codes.append(code)
    are_zeros = b.arith("eq", largest([largest(sizes) for sizes in by_carry.values()]), 0)
    return b.select(are_zeros, 0, b.sub(field, _rebias(first))), codes
