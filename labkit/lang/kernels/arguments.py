"""Checks the arguments of a kernel's call, and turns them into numbers and into a key for its code."""

import math
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import MethodType
from typing import Any

import numpy as np

from labkit.base.errors import TaichiRuntimeTypeError
from labkit.base.scalars import DataType, Number, u1
from labkit.lang.core import differentiation
from labkit.lang.core.diagnostics import ArgumentRangeError, also, hinted
from labkit.lang.guards.call_log import is_ours
from labkit.lang.guards.recorder import PLAIN
from labkit.lang.values import dtypes
from labkit.lang.values.components import describe_shape
from labkit.lang.values.matrix import Matrix, as_matrix
from labkit.lang.values.matrix_type import MatrixType

_COMPARED_BY_VALUE = (*PLAIN, tuple, list, dict, np.ndarray, Matrix)

Binder = Callable[[Sequence[Any]], list[Number]]
"""Checks the arguments of a call, and gives the numbers of the scalars and matrices among them."""


def binder(parameters: Mapping[int, tuple[str, Any]]) -> Binder:
    """For the names and annotations at some positions, under the current defaults.

    It is generated, since a loop with a call for each argument would cost as much as a small kernel.
    """
    items, constants = [], dict[str, Any]()
    for at, (name, annotation) in parameters.items():
        if isinstance(annotation, MatrixType):
            dtype = dtypes.resolve(annotation.scalar)
            constants[f"entries{at}"] = partial(_entries, name, annotation.shape)
            items.append(f"*[{_conversion(at, dtype, 'entry')} for entry in entries{at}(args[{at}])]")
        else:
            dtype = dtypes.resolve(annotation)
            items.append(_conversion(at, dtype, f"args[{at}]"))
        constants[f"number{at}"] = partial(_number, name, dtype)
    bind: Binder = eval(f"lambda args: [{', '.join(items)}]", constants)
    return bind


def _conversion(at: int, dtype: DataType, value: str) -> str:
    high = float(np.finfo(dtype.numpy).max) if dtype.is_float else dtype.max
    native, low = ("float", -high) if dtype.is_float else ("int", dtype.min)
    return f"(x if type(x := {value}) is {native} and {low} <= x <= {high} else number{at}(x))"


def _number(name: str, dtype: DataType, value: Any) -> Number:
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    if not isinstance(value, dtypes.NUMBERS) or (
        isinstance(value, float | np.floating) and not dtype.is_float
    ):
        problem = f"`{name}` takes a value of type {dtype}, not `{type(value).__name__}`"
        hint = "convert it, or change the annotation; fields and objects need `ti.template()`"
        raise also(TaichiRuntimeTypeError, AttributeError)(hinted(problem, hint))
    number = dtypes.number(differentiation.plain(value))
    if dtype is u1:
        return int(number != 0)
    if not dtype.is_float:
        if dtype.min <= number <= dtype.max:
            return int(number)
    elif isinstance(number, float) and not math.isfinite(number):
        return differentiation.notify_computed("cast", number, [value])
    elif abs(number) <= sys.float_info.max and math.isfinite(dtype.wrap(number)):
        return differentiation.notify_computed("cast", dtype.wrap(number), [value])
    raise ArgumentRangeError(
        hinted(f"{number} does not fit `{name}`, of type {dtype}", "annotate a wider type")
    )


def _entries(name: str, shape: tuple[int, ...], value: Any) -> Any:
    try:
        matrix = as_matrix(value)
    except (TypeError, ValueError):
        matrix = None
    if matrix is None or matrix.shape != shape:
        given = f"`{type(value).__name__}`" if matrix is None else describe_shape(matrix.shape)
        raise also(TaichiRuntimeTypeError, IndexError)(f"`{name}` takes {describe_shape(shape)}, not {given}")
    return matrix.entries


def template_key(value: Any) -> object:
    """The cache key of a template argument. It keeps no object alive, and guards check the rest."""
    if not issubclass(type(value), _COMPARED_BY_VALUE):  # `isinstance` takes longer to say no.
        return (id(value.__func__), id(value.__self__)) if type(value) is MethodType else id(value)
    if isinstance(value, PLAIN):
        return type(value), repr(value)
    if isinstance(value, dict):
        return template_key(list(value.items()))
    if isinstance(value, np.ndarray):
        return value.shape, value.dtype, value.tobytes()
    return Matrix if isinstance(value, Matrix) and is_ours(type(value)) else type(value), *map(
        template_key, value
    )
