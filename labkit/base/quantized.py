"""Quantized types: how a number is stored in a few bits, and the type that it has once loaded."""

import math
from dataclasses import dataclass
from typing import Literal

from labkit.base.scalars import DataType, f32, f64

Rounding = Literal["nearest", "toward_zero", "upward"]
"""`nearest` takes halves away from zero, as `ti.round` does."""

FRACTION_BITS = {f32: 23, f64: 52}
EXPONENT_BITS = {f32: 8, f64: 11}


def exponent_bias(bits: int) -> int:
    return (1 << bits - 1) - 1


@dataclass(frozen=True, repr=False)
class QuantType:
    """`bits` counts the sign, and a float's exponent."""

    bits: int
    signed: bool
    compute: DataType

    @property
    def codes(self) -> tuple[int, int]:
        """The least and the greatest integer of this many bits."""
        low = -(1 << self.bits - 1) * self.signed
        return low, low + (1 << self.bits) - 1

    def _spelt(self, name: str, sizes: str, rounding: Rounding = "nearest") -> str:
        options = ", signed=False" * (not self.signed) + f", {rounding=}" * (rounding != "nearest")
        return f"quant.{name}({sizes}{options}, compute={self.compute})"


@dataclass(frozen=True, repr=False)
class QuantInt(QuantType):
    def __repr__(self) -> str:
        return self._spelt("int", f"bits={self.bits}")


@dataclass(frozen=True, repr=False)
class QuantFixed(QuantType):
    """An integer times `scale`, which is a value of the compute type."""

    scale: float
    rounding: Rounding

    def __repr__(self) -> str:
        return self._spelt("fixed", f"bits={self.bits}, scale={self.scale!r}", self.rounding)


@dataclass(frozen=True, repr=False)
class QuantFloat(QuantType):
    """As in IEEE 754, with subnormal numbers, except that the top exponent holds numbers too."""

    exp: int
    rounding: Rounding

    @property
    def frac(self) -> int:
        """The bits beside the exponent, the sign included."""
        return self.bits - self.exp

    @property
    def digits(self) -> int:
        return self.frac - self.signed

    @property
    def bias(self) -> int:
        return exponent_bias(self.exp)

    def largest(self, *, shared: bool = False) -> float:
        """Under a shared exponent, the leading 1 takes one of the digits."""
        exponent = min(self.bias + 1, exponent_bias(EXPONENT_BITS[self.compute]))
        return math.ldexp(2 - 2.0 ** (shared - self.digits), exponent)

    def __repr__(self) -> str:
        return self._spelt("float", f"exp={self.exp}, frac={self.frac}", self.rounding)
