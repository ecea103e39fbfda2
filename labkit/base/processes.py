"""The processes that another one has started."""

import contextlib

import psutil


def descendants(pid: int) -> list[int]:
    """The ids of a process's children, their children, and so on. One that has ended has none."""
    try:
        return [each.pid for each in psutil.Process(pid).children(recursive=True)]
    except psutil.Error:
        return []


def kill_descendants(pid: int) -> None:
    """Call it before killing the process itself, because orphans can no longer be found."""
    for each in descendants(pid):
        with contextlib.suppress(psutil.Error):
            psutil.Process(each).kill()
