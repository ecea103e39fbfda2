"""Blocks particles again when their scatter has slowed down."""

import math
import operator
import statistics
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

from labkit.lang.functions.func import data_oriented
from labkit.lang.particles.orders import CellGrid, Particles, PerAxis, block
from labkit.lang.particles.particle_set import scalars_of
from labkit.runtime import launch_log
from labkit.runtime.cuda import stream


@data_oriented  # So that the lab restores its state between samples, as it does the fields.
class Monitor:
    """Call it in place of `scatter`. It blocks the particles before the first call, and before any call
    that follows `window` in a row which each took more than `threshold` times the baseline.

    `baseline` is the lowest median of `window` times since they were last blocked, `seconds` the latest time,
    and `blockings` counts. `count` may be a function that gives it. The rest is as for `block`.
    """

    def __init__(
        self,
        scatter: Callable[..., Any],
        positions: Particles,
        *fields: Particles,
        cell_size: PerAxis,
        origin: PerAxis = 0.0,
        count: int | Callable[[], int] | None = None,
        threshold: float = 1.25,
        window: int = 5,
        clock: Callable[[], float] = time.perf_counter,
    ) -> None:
        if not callable(scatter):
            raise TypeError(f"the scatter comes first, and is a function, not `{type(scatter).__name__}`")
        if not threshold > 1:
            raise ValueError(f"`threshold` is a ratio of times, and must be above 1, not {threshold}")
        if operator.index(window) < 1:
            raise ValueError(f"`window` must be at least 1, not {window}")
        # A mistake shows at the line that made it, and not at the first call.
        CellGrid(positions, cell_size, origin)
        scalars_of((positions, *fields))
        self._block = partial(block, positions, *fields, cell_size=cell_size, origin=origin)
        self._scatter, self._count, self._clock, self._window = scatter, count, clock, window
        self._recent: deque[float] = deque(maxlen=window)
        self.threshold, self.baseline, self.seconds, self.blockings = threshold, math.inf, math.nan, 0

    @property
    def is_due(self) -> bool:
        """Whether the next call will block. Noise only adds time, so the fastest recent call decides."""
        return not self.blockings or min(self._recent, default=0) > self.threshold * self.baseline

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self.is_due:
            self._block(count=self._count() if callable(self._count) else self._count)
            self.blockings, self.baseline = self.blockings + 1, math.inf
            self._recent.clear()
        stream.synchronize()  # The work that a GPU has queued is not the scatter's.
        compiled, started = _last_compilation(), self._clock()
        result = self._scatter(*args, **kwargs)
        stream.synchronize()
        self.seconds = self._clock() - started
        if _last_compilation() is compiled:
            self._recent.append(self.seconds)
            if len(self._recent) == self._window:
                self.baseline = min(self.baseline, statistics.median(self._recent))
        return result


def _last_compilation() -> object:
    return launch_log.compilations[-1] if launch_log.compilations else None
