"""The exceptions, under the names by which Taichi programs catch them."""

from labkit.base.span import Span


class Diagnostic(str):
    """The text of an error, which also keeps its parts."""

    problem: str
    hint: str | None

    @classmethod
    def of(cls, error: BaseException) -> "Diagnostic":
        message = error.args[0] if error.args else None
        return message if isinstance(message, cls) else describe(str(error))


def describe(problem: str, span: Span | None = None, hint: str | None = None, after: str = "") -> Diagnostic:
    """A message that points at the user's line and names the way out. It ends with `after`."""
    problem = span.annotate(problem) if span else problem
    message = Diagnostic(problem + f"\n  hint: {hint}" * bool(hint) + after)
    message.problem, message.hint = problem + after, hint
    return message


class _HintedError(Exception):
    @property
    def hint(self) -> str | None:
        """The way out that the message names."""
        return Diagnostic.of(self).hint


class TaichiCompilationError(_HintedError):
    """A mistake in a kernel, found while compiling it."""


class TaichiSyntaxError(TaichiCompilationError, SyntaxError):
    pass


class TaichiNameError(TaichiCompilationError, NameError):
    pass


class TaichiTypeError(TaichiCompilationError, TypeError):
    pass


class TaichiIndexError(TaichiCompilationError, IndexError):
    pass


class TaichiRuntimeError(_HintedError, RuntimeError):
    """A mistake found while running."""


class TaichiAssertionError(TaichiRuntimeError, AssertionError):
    pass


class TaichiRuntimeTypeError(TaichiRuntimeError, TypeError):
    pass


class OutOfRangeError(TaichiAssertionError, IndexError):
    """A kernel wrote outside a field or an array, or under `debug=True` read outside one."""


class InternalError(Exception):
    """A bug in labkit, never the user's mistake."""
