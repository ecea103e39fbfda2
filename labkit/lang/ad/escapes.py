"""The rule for values that a mode cannot follow through Python.

A value escapes when it becomes a plain float or goes into an array. From then on, any new float or array of
floats that Python hands back may have been computed from it, so a derivative that reaches one raises.
"""

import inspect
import traceback
from typing import Any

import numpy as np

from labkit.base.span import shown_file
from labkit.lang.core.diagnostics import hinted

_LIBRARIES = ("labkit.lang.", "labkit.gui.", "labkit.io.", "numpy.", "contextlib")
_HINT = (
    "derivatives do not pass through NumPy, `math` or `float`. If this depends on that value, compute it"
    " in a kernel, where a sum is `loss[None] += x[i]` in a loop, or with operators and `ti.sin` and the"
    " like; if not, read that value in a `ti.ad.no_grad` function"
)


class Escapes:
    """Tracks whether a differentiated value has escaped. `first` is the line of the first escape."""

    def __init__(self) -> None:
        self.first: str | None = None
        self._constants: dict[int, Any] = {}  # By id, floats that cannot have come from what has escaped.

    def note(self) -> None:
        self.first = self.first or user_line()

    def is_suspect(self, number: Any) -> bool:
        """Whether a number may stem from an escaped value. Integers and floats seen earlier cannot."""
        if not isinstance(number, float | np.floating) or id(number) in self._constants:
            return False
        if self.first is None:
            self._constants[id(number)] = number
        return self.first is not None

    def is_constant(self, number: Any) -> bool:
        """Whether this is a plain float that is not suspect."""
        return id(number) in self._constants or (type(number) is float and not self.is_suspect(number))

    def converted(self, number: Any, result: float) -> None:
        if not self.is_suspect(number):
            self._constants[id(result)] = result

    def refusal(self, what: str) -> str:
        problem = f"{user_line()}: cannot differentiate this {what}, which Python may have computed from"
        return hinted(f"{problem} the value that escaped at {self.first}", _HINT)


def user_line() -> str:
    """The innermost line on the stack that is not labkit's or NumPy's, for messages."""
    for frame, line in traceback.walk_stack(inspect.currentframe()):
        if not frame.f_globals.get("__name__", "").startswith(_LIBRARIES):
            return f"{shown_file(frame.f_code.co_filename)}:{line}"
    return "Python"
