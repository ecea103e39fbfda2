"""How the language reports a mistake. The front end adds the user's line."""

from labkit.types.errors import TaichiRuntimeError, TaichiRuntimeTypeError, describe


class PrecisionWarning(UserWarning):
    """An assignment in a kernel converts to a type that cannot hold every value."""


class ArgumentRangeError(TaichiRuntimeTypeError, OverflowError):
    """A number is too large for the type of the kernel's parameter."""


class UnavailableError(TaichiRuntimeError, NotImplementedError):
    """A part of Taichi that labkit does not have."""


class UnavailableNameError(UnavailableError, AttributeError):
    pass


def hinted(problem: str, hint: str) -> str:
    return describe(problem, hint=hint)


def split_hint(message: str) -> tuple[str, str | None]:
    """The inverse of `hinted`."""
    problem, _, hint = message.partition("\n  hint: ")
    return problem, hint or None


def counted(number: int, singular: str, plural: str = "") -> str:
    return f"{number} {singular if number == 1 else plural or singular + 's'}"
