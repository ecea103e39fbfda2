"""The scalar types and their promotion."""

import math
import struct
from dataclasses import dataclass
from typing import Any

import numpy as np

Number = int | float


@dataclass(frozen=True, eq=False, slots=True)
class DataType:
    """A scalar type. Each exists once, so types compare by identity."""

    name: str
    bits: int
    is_float: bool = False
    is_signed: bool = False
    min: int = 0
    max: int = 0

    def to_string(self) -> str:
        return self.name

    @property
    def is_integer(self) -> bool:
        """Whether this is an integer type, `u1` included."""
        return self.bits > 0 and not self.is_float

    @property
    def nbytes(self) -> int:
        """The size in memory. A `u1` takes a byte."""
        return (self.bits + 7) // 8

    @property
    def numpy(self) -> np.dtype[Any]:
        return np.dtype(bool if self.bits == 1 else f"{self.name[0]}{self.nbytes}")

    def wrap(self, value: Number) -> Number:
        """Round a real to this float type, or wrap an integer into this integer type."""
        if not self.is_float:
            return (int(value) - self.min) % (1 << self.bits) + self.min
        if self.bits == 64:
            return float(value)
        code = "<f" if self.bits == 32 else "<e"
        try:
            real = _rounded_to_odd(value) if type(value) is int else value
            return float(struct.unpack(code, struct.pack(code, real))[0])
        except OverflowError:
            return math.inf if value > 0 else -math.inf

    def __call__(self, value: Any) -> Any:
        """`ti.f32(x)` converts, in a kernel or outside."""
        if hasattr(value, "cast"):
            return value.cast(self)
        if self.bits == 1:
            return bool(value)
        return float(value) if self.is_float else int(value)

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> str:
        return self.name


def _rounded_to_odd(value: int) -> float:
    """An f64 that rounds to the same narrower float as `value`. The nearest f64 might be a tie instead."""
    lost = max(value.bit_length() - 53, 0)
    return float((value >> lost | bool(value % (1 << lost))) << lost)


def _integer(name: str) -> DataType:
    bits, signed = int(name[1:]), name[0] == "i"
    low = -(1 << bits - 1) if signed else 0
    return DataType(name, bits, is_signed=signed, min=low, max=low + (1 << bits) - 1)


i8, i16, i32, i64 = map(_integer, ("i8", "i16", "i32", "i64"))
u1, u8, u16, u32, u64 = map(_integer, ("u1", "u8", "u16", "u32", "u64"))
f16, f32, f64 = (DataType(f"f{bits}", bits, is_float=True, is_signed=True) for bits in (16, 32, 64))
void = DataType("void", 0)

SCALAR_TYPES = {t.name: t for t in (u1, i8, i16, i32, i64, u8, u16, u32, u64, f16, f32, f64)}
FROM_NUMPY = {t.numpy: t for t in SCALAR_TYPES.values()}


def integer_type(bits: int, *, signed: bool) -> DataType:
    return SCALAR_TYPES[f"{'i' if signed else 'u'}{bits}"]


def promote(a: DataType, b: DataType) -> DataType:
    """Any float beats any integer; otherwise the wider type wins, and at equal width the unsigned."""
    return max(a, b, key=lambda t: (t.is_float, t.bits, not t.is_signed))
