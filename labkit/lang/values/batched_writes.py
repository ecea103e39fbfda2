"""Holds back Python's writes to fields until the assignment or call that makes them has checked them all.

So one that raises writes nothing, and the members of a quantized word are written at once, which a shared
exponent needs.
"""

from collections.abc import Callable, Hashable
from contextlib import ContextDecorator
from contextvars import ContextVar
from typing import Any, Self

Write = Callable[[list[Any]], None]

_waiting: ContextVar[dict[Hashable, tuple[Write, list[Any]]] | None] = ContextVar("waiting", default=None)


class together(ContextDecorator):
    """Batch the writes inside. They are made when the outermost batch ends, unless it raises."""

    def _recreate_cm(self) -> Self:
        return type(self)()

    def __enter__(self) -> None:
        self._token = _waiting.set({}) if _waiting.get() is None else None

    def __exit__(self, error: object, *_: object) -> None:
        if self._token is not None:
            waiting = _waiting.get()
            _waiting.reset(self._token)
            for write, members in waiting.values() if waiting and error is None else ():
                write(members)


def add(word: Hashable, write: Write, member: Any) -> None:
    """Queue a member's write. One call of `write` gets all the members queued for this word."""
    waiting = _waiting.get()
    assert waiting is not None
    waiting.setdefault(word, (write, []))[1].append(member)


def when_checked(write: Callable[..., None], *args: Any) -> None:
    """Call `write(*args)` at the end of `together`, or now if outside one."""
    if (waiting := _waiting.get()) is None:
        write(*args)
    else:
        waiting[object()] = _call, [write, args]


def _call(call: list[Any]) -> None:
    call[0](*call[1])
