"""The derivatives of what Python computes from followed values."""

from collections.abc import Callable
from typing import Any

import numpy as np

from labkit.compiler.autodiff import rules

_FIXED_SLOPES = {("cast", 0): 1.0, ("neg", 0): -1.0, ("sub", 0): 1.0, ("sub", 1): -1.0}
_FIXED_SLOPES |= {("add", 0): 1.0, ("add", 1): 1.0, ("mod", 0): 1.0}
_SLOPES: dict[tuple[str, int], Callable[[Any, Any], Any]] = {
    ("div", 0): lambda a, b: 1 / b,
    ("div", 1): lambda a, b: -a / b / b,
    ("mod", 1): lambda a, b: -(a // b),
}
"""By each operand. These serve arrays too. Single numbers also have the rules of the compiler."""


def slope_of(kind: str, at: int, operands: list[Any], result: Any) -> Any:
    """Of each element of the result by the operand `at`. None if it is not known."""
    if (kind, at) in _FIXED_SLOPES:
        return _FIXED_SLOPES[kind, at]
    if kind == "mul":
        return np.array(operands[1 - at], np.float64)
    if kind == "array":
        return np.arange(result.size).reshape(result.shape) == at
    if (kind, at) in _SLOPES:
        with np.errstate(all="ignore"):
            return _SLOPES[kind, at](*(np.asarray(each, np.float64) for each in operands))
    if kind in rules.KINDS and not np.ndim(result):
        return rules.slope(kind, at, operands, result)
    return None
