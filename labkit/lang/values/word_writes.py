"""Gathers Python's writes to the members of a quantized word, which a shared exponent needs all at once."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from labkit.runtime.context import setting

Write = Callable[[list[Any]], None]

_waiting: ContextVar[dict[Hashable, tuple[Write, list[Any]]] | None] = ContextVar("waiting", default=None)


@contextmanager
def together() -> Iterator[None]:
    """What is added inside goes out at the end of the outermost one, unless that raises."""
    if _waiting.get() is not None:
        yield
        return
    waiting: dict[Hashable, tuple[Write, list[Any]]] = {}
    with setting(_waiting, waiting):
        yield
    for write, members in waiting.values():
        write(members)


def add(word: Hashable, write: Write, member: Any) -> None:
    """One call of `write` will get all the members that were added for this word."""
    waiting = _waiting.get()
    assert waiting is not None
    waiting.setdefault(word, (write, []))[1].append(member)
