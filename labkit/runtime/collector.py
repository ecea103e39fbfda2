"""Keeps Python's garbage collector out of a compilation."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collection_paused() -> Iterator[None]:
    """The IR is many short-lived objects, which would set off a search of everything in the process."""
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        # Python would now collect at once, and perhaps all generations. It still must when older ones are
        # due, or a program that does little but compile would never free their garbage.
        if gc.get_count()[1] <= gc.get_threshold()[1]:
            gc.collect(0)
        gc.enable()
