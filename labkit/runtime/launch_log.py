"""The launches that the kernel profiler has timed."""

from collections import deque
from dataclasses import dataclass, field
from math import inf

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
class LaunchLog:
    """`totals` covers every launch. `latest` has (kernel, start, seconds); only kernels advance `clock`."""

    totals: dict[str, Totals] = field(default_factory=dict)
    latest: deque[tuple[str, float, float]] = field(default_factory=lambda: deque(maxlen=MOST_RECORDS))
    clock: float = 0.0

    def record(self, kernel: str, seconds: float) -> None:
        totals = self.totals.setdefault(kernel, Totals())
        totals.launches += 1
        totals.seconds += seconds
        totals.shortest, totals.longest = min(totals.shortest, seconds), max(totals.longest, seconds)
        self.latest.append((kernel, self.clock, seconds))
        self.clock += seconds

    def clear(self) -> None:
        self.totals.clear()
        self.latest.clear()
        self.clock = 0.0
