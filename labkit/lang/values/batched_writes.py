"""Holds back Python's writes to fields until the assignment or call that makes them has checked them all.

So one that raises writes nothing, and the members of a quantized word are written at once, which a shared
exponent needs.
"""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from labkit.runtime.context import setting

Write = Callable[[list[Any]], None]

_waiting: ContextVar[dict[Hashable, tuple[Write, list[Any]]] | None] = ContextVar("waiting", default=None)


@contextmanager
def together() -> Iterator[None]:
    """Batch the writes inside. They are made when the outermost batch ends, unless it raises."""
    if _waiting.get() is not None:
        yield
        return
    waiting: dict[Hashable, tuple[Write, list[Any]]] = {}
    with setting(_waiting, waiting):
        yield
    for write, members in waiting.values():
        write(members)


def add(word: Hashable, write: Write, member: Any) -> None:
    """Queue a member's write. One call of `write` gets all the members queued for this word."""
    waiting = _waiting.get()
    assert waiting is not None
    waiting.setdefault(word, (write, []))[1].append(member)


def when_checked(write: Callable[[], None]) -> None:
    """Call `write` at the end of `together`, or now if outside one."""
    if _waiting.get() is None:
        write()
    else:
        add(object(), lambda _: write(), None)
