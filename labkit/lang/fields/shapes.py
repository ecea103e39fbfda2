"""Axes, sizes and offsets as users write them."""

import operator
from dataclasses import dataclass
from typing import Any

from labkit.base.errors import TaichiRuntimeError

AXIS_LETTERS = "ijklmnopqrst"
MAX_AXES = len(AXIS_LETTERS)


@dataclass(frozen=True)
class Axis:
    number: int


def axes(*numbers: int) -> list[Axis]:
    if not all(0 <= operator.index(number) < MAX_AXES for number in numbers):
        raise TaichiRuntimeError(f"axes are numbered from 0 to {MAX_AXES - 1}, not {numbers}")
    return [Axis(number) for number in numbers]


def is_sequence(sizes: Any) -> bool:
    return bool(getattr(sizes, "ndim", hasattr(sizes, "__iter__")))


def integers(what: str, values: Any, count: int = 1) -> tuple[int, ...]:
    """A sequence of integers. A single one stands for `count` of them."""
    listed = list(values) if is_sequence(values) else [values] * count
    if not all(hasattr(value, "__index__") for value in listed):
        raise TypeError(f"{what} must be integers, not {values!r}")
    return tuple(map(operator.index, listed))


def positive_sizes(values: Any, count: int = 1) -> tuple[int, ...]:
    sizes = integers("sizes", values, count)
    if len(sizes) > MAX_AXES:
        raise TaichiRuntimeError(f"a field has at most {MAX_AXES} axes, not {len(sizes)}")
    if any(size < 1 for size in sizes):
        raise TaichiRuntimeError(f"every size must be positive, not {sizes}")
    return sizes
