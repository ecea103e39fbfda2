"""Converts the scalar types and numbers that users write to labkit's own."""

import math
from typing import Any

import numpy as np

from labkit.base.errors import TaichiTypeError
from labkit.base.quantized import QuantType
from labkit.base.scalars import FROM_NUMPY, SCALAR_TYPES, DataType, Number, f64, i64, integer_type, u1
from labkit.compiler.ir import semantics
from labkit.lang.core import differentiation
from labkit.runtime import config

NUMBERS = (int, float, np.integer, np.floating, np.bool_)
PYTHON_NUMBERS = frozenset({int, float, bool})


def _stored_as_given(dtype: DataType) -> dict[type, tuple[Number, Number]]:
    if not dtype.is_float:
        return {int: (dtype.min, dtype.max)}
    largest = float(np.finfo(dtype.numpy).max)
    exact = min(largest, 2.0**53)  # A larger integer would be rounded twice.
    return {float: (-largest, largest), int: (-exact, exact)}


STORED_AS_GIVEN = {dtype: _stored_as_given(dtype) for dtype in SCALAR_TYPES.values()}
"""For each type of cell, the ranges of Python's numbers that need no check, and that the store rounds."""


class uint:
    """As a scalar type, the unsigned integer that is as wide as `int`."""


def is_scalar_type(spec: Any) -> bool:
    return isinstance(spec, DataType) or spec is float or spec is int or spec is bool or spec is uint


def resolve(spec: Any) -> DataType:
    """`float` and `int` mean the current defaults."""
    if isinstance(spec, DataType):
        return spec
    if spec is float:
        return config.current().default_fp
    if spec is int:
        return config.current().default_ip
    if spec is bool:
        return u1
    if spec is uint:
        return integer_type(config.current().default_ip.bits, signed=False)
    is_numpy = isinstance(spec, np.dtype) or (isinstance(spec, type) and issubclass(spec, np.generic))
    if is_numpy and np.dtype(spec) in FROM_NUMPY:
        return FROM_NUMPY[np.dtype(spec)]
    if isinstance(spec, QuantType):
        raise ValueError(f"{spec!r} is a type for fields alone; values have its compute type, {spec.compute}")
    raise ValueError(f"{spec!r} is not a scalar type such as `ti.f32`, `ti.i32`, `float` or `int`")


def value_type(spec: Any) -> DataType:
    """As `resolve`, but a quantized type stands for the type in which its values are computed."""
    return spec.compute if isinstance(spec, QuantType) else resolve(spec)


def number(value: Any) -> Number:
    """A Python or NumPy number as a `bool`, `int` or `float`."""
    if type(value) in PYTHON_NUMBERS:
        return value  # type: ignore[no-any-return]
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    if isinstance(value, np.bool_):
        return bool(value)
    if isinstance(value, float | np.floating):
        return differentiation.notify_computed("cast", float(differentiation.plain(value)), [value])
    if isinstance(value, NUMBERS):
        return int(value)
    if hasattr(type(value), "refuse_as_number"):  # A field, which this module cannot import.
        value.refuse_as_number()
    raise TaichiTypeError(f"expected a number, not a value of type `{type(value).__name__}`")


def as_float(value: Any) -> float:
    """Unlike `float`, this keeps the derivative of a number that a tape follows."""
    if type(value) is float:
        return value
    if type(value) is not int and isinstance(value := number(value), float):
        return value
    return differentiation.notify_computed("cast", float(value), (value,))


def converted(value: Any, dtype: DataType) -> Number:
    """A number as a cell of this type would hold it."""
    value = number(differentiation.plain(value))
    result = semantics.convert(value, f64 if dtype.is_float or isinstance(value, float) else i64, dtype)
    return bool(result) if dtype is u1 else result


def has_limits(dtype: DataType) -> bool:
    """Whether some numbers do not fit the type. Floats round, and a u1 is the truth of any number."""
    return not dtype.is_float and dtype is not u1


def limits(dtype: DataType, *, for_floats: bool) -> tuple[int, int]:
    """The least and the greatest whole number that fits an integer type."""
    return (dtype.min, dtype.max) if for_floats else (-(1 << dtype.bits - 1), (1 << dtype.bits) - 1)


def fits(dtype: DataType, value: Number) -> bool:
    """A float fits an integer type if its whole part is a value of the type.

    An integer also fits as a bit pattern of the type's width: 0xFFFFFFFF fits an i32, and -1 a u8.
    """
    if not has_limits(dtype):
        return True
    low, high = limits(dtype, for_floats=not isinstance(value, int))
    return -math.inf < value < math.inf and low <= int(value) <= high
