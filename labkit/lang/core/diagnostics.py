"""How the language reports a mistake. The front end adds the user's line."""

import functools
from typing import Any

from labkit.base.errors import TaichiRuntimeError, TaichiRuntimeTypeError, describe


class KernelWarning(UserWarning):
    """A line of a kernel is legal, but probably does not do what was meant."""


class PrecisionWarning(KernelWarning):
    """An assignment in a kernel converts to a type that cannot hold every value."""


class ArgumentRangeError(TaichiRuntimeTypeError, OverflowError):
    """A number is too large for the type of the kernel's parameter."""


class UnavailableError(TaichiRuntimeError, NotImplementedError):
    """A part of Taichi that labkit does not have."""


class UnavailableNameError(UnavailableError, AttributeError):
    pass


@functools.cache
def also(kind: type[Exception], *others: type[Exception]) -> type[Exception]:
    """A subclass of `kind` that can also be caught as the classes that Taichi raises for the mistake."""
    members = {
        "__module__": kind.__module__,
        "__str__": Exception.__str__,
        "__reduce__": lambda error: (_made_again, ((kind, *others), error.args)),
    }
    return type(kind.__name__, (kind, *others), members)


def _made_again(kinds: tuple[Any, ...], args: tuple[Any, ...]) -> Exception:
    return also(*kinds)(*args)


def hinted(problem: str, hint: str) -> str:
    return describe(problem, hint=hint)


def counted(number: int, singular: str, plural: str = "") -> str:
    return f"{number} {singular if number == 1 else plural or singular + 's'}"
