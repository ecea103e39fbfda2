"""Explains calls that work in Python, but go wrong in a kernel because they run while it compiles."""

import ast
from collections.abc import Sequence
from typing import Any

import numpy as np

from labkit.base.errors import TaichiTypeError
from labkit.lang.core.diagnostics import hinted
from labkit.lang.core.numpy_names import IN_KERNELS
from labkit.lang.fields.arrays import ArrayArgument
from labkit.lang.fields.field import Field
from labkit.lang.frontend import text
from labkit.lang.frontend.frame import Frame

_CHANGES = frozenset({"append", "extend", "insert", "pop", "remove", "clear", "add", "update"})


def explain_numpy_failure(callee: Any, arguments: Sequence[Any]) -> None:
    """After a call has failed: raise if it gave NumPy something that exists only when the kernel runs."""
    if not (isinstance(callee, np.ufunc) or str(getattr(callee, "__module__", "")).split(".")[0] == "numpy"):
        return
    name = callee.__name__
    if any(isinstance(argument, Field | ArrayArgument) for argument in arguments):
        problem = f"NumPy's `{name}` cannot take a whole field or array in a kernel"
        hint = f"loop over its cells, or call `{name}` outside the kernel"
    elif any(map(text.is_run_time, arguments)):
        problem = f"NumPy's `{name}` cannot take a value that is known only when the kernel runs"
        hint = f"use `{IN_KERNELS[name]}`" if name in IN_KERNELS else "use operators, `ti` and `ti.math`"
    else:
        return
    raise TaichiTypeError(hinted(problem, hint))


def warn_of_changed_container(frame: Frame, function: ast.expr, callee: Any) -> None:
    """Warn of `items.append(...)` and its kin under a run-time `if` or loop that `items` is older than."""
    container = getattr(callee, "__self__", None)
    if not isinstance(container, list | set | dict) or callee.__name__ not in _CHANGES:
        return
    while isinstance(function, ast.Attribute | ast.Subscript):
        function = function.value
    if not isinstance(function, ast.Name):
        return
    trace, binding = frame.trace, frame.local(function.id)
    depth, nesting = binding.made_at if binding else (0, 0)
    if trace.b.depth > depth and trace.nesting > nesting:
        problem = (
            f"`{callee.__name__}` changes this Python {type(container).__name__} once, while the kernel"
            " compiles, and not each time that this line runs"
        )
        hint = "store the values in a field, as in `out[i] = ...`, or use `ti.static` in the loop or `if`"
        trace.warn(hinted(problem, hint))
