"""What Python's built-in functions, and calls of scalar types, mean in a kernel."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any, NoReturn

import numpy as np

from labkit.base.errors import TaichiSyntaxError, TaichiTypeError
from labkit.base.scalars import DataType
from labkit.lang.core.diagnostics import hinted
from labkit.lang.frontend import elements, text
from labkit.lang.values import arithmetic, dtypes, functions
from labkit.lang.values.arithmetic import Expr
from labkit.lang.values.matrix import Matrix


@dataclass(frozen=True)
class Range:
    """A `range` with run-time or float bounds, which Python cannot make."""

    begin: Any
    end: Any
    step: Any = 1

    def __iter__(self) -> Any:
        problem = "this `range` is known only when the kernel runs"
        raise TaichiTypeError(
            hinted(problem, "loop over it with a plain `for`, or make its bounds constants")
        )


def _range(*args: Any) -> range | Range:
    if not any(isinstance(arg, Expr | float | np.floating) for arg in args) or len(args) > 3:
        return range(*args)
    return Range(*args) if args[1:] else Range(0, *args)


def _or_python(python: Callable[..., Any], ours: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        is_ours = any(isinstance(arg, Matrix) or text.is_run_time(arg) for arg in args)
        return (ours if is_ours else python)(*args, **kwargs)

    return call


def _extreme(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda first, *others: function(first, *others) if others else function(*_scalars(first))


def _scalars(values: Any) -> Any:
    if isinstance(values, Matrix):
        return values.entries
    return values if isinstance(values, list | tuple) else [values]


def _truth_of(combine: arithmetic.Binary) -> Callable[[Any], Any]:
    return lambda values: reduce(combine, [value != 0 for value in _scalars(values)])


def _conversion(python_type: type) -> Callable[[Any], Any]:
    return lambda value: functions.cast(value, python_type)


def _refuse_text(*_: Any) -> NoReturn:
    problem = "a value that is known only when the kernel runs cannot become a Python string"
    raise TaichiTypeError(
        hinted(problem, 'pass it to `print` on its own, or in an f-string such as f"a={a}"')
    )


REPLACEMENTS: dict[int, Callable[..., Any]] = {
    id(print): text.print_at_run_time,
    id(range): _range,
    id(enumerate): elements.enumerated,
    **{id(function): _or_python(function, _refuse_text) for function in (str, repr, format)},
    id(min): _or_python(min, _extreme(functions.min)),
    id(max): _or_python(max, _extreme(functions.max)),
    id(all): _or_python(all, _truth_of(arithmetic.bit_and)),
    id(any): _or_python(any, _truth_of(arithmetic.bit_or)),
    **{id(kind): _or_python(kind, _conversion(kind)) for kind in (int, float, bool)},
}


def typed_value(dtype: DataType, *values: Any) -> Any:
    """`ti.u8(x)` converts a run-time value, and gives a literal its type."""
    if len(values) != 1:
        raise TaichiSyntaxError(f"`ti.{dtype}` takes one value, not {len(values)}")
    (value,) = values
    if isinstance(value, dtypes.NUMBERS) and not dtype.is_float:
        literal = dtypes.number(value)
        if isinstance(literal, float) or not dtype.min <= literal <= dtype.max:
            problem = f"the literal {literal} is not a value of {dtype}"
            raise TaichiTypeError(hinted(problem, f"convert it with `ti.cast({literal}, ti.{dtype})`"))
    return functions.cast(value, dtype)
