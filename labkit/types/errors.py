"""The exceptions, under the names by which Taichi programs catch them."""

from labkit.types.span import Span


def describe(problem: str, span: Span | None = None, hint: str | None = None) -> str:
    """A message that points at the user's line and names the way out."""
    message = span.annotate(problem) if span else problem
    return f"{message}\n  hint: {hint}" if hint else message


class TaichiCompilationError(Exception):
    """A mistake in a kernel, found while compiling it."""


class TaichiSyntaxError(TaichiCompilationError, SyntaxError):
    pass


class TaichiNameError(TaichiCompilationError, NameError):
    pass


class TaichiTypeError(TaichiCompilationError, TypeError):
    pass


class TaichiIndexError(TaichiCompilationError, IndexError):
    pass


class TaichiRuntimeError(RuntimeError):
    """A mistake found while running."""


class TaichiAssertionError(TaichiRuntimeError, AssertionError):
    pass


class TaichiRuntimeTypeError(TaichiRuntimeError, TypeError):
    pass


class OutOfRangeError(TaichiAssertionError, IndexError):
    """A kernel wrote outside a field or an array, or under `debug=True` read outside one."""


class InternalError(Exception):
    """A bug in labkit, never the user's mistake."""
