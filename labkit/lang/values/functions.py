"""The functions of the `ti` namespace on numbers. They apply to each entry of a vector or matrix."""

import math
from collections.abc import Callable
from functools import reduce
from inspect import Parameter, Signature
from typing import Any

import numpy as np

from labkit.base.errors import TaichiTypeError
from labkit.lang.core import tracing
from labkit.lang.core.diagnostics import counted
from labkit.lang.values import arithmetic, dtypes
from labkit.lang.values.arithmetic import Expr, cast_scalar, is_real, type_of
from labkit.lang.values.matrix import elementwise
from labkit.lang.values.matrix_type import MatrixType
from labkit.lang.values.struct import StructType


def _lifted(name: str, scalar: Callable[..., Any], parameters: str = "x") -> Callable[..., Any]:
    signature = Signature([Parameter(each, Parameter.POSITIONAL_OR_KEYWORD) for each in parameters.split()])
    arity = len(signature.parameters)

    def function(*operands: Any, **named: Any) -> Any:
        if named:
            operands = signature.bind(*operands, **named).args
        if len(operands) != arity:
            raise TaichiTypeError(f"`ti.{name}` takes {counted(arity, 'argument')}, not {len(operands)}")
        return elementwise(scalar, *operands)

    function.__name__ = function.__qualname__ = name
    return function


def _rounding(kind: str) -> Callable[..., Any]:
    real = arithmetic.real_function(kind)

    def scalar(a: Any) -> Any:
        return real(a) if is_real(a) else a

    def function(x: Any, dtype: Any = None) -> Any:
        whole = elementwise(scalar, x)
        return whole if dtype is None else cast(whole, dtype)

    function.__name__ = function.__qualname__ = kind
    return function


sin, cos, tan, asin, acos, tanh, exp, log, sqrt = (
    _lifted(kind, arithmetic.real_function(kind))
    for kind in ("sin", "cos", "tan", "asin", "acos", "tanh", "exp", "log", "sqrt")
)
atan2 = _lifted("atan2", arithmetic.real_function("atan2"), "x1 x2")
rsqrt = _lifted("rsqrt", lambda a: arithmetic.quotient(1, arithmetic.sqrt(a)))
floor, ceil, _round_away = map(_rounding, ("floor", "ceil", "round"))
abs = _lifted("abs", arithmetic.absolute)
pow = _lifted("pow", arithmetic.power, "base exponent")
raw_div = _lifted("raw_div", arithmetic.raw_div, "x1 x2")
raw_mod = _lifted("raw_mod", arithmetic.raw_mod, "x1 x2")
bit_shr = _lifted("bit_shr", arithmetic.shift_right_logical, "x1 x2")
select = _lifted("select", arithmetic.select, "cond x1 x2")
frexp = arithmetic.frexp


def round(x: Any, dtype: Any = None) -> Any:
    """Halves go away from zero. As in Taichi, those of a Python value go to the even neighbour."""
    if isinstance(x, dtypes.NUMBERS) or tracing.active.get() is None:
        x = elementwise(lambda a: dtypes.number(np.round(a)), x)
    return _round_away(x, dtype)


def min(first: Any, *others: Any) -> Any:
    return reduce(lambda a, b: elementwise(arithmetic.minimum, a, b), others, first)


def max(first: Any, *others: Any) -> Any:
    return reduce(lambda a, b: elementwise(arithmetic.maximum, a, b), others, first)


def cast(obj: Any, dtype: Any) -> Any:
    if isinstance(dtype, MatrixType | StructType):
        return dtype.cast(obj)
    return elementwise(lambda a: cast_scalar(a, dtypes.resolve(dtype)), obj)


def bit_cast(obj: Any, dtype: Any) -> Any:
    return elementwise(lambda a: arithmetic.bit_cast(a, dtypes.resolve(dtype)), obj)


def zero(x: Any) -> Any:
    """Zero, in the type and shape of `x`."""
    return elementwise(lambda a: cast_scalar(0, type_of(a)), x)


def one(x: Any) -> Any:
    """Ones, in the type and shape of `x`."""
    return elementwise(lambda a: cast_scalar(1, type_of(a)), x)


def random(dtype: Any = float) -> Expr:
    """A float in [0, 1), or any integer of the type."""
    return Expr(tracing.current("`ti.random`").b.random(dtypes.resolve(dtype)))


def randn(dt: Any = None) -> Any:
    """A sample of the standard normal distribution, by the Box-Muller transform."""
    dtype = dtypes.resolve(dt or float)
    if not dtype.is_float:
        raise TaichiTypeError(f"`ti.randn` gives floats, not {dtype}")
    radius = sqrt(-2 * log(1 - random(dtype)))
    return (radius * cos(math.tau * random(dtype))).cast(dtype)
