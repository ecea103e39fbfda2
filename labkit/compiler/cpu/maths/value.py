"""Operators on IR values, so that an expansion reads as its formula.

The back end may or may not fuse `a * b + c`, and never reorders. So wherever a formula needs a sum to
be exact, the products in it are exact too.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from labkit.base.scalars import DataType, Number, f32, f64, integer_type
from labkit.compiler.ir.builder import Builder
from labkit.compiler.ir.ops import Op


def _operator(kind: str, *, swapped: bool = False) -> Callable[["Value", "Value | Number"], "Value"]:
    def method(self: "Value", other: "Value | Number") -> "Value":
        return self.like(other).apply(kind, self) if swapped else self.apply(kind, other)

    return method


@dataclass(frozen=True, eq=False)
class Value:
    """An op with the builder that takes what is computed from it."""

    b: Builder
    op: Op

    __add__ = __radd__ = _operator("add")
    __mul__ = __rmul__ = _operator("mul")
    __sub__ = _operator("sub")
    __rsub__ = _operator("sub", swapped=True)
    __truediv__ = _operator("div")
    __rtruediv__ = _operator("div", swapped=True)
    __lt__ = _operator("lt")
    __gt__ = _operator("lt", swapped=True)
    __and__ = _operator("and")
    __or__ = _operator("or")
    __xor__ = _operator("xor")
    __lshift__ = _operator("shl")
    __rshift__ = _operator("shr")
    equals = _operator("eq")
    differs = _operator("ne")
    with_sign_of = _operator("copysign")

    def __neg__(self) -> "Value":
        return self.apply("neg")

    def __abs__(self) -> "Value":
        return self.apply("abs")

    @property
    def dtype(self) -> DataType:
        return self.op.dtype

    def like(self, other: "Value | Number") -> "Value":
        """A number as a constant of this type."""
        return other if isinstance(other, Value) else Value(self.b, self.b.const(other, self.dtype))

    def apply(self, kind: str, *others: "Value | Number") -> "Value":
        return Value(self.b, self.b.arith(kind, self.op, *[self.like(other).op for other in others]))

    def select(self, yes: "Value | Number", no: "Value") -> "Value":
        return self.apply("select", no.like(yes), no)

    def cast(self, dtype: DataType) -> "Value":
        return Value(self.b, self.b.cast(self.op, dtype))

    def bits(self) -> "Value":
        """Unsigned, because AVX2 has no arithmetic shift of 64 bits."""
        return Value(self.b, self.b.bitcast(self.op, integer_type(self.dtype.bits, signed=False)))

    def as_float(self) -> "Value":
        """The inverse of `bits`."""
        return Value(self.b, self.b.bitcast(self.op, f32 if self.dtype.bits == 32 else f64))


def fraction_bits(dtype: DataType) -> int:
    return int(np.finfo(dtype.numpy).nmant)


def exponent_bias(dtype: DataType) -> int:
    return int(np.finfo(dtype.numpy).maxexp) - 1


def nearest_integer(x: Value, offset: int = 0) -> tuple[Value, Value]:
    """`x` rounded, and a word whose low bits hold that plus `offset`. `x` is far below 2^fraction_bits.

    Adding a number whose last place is 1 does both, and is cheaper than a conversion.
    """
    shifter = 1.5 * 2 ** fraction_bits(x.dtype) + offset
    shifted = x + shifter
    return shifted - shifter, shifted.bits()


def leading_bits(x: Value, count: int) -> Value:
    """`x` cut to `count` significant bits, so that short products of it are exact."""
    return (x.bits() & -(1 << fraction_bits(x.dtype) + 1 - count)).as_float()


def clamp(x: Value, limit: float) -> Value:
    """`x` brought into [-limit, limit]. Unlike `min` and `max`, this keeps a NaN."""
    x = (x > limit).select(limit, x)
    return (x < -limit).select(-limit, x)


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """The constant term comes first. A long one runs as two chains, which halves its latency."""
    first, *rest = coefficients
    if len(rest) > 6:
        square = x * x
        return (_horner(square, rest[1::2]) * x + _horner(square, rest[::2])) * x + first
    return _horner(x, coefficients)


def _horner(x: Value, coefficients: Sequence[float]) -> Value:
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total
