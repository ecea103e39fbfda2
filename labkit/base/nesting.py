"""How deeply code may nest, and room on Python's stack for the functions that follow its nesting."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from labkit.base.locks import new_lock

MAX_NESTING = 256
"""The most regions that the front end opens inside each other."""

_FRAMES_PER_REGION = 16  # Passes nest more regions, and take several frames for each.


class _RecursionLimit:
    """Python has one limit for all threads, so each adds what it needs to the user's own."""

    def __init__(self) -> None:
        self._lock = new_lock()
        self._users = self._extra = 0

    def add(self, frames: int) -> None:
        with self._lock:
            if (limit := sys.getrecursionlimit()) != self._users + self._extra:
                self._users = limit
            self._extra += frames
            sys.setrecursionlimit(self._users + self._extra)


_limit = _RecursionLimit()


@contextmanager
def extra_frames(count: int) -> Iterator[None]:
    """Raise Python's recursion limit for a while."""
    _limit.add(count)
    try:
        yield
    finally:
        _limit.add(-count)


@contextmanager
def room_for_nesting() -> Iterator[None]:
    """Inside, or in a function that it decorates, passes may recurse into the regions of any kernel."""
    with extra_frames(_FRAMES_PER_REGION * MAX_NESTING):
        yield
