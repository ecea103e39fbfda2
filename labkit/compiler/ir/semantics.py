"""What each kind of `Arith` means, on Python numbers. Constant folding and the interpreter both use it."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from labkit.base.scalars import DataType, Number, i32, i64, u1, u32
from labkit.layouts.placement import deposit_bits, extract_bits

COMPARISONS = frozenset({"lt", "le", "eq", "ne", "within"})
COMMUTATIVE = frozenset({"add", "mul", "min", "max", "and", "or", "xor", "eq", "ne"})
ATOMIC_KINDS = frozenset({"add", "mul", "min", "max", "and", "or", "xor"})


def _truncated_quotient(a: int, b: int) -> int:
    return 0 if b == 0 else abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def _round_half_away(x: Any) -> Any:
    whole = np.trunc(x)
    return whole + np.copysign(abs(x - whole) >= 0.5, x)


def _quiet(function: Callable[..., Any]) -> Callable[..., float]:
    """A NumPy function on doubles, which gives NaN and infinity where Python would raise."""

    @np.errstate(all="ignore")
    def call(*values: float) -> float:
        return float(function(*map(np.float64, values)))

    return call


def _exact(python: Callable[..., Number], numpy: Callable[..., Any]) -> Callable[..., Number]:
    """A correctly rounded function, of which Python's is quicker, and gives the same unless it raises."""
    quiet = _quiet(numpy)

    def call(*values: float) -> Number:
        try:
            return python(*map(float, values))
        except (ArithmeticError, ValueError):
            return quiet(*values)

    return call


_ANY_TYPE: dict[str, Callable[..., Number]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
    "abs": abs,
    # As IEEE 754's minNum: a NaN loses to a number.
    "min": lambda a, b: b if a != a or b < a else a,
    "max": lambda a, b: b if a != a or b > a else a,
    "lt": operator.lt,
    "le": operator.le,
    "eq": operator.eq,
    "ne": operator.ne,
    "select": lambda condition, a, b: a if condition else b,
    # The identity, but nothing is known of its result and no two are merged.
    "opaque": lambda a: a,
}

_INTEGER: dict[str, Callable[..., Number]] = {
    "floordiv": lambda a, b: a // b if b else 0,
    "mod": lambda a, b: a % b if b else 0,
    "truncdiv": _truncated_quotient,
    "truncmod": lambda a, b: a - b * _truncated_quotient(a, b) if b else 0,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "not": operator.invert,
    # The other operands of these three are constants.
    "within": lambda a, low, high: low <= a <= high,
    "deposit": deposit_bits,
    "extract": extract_bits,
}

# These take the width in bits first. A shift count is taken modulo the width; `shr` extends a sign.
_BITS: dict[str, Callable[..., Number]] = {
    "shl": lambda bits, a, b: a << b % bits,
    "shr": lambda bits, a, b: a >> b % bits,
    "popcount": lambda bits, a: (a % (1 << bits)).bit_count(),
    "clz": lambda bits, a: bits - (a % (1 << bits)).bit_length(),
}

TRANSCENDENTAL: dict[str, Callable[..., float]] = {
    name: _quiet(getattr(np, name))
    for name in ("sin", "cos", "tan", "asin", "acos", "atan2", "tanh", "exp", "log")
}
TRANSCENDENTAL["pow"] = _quiet(np.float_power)  # `np.pow` takes a root for 0.5, and is then wrong at -inf.

FLOAT: dict[str, Callable[..., Number]] = {
    **TRANSCENDENTAL,
    **{name: _quiet(getattr(np, name)) for name in ("trunc", "copysign")},
    "floor": _exact(lambda x: math.copysign(math.floor(x), x), np.floor),
    "ceil": _exact(lambda x: math.copysign(math.ceil(x), x), np.ceil),
    "fmod": _quiet(np.fmod),  # The exact remainder, with the sign of the dividend.
    "div": _exact(operator.truediv, np.divide),
    "sqrt": _exact(math.sqrt, np.sqrt),
    "round": _quiet(_round_half_away),
}

# `widen` makes an index wider. `widen(i + 1)` may become `widen(i) + 1`, which differs only out of range.
CONVERSIONS = frozenset({"cast", "widen", "bitcast"})
INTEGER_ONLY = frozenset(_INTEGER | _BITS)
FLOAT_ONLY = frozenset(FLOAT)
_FUNCTIONS = _ANY_TYPE | _INTEGER | FLOAT
KINDS = frozenset(_FUNCTIONS | _BITS) | CONVERSIONS


def evaluate(kind: str, dtype: DataType, source: DataType, values: Sequence[Number]) -> Number:
    """The result, of type `dtype`, when the first operand has type `source`."""
    if kind in _FUNCTIONS:
        return dtype.wrap(_FUNCTIONS[kind](*values))
    if kind in _BITS:
        return dtype.wrap(_BITS[kind](dtype.bits, *values))
    if kind == "bitcast":
        result: Number = np.array(values[0], source.numpy).view(dtype.numpy).item()
        return result
    return convert(values[0], source, dtype)


def saturating_type(target: DataType) -> DataType:
    """The integer type to which a float is converted on its way to `target`."""
    return i32 if target.bits < 32 else i64 if target is u32 else target


def convert(value: Number, source: DataType, target: DataType) -> Number:
    """Convert as `cast` does. A float is truncated, saturates, and wraps from there; NaN gives 0."""
    if target is u1:
        return int(value != 0)
    if source.is_float and not target.is_float:
        via = saturating_type(target)
        value = 0 if math.isnan(value) else int(min(max(value, via.min), via.max))
    return target.wrap(value)


def identity(kind: str, dtype: DataType) -> Number:
    """The value that an atomic of this kind leaves every cell unchanged with."""
    if dtype.is_float:
        return {"add": -0.0, "mul": 1.0, "min": math.nan, "max": math.nan}[kind]
    return {"mul": 1, "min": dtype.max, "max": dtype.min, "and": dtype.wrap(-1)}.get(kind, 0)
