"""The CPU's own counters, through Linux's `perf_event_open`, on every thread that runs kernels."""

import ctypes
import os
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from contextlib import ExitStack

import numpy as np
from numpy.typing import NDArray

from labkit.base.scalars import Number
from labkit.profiling.counters.counts import CountersUnavailableError, Counts, Origin
from labkit.profiling.counters.perf_open import Event, open_event
from labkit.profiling.counters.replay import Replay
from labkit.runtime.cpu.worker_ids import worker_ids
from labkit.runtime.program import Launch

_CACHE = 3
_L1_DATA, _LAST_LEVEL = 0, 2
_READ, _WRITE = 0 << 8, 1 << 8
_ACCESS, _MISS = 0 << 16, 1 << 16

_DISABLE_ALL, _ENABLE_ALL = 31, 32  # For `prctl`: all the events that this thread opened.

# The system gives events that share a register a few milliseconds each.
_LEAST_SECONDS = 0.1


EVENTS = {
    "l1_misses": (Event(_CACHE, _L1_DATA | _READ | _MISS), Event(_CACHE, _L1_DATA | _WRITE | _MISS)),
    "loads": (Event(_CACHE, _L1_DATA | _READ | _ACCESS),),
    "stores": (Event(_CACHE, _L1_DATA | _WRITE | _ACCESS),),
    "llc_misses": (Event(_CACHE, _LAST_LEVEL | _READ | _MISS), Event(_CACHE, _LAST_LEVEL | _WRITE | _MISS)),
}
"""Each column is the sum of those of its events that the processor has. The first of all is required."""


def require_counters() -> None:
    """Raises `CountersUnavailableError` unless the counters can be read."""
    descriptor = open_event(next(iter(EVENTS.values()))[0], 0)
    if descriptor is None:
        raise CountersUnavailableError(
            "the system offers no cache counters on this processor, as is usual in a virtual machine"
        )
    os.close(descriptor)


def count_events(replay: Replay) -> Counts:
    require_counters()
    with ExitStack() as stack:
        columns, descriptors = [], []
        for thread in worker_ids(replay.config.options.threads):
            for column, event in ((column, event) for column, events in EVENTS.items() for event in events):
                if (descriptor := open_event(event, thread)) is not None:
                    stack.callback(os.close, descriptor)
                    columns.append((column, event))
                    descriptors.append(descriptor)
        meter = _Meter(descriptors)
        replay.run_as_timed(meter.launch)
        meter.readings.clear()
        meter.launches.clear()
        deadline = time.perf_counter() + _LEAST_SECONDS
        replay.run_as_timed(meter.launch)
        while meter.launches and time.perf_counter() < deadline:
            replay.run_as_timed(meter.launch)
    launches = replay.launches_by_name
    tallies = {
        Origin(kernel): {
            column: count * launches[kernel] / meter.launches[kernel]
            for column, count in scaled(zip(columns, readings.tolist(), strict=True)).items()
        }
        for kernel, readings in meter.readings.items()
        if kernel in launches
    }
    return Counts("hardware", "perf_event on each worker thread", launches, tallies)


def scaled(readings: Iterable[tuple[tuple[str, Event], list[int]]]) -> Mapping[str, float]:
    """Sum (count, time wanted, time on a register) over threads, and make up for the time off one."""
    sums: defaultdict[tuple[str, Event], NDArray[np.float64]] = defaultdict(lambda: np.zeros(3))
    for key, (count, enabled, running) in readings:
        sums[key] += (count * enabled / running, enabled, enabled) if running else (0, enabled, 0)
    columns: defaultdict[str, float] = defaultdict(float)
    for (column, _), (count, enabled, sampled) in sums.items():
        # A thread that never had the register is taken to be like the others.
        columns[column] += count * enabled / sampled if sampled else np.nan
    return {column: float(count) for column, count in columns.items() if not np.isnan(count)}


class _Meter:
    """The events count only while a launch runs."""

    def __init__(self, descriptors: list[int]) -> None:
        self.readings: dict[str, NDArray[np.int64]] = {}
        self.launches = Counter[str]()
        self._descriptors, self._prctl = descriptors, ctypes.CDLL(None).prctl
        self._latest = self._read()

    def launch(self, launch: Launch) -> tuple[Number, ...]:
        name, run, addresses = launch.program.name, launch.program.executable.run, launch.host_addresses()
        self._prctl(_ENABLE_ALL, 0, 0, 0, 0)
        try:
            return run(launch.params, addresses)
        finally:
            self._prctl(_DISABLE_ALL, 0, 0, 0, 0)
            before, self._latest = self._latest, self._read()
            self.readings[name] = self.readings.get(name, 0) + self._latest - before
            self.launches[name] += 1

    def _read(self) -> NDArray[np.int64]:
        return np.frombuffer(b"".join(os.read(each, 24) for each in self._descriptors), np.int64).reshape(
            -1, 3
        )
