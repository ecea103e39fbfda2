"""Notices followed numbers whose values `math.sin` or `np.array` took, which no method of theirs hears of."""

import math
import sys
import weakref
from types import BuiltinFunctionType, FrameType
from typing import Any

from labkit.types.span import shown_file

_STEPWISE = {"isnan", "isinf", "isfinite", "isclose", "floor", "ceil", "trunc"}
_MATHS = {name for name, each in vars(math).items() if isinstance(each, BuiltinFunctionType)} - _STEPWISE


def _user_frame() -> FrameType:
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(
        ("labkit.lang.", "numpy.", "contextlib")
    ):
        frame = frame.f_back
    return frame


def _line() -> tuple[str, int]:
    frame = _user_frame()
    return frame.f_code.co_filename, frame.f_lineno


def caller() -> str:
    """The user's file and line."""
    file, line = _line()
    return f"{shown_file(file)}:{line}"


class Untouched:
    """The numbers that Python has got and has not been heard to use, each with its line, by their traces."""

    def __init__(self) -> None:
        self._numbers: dict[Any, tuple[tuple[str, int], weakref.ref[Any]]] = {}

    def add(self, trace: Any, number: Any) -> None:
        self._numbers[trace] = _line(), weakref.ref(number)

    def touch(self, trace: Any) -> None:
        self._numbers.pop(trace, None)

    def clear(self) -> None:
        self._numbers.clear()

    def taken_by_write(self, *, of_array: bool) -> list[Any]:
        """The traces of those that evidently went into what Python is writing: they are from the same line.

        For a single number they must also be gone by now, in code that names a function of `math`.
        """
        numbers, self._numbers = self._numbers, {}
        if not numbers or not (of_array or _MATHS.intersection(_user_frame().f_code.co_names)):
            return []
        here = _line()
        return [
            trace
            for trace, (line, number) in numbers.items()
            if line == here and (of_array or number() is None)
        ]
