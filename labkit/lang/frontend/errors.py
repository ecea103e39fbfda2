"""Turns what went wrong while compiling into an error at the user's line."""

import traceback
from collections.abc import Sequence
from pathlib import Path

from labkit.base import errors
from labkit.base.errors import Diagnostic, TaichiCompilationError, describe
from labkit.base.span import Span
from labkit.lang.core.diagnostics import also

_PACKAGE = Path(errors.__file__).parents[1]
_OURS = tuple(
    str(_PACKAGE / name) for name in ("__init__.py", "lang", "base", "layouts", "runtime", "compiler")
)
_KEPT = (TaichiCompilationError, errors.TaichiRuntimeError)
_CALLS_SHOWN = 8


def located(error: Exception, span: Span | None, calls: Sequence[tuple[str, Span | None]]) -> Exception:
    """The error at the user's line. `calls` has each inlined `ti.func` and its call, outermost first."""
    frames = traceback.extract_tb(error.__traceback__)
    in_compiler = frames[-1].filename.startswith(str(_PACKAGE / "compiler"))
    message = Diagnostic.of(error)
    problem, hint = message.problem, message.hint
    kind: type[Exception] = type(error) if isinstance(error, _KEPT) else TaichiCompilationError
    if isinstance(error, MemoryError):
        kind = MemoryError
    elif isinstance(error, TypeError) and not isinstance(error, _KEPT):
        kind = errors.TaichiTypeError
        if "argument" in problem:  # A call with the wrong ones.
            kind = also(kind, errors.TaichiSyntaxError)
    elif isinstance(error, RecursionError):
        problem = "Python's recursion limit was reached while compiling this"
    elif not isinstance(error, _KEPT):
        problem = f"{type(error).__name__}: {problem}"
        if in_compiler or isinstance(error, errors.InternalError):
            kind, hint = errors.InternalError, "this is a bug in labkit"
    if "does not support ufuncs" in problem:
        problem = "NumPy cannot take a value that is known only when the kernel runs"
        hint = "use labkit's functions, such as `ti.sin`, and `ti.Vector(array)` for a NumPy array"
    elif "Expr" in problem.replace("'", " ").split():
        problem = problem.replace("Expr", "run-time number")
        hint = hint or "use labkit's functions, such as `ti.sin`, and `ti.Vector(array)` for a NumPy array"
    lines = []
    helper = next((frame for frame in reversed(frames) if not frame.filename.startswith(_OURS)), None)
    if helper and not helper.filename.endswith(("contextlib.py", "functools.py")):
        lines.append(f"  raised in `{helper.name}`, at {helper.filename}:{helper.lineno}")
    for name, site in list(reversed(calls))[:_CALLS_SHOWN]:
        lines.append(describe(f"`{name}` was called here", site))
    return kind(describe(problem, span, hint, after="".join(f"\n{line}" for line in lines)))
