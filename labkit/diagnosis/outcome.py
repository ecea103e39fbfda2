"""A step of the diagnosis, and how it ended."""

import traceback
from collections.abc import Callable
from typing import Literal, NamedTuple


class NotApplicableError(Exception):
    """A step needs something that is optional and missing. The message names it."""


class Outcome(NamedTuple):
    """`summary` is one line. `details` has the traceback of a failure."""

    status: Literal["ok", "FAILED", "skipped", "not run"]
    summary: str
    details: str = ""


class Step(NamedTuple):
    """`run` returns a summary or raises, and must be picklable. Nothing follows an `essential` that fails."""

    section: str
    name: str
    run: Callable[[], str]
    most_seconds: float = 60
    essential: bool = False


def attempt(run: Callable[[], str]) -> Outcome:
    try:
        return Outcome("ok", run())
    except NotApplicableError as reason:
        return Outcome("skipped", str(reason))
    except Exception as error:
        first_line = str(error).strip().partition("\n")[0]
        return Outcome("FAILED", f"{type(error).__name__}: {first_line}", traceback.format_exc())
