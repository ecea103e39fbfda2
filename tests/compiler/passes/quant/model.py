"""What quantized types mean, in exact rational arithmetic. It shares no code with the compiler."""

import math
from fractions import Fraction

from labkit.base.quantized import QuantFixed

ROUNDINGS = ("nearest", "toward_zero", "upward")
TWO = Fraction(2)


def whole(value, rounding):
    if rounding == "nearest":
        return math.floor(abs(value) + Fraction(1, 2)) * (-1 if value < 0 else 1)
    return math.ceil(value) if rounding == "upward" else math.trunc(value)


def exponent_of(value):
    """The floor of the binary logarithm of the magnitude; very low for 0."""
    if not value:
        return -9999
    guess = abs(value.numerator).bit_length() - value.denominator.bit_length()
    return guess - (abs(value) < TWO**guess)


def loaded(kind, value):
    """The nearest value of the compute type."""
    step = TWO ** (exponent_of(value) - {32: 23, 64: 52}[kind.compute.bits])
    return round(value / step) * step if value else value


def code_range(kind):
    return range(-(2 ** (kind.bits - 1)), 2 ** (kind.bits - 1)) if kind.signed else range(2**kind.bits)


def exponent_range(kind):
    bias = 2 ** (kind.exp - 1) - 1
    return 1 - bias, min(bias + 1, {32: 127, 64: 1023}[kind.compute.bits])


def saturated(value, low, high):
    return Fraction(0 if math.isnan(value) else min(max(value, low), high))


def every_value(kind):
    """In rising order, before a load rounds them."""
    if isinstance(kind, QuantFixed):
        return [code * Fraction(kind.scale) for code in code_range(kind)]
    (least, most), count = exponent_range(kind), 2 ** (kind.frac - kind.signed)
    sizes = [n * TWO**least / count for n in range(count)]
    sizes += [
        n * step for e in range(least, most + 1) for step in [TWO**e / count] for n in range(count, 2 * count)
    ]
    return [-size for size in sizes[:0:-1]] * kind.signed + sizes


def stored_fixed(kind, value):
    """What a load gives after a store."""
    step, codes = Fraction(kind.scale), code_range(kind)
    value = saturated(value, codes[0] * step, codes[-1] * step)
    nearest = loaded(kind, whole(value / step, "nearest") * step)
    return nearest if nearest == value else loaded(kind, whole(value / step, kind.rounding) * step)


def stored_float(kind, value):
    (least, most), digits = exponent_range(kind), kind.frac - kind.signed
    largest = (2 - TWO**-digits) * TWO**most
    value = saturated(value, -largest * kind.signed, largest)
    step = TWO ** (max(exponent_of(value), least) - digits)
    return whole(value / step, kind.rounding) * step


def stored_together(kinds, values):
    """Floats that share the least exponent at which all of them fit."""
    (least, most), digits = exponent_range(kinds[0]), [kind.frac - kind.signed for kind in kinds]
    tops = [(2 - TWO ** (1 - d)) * TWO**most for d in digits]
    values = [saturated(v, -top * kind.signed, top) for kind, v, top in zip(kinds, values, tops, strict=True)]
    exponent = max(least, *map(exponent_of, values))
    while True:
        steps = [TWO ** (exponent + 1 - d) for d in digits]
        codes = [whole(v / step, kind.rounding) for kind, v, step in zip(kinds, values, steps, strict=True)]
        if all(abs(code) < 2**d for code, d in zip(codes, digits, strict=True)):
            return [code * step for code, step in zip(codes, steps, strict=True)]
        exponent += 1
