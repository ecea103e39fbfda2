"""`ti.types.quant`, which is also `ti.quant`: the makers of quantized types."""

import builtins
import math
import numbers
import typing
from typing import Any

import numpy as np

from labkit.base.quantized import EXPONENT_BITS, FRACTION_BITS, QuantFixed, QuantFloat, QuantInt, Rounding
from labkit.base.scalars import DataType, f32, f64, integer_type
from labkit.lang.core.diagnostics import hinted
from labkit.lang.values import dtypes
from labkit.runtime import config

__all__ = ["fixed", "float", "int"]


def int(bits: Any, signed: bool = True, compute: Any = None) -> QuantInt:
    """An integer of 1 to 64 bits, which wraps. By default it loads as the default integer type would."""
    bits = _count("bits", bits, 1, 64)
    wide_enough = max(config.current().default_ip.bits, 32 if bits <= 32 else 64)
    dtype = integer_type(wide_enough, signed=bool(signed)) if compute is None else dtypes.resolve(compute)
    if not dtype.is_integer or dtype.bits < max(bits, 8):
        raise TypeError(f"a quantized integer of {bits} bits cannot have the compute type {dtype}")
    return QuantInt(bits, bool(signed), dtype)


def fixed(
    bits: Any = None,
    signed: bool = True,
    max_value: Any = None,
    compute: Any = None,
    scale: Any = None,
    *,
    rounding: Rounding = "nearest",
    frac: Any = None,
    range: Any = None,
) -> QuantFixed:
    """An integer times `scale`, which saturates. Without a `scale`, the values stop short of `max_value`, 1.

    `frac` and `range` are the published names of `bits` and `max_value`.
    """
    if (bits is None) == (frac is None) or (max_value is not None and range is not None):
        raise TypeError(
            "`quant.fixed` takes one of `bits` and `frac`, and at most one of `max_value` and `range`"
        )
    bits, dtype = _count("bits", frac if bits is None else bits, 1, 64), _real_type(compute)
    limit, steps = range if max_value is None else max_value, 2 ** (bits - bool(signed))
    if scale is None:
        scale = _positive("max_value", 1 if limit is None else limit) / steps
    scale, least = dtype.wrap(_positive("scale", scale)), builtins.float(np.finfo(dtype.numpy).tiny)
    if not least <= scale <= 1 / least or math.isinf(dtype.wrap(scale * steps)):
        raise ValueError(f"{steps} steps of {scale} are beyond the range of the compute type {dtype}")
    return QuantFixed(bits, bool(signed), dtype, scale, _rounding(rounding))


def float(
    exp: Any, frac: Any, signed: bool = True, compute: Any = None, *, rounding: Rounding = "nearest"
) -> QuantFloat:
    """A float of `exp + frac` bits, which saturates. `frac` counts the sign bit."""
    exp, frac, dtype = (
        _count("exp", exp, 2, 11),
        _count("frac", frac, 1, 52 + bool(signed)),
        _real_type(compute),
    )
    if exp > EXPONENT_BITS[dtype] or frac - bool(signed) > FRACTION_BITS[dtype]:
        problem = f"the compute type {dtype} cannot hold a float with exp={exp} and frac={frac}"
        raise ValueError(hinted(problem, "pass `compute=ti.f64`"))
    return QuantFloat(exp + frac, bool(signed), dtype, exp, _rounding(rounding))


def _count(name: str, value: Any, least: builtins.int, most: builtins.int) -> builtins.int:
    if not isinstance(value, numbers.Integral) or not least <= builtins.int(value) <= most:
        raise ValueError(f"`{name}` must be an integer from {least} to {most}, not {value!r}")
    return builtins.int(value)


def _positive(name: str, value: Any) -> builtins.float:
    if not isinstance(value, numbers.Real) or not 0 < builtins.float(value) < math.inf:
        raise ValueError(f"`{name}` must be a positive, finite number, not {value!r}")
    return builtins.float(value)


def _real_type(compute: Any) -> DataType:
    if compute is None:
        return f64 if config.current().default_fp is f64 else f32
    if dtypes.resolve(compute) not in FRACTION_BITS:
        raise TypeError(f"the compute type of a quantized real is `ti.f32` or `ti.f64`, not {compute!r}")
    return dtypes.resolve(compute)


def _rounding(rounding: Rounding) -> Rounding:
    modes = typing.get_args(Rounding)
    if rounding not in modes:
        raise ValueError(f"`rounding` is one of {', '.join(map(repr, modes))}, not {rounding!r}")
    return rounding
