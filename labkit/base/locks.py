"""Locks that survive `fork`.

A child has only the thread that forked, so a lock that another thread held would stay held for ever, over
whatever that thread had half done. A fork therefore waits for each lock, and frees those it did not get.
"""

from __future__ import annotations

import functools
import os
import sys
import threading
from typing import Any

PATIENCE_SECONDS = 1.0
FOREVER = -1

_locks: list[tuple[Any, float]] = []
_held: dict[int, list[Any]] = {}  # By each thread that is forking.


def new_lock(patience: float = PATIENCE_SECONDS) -> threading.RLock:
    """A reentrant lock, for which a fork waits for up to `patience` seconds."""
    adopt(lock := threading.RLock(), patience)
    return lock


def adopt(lock: threading.RLock, patience: float) -> None:
    """A fork takes the newest lock first, as code does that calls from a higher layer into a lower one."""
    _locks.append((lock, patience))


def in_forked_child(function: Any) -> None:
    """Have a function called in each child, after those that were given before it."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=function)


def _acquire() -> None:
    held = _held[threading.get_ident()] = []
    for lock, patience in _locks[::-1]:
        if lock.acquire(timeout=patience):
            held.append(lock)


def _release() -> None:
    for lock in _held.pop(threading.get_ident(), ()):
        lock.release()


def _free_in_child() -> None:
    _release()
    _held.clear()
    for lock in [*(lock for lock, _ in _locks), *_locks_of_cached_properties()]:
        if lock.acquire(blocking=False):  # The thread that forked keeps what it holds.
            lock.release()
        else:
            lock._at_fork_reinit()


def _locks_of_cached_properties() -> list[Any]:
    """Before Python 3.12, each `cached_property` has a lock, which all objects of its class share."""
    if sys.version_info >= (3, 12):
        return []
    modules = [module for name, module in list(sys.modules.items()) if name.startswith("labkit.") and module]
    classes = {each for module in modules for each in vars(module).values() if isinstance(each, type)}
    members = [member for each in classes for member in vars(each).values()]
    return [vars(member)["lock"] for member in members if isinstance(member, functools.cached_property)]


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_acquire, after_in_parent=_release, after_in_child=_free_in_child)
