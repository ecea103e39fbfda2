"""Keeps Python's garbage collector out of a compilation."""

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from labkit.base.locks import in_forked_child

_pausing: set[int] = set()  # The threads that have switched the collector off.


@contextmanager
def collection_paused() -> Iterator[None]:
    """Pause the collector. The IR's many short-lived objects would trigger full collections."""
    if not gc.isenabled():
        yield
        return
    _pausing.add(threading.get_ident())
    try:
        gc.disable()
        yield
    finally:
        # Python would now collect at once, and perhaps all generations. It still must when older ones are
        # due, or a program that does little but compile would never free their garbage.
        if gc.get_count()[1] <= gc.get_threshold()[1]:
            gc.collect(0)
        gc.enable()
        _pausing.discard(threading.get_ident())


def _resume_for_lost_threads() -> None:
    if lost := _pausing - {threading.get_ident()}:
        _pausing.difference_update(lost)
        gc.enable()


in_forked_child(_resume_for_lost_threads)
