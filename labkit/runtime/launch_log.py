"""The launches that the kernel profiler has timed."""

from collections import deque
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass, field
from math import inf

from labkit.runtime.context import setting

MOST_RECORDS = 1_000_000

compilations: deque[tuple[str, float, float]] = deque(maxlen=1000)
"""The kernels compiled last: the name, the seconds of the front end, and those of all the stages."""


@dataclass(slots=True)
class Totals:
    launches: int = 0
    seconds: float = 0.0
    shortest: float = inf
    longest: float = 0.0


@dataclass
class Log:
    """`totals` covers every launch. `latest` has (kernel, start, seconds); only kernels advance `clock`."""

    totals: dict[str, Totals] = field(default_factory=dict)
    latest: deque[tuple[str, float, float]] = field(default_factory=lambda: deque(maxlen=MOST_RECORDS))
    clock: float = 0.0

    def clear(self) -> None:
        self.totals.clear()
        self.latest.clear()
        self.clock = 0.0


_shared = Log()
_override: ContextVar[Log | None] = ContextVar("labkit_launch_log", default=None)


def current() -> Log:
    return _override.get() or _shared


def record(kernel: str, seconds: float) -> None:
    log = current()
    totals = log.totals.setdefault(kernel, Totals())
    totals.launches += 1
    totals.seconds += seconds
    totals.shortest, totals.longest = min(totals.shortest, seconds), max(totals.longest, seconds)
    log.latest.append((kernel, log.clock, seconds))
    log.clock += seconds


def set_aside() -> AbstractContextManager[None]:
    """Inside, this thread has a log of its own, which is then dropped."""
    return setting(_override, Log())
