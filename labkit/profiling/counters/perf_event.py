"""The CPU's own counters, through Linux's `perf_event_open`, on every thread that runs kernels."""

import ctypes
import errno
import os
import platform
import struct
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from labkit.base.scalars import Number
from labkit.profiling.counters.counts import CountersUnavailableError, Counts, Origin
from labkit.profiling.counters.replay import Replay
from labkit.runtime.cpu.worker_ids import worker_ids
from labkit.runtime.program import Launch

SOFTWARE, _CACHE = 1, 3
_L1_DATA, _LAST_LEVEL = 0, 2
_READ, _WRITE = 0 << 8, 1 << 8
_ACCESS, _MISS = 0 << 16, 1 << 16

_SYSTEM_CALL = {"x86_64": 298, "aarch64": 241, "riscv64": 241, "ppc64le": 319}
_DISABLED, _EXCLUDE_KERNEL, _EXCLUDE_HYPERVISOR = 1, 1 << 5, 1 << 6
_WITH_TIMES, _CLOSE_ON_EXEC = 3, 8
_DISABLE_ALL, _ENABLE_ALL = 31, 32  # For `prctl`: all the events that this thread opened.
_NO_SUCH_EVENT = (errno.ENOENT, errno.EOPNOTSUPP, errno.EINVAL, errno.ENODEV)

# The system gives events that share a register a few milliseconds each.
_LEAST_SECONDS = 0.1


class Event(NamedTuple):
    kind: int
    config: int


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


def open_event(event: Event, thread: int, period: int = 0) -> int | None:
    """A counter of one thread outside the system, or None if there is no such event.

    It starts stopped. With a `period`, it runs at once, and samples the instruction pointer that often.
    """
    if sys.platform != "linux" or platform.machine() not in _SYSTEM_CALL:
        raise CountersUnavailableError(
            f"the CPU's counters are read on Linux only, on {', '.join(_SYSTEM_CALL)}"
        )
    flags = _DISABLED * (not period) | _EXCLUDE_KERNEL | _EXCLUDE_HYPERVISOR
    attributes = struct.pack(
        "IIQQQQQ16x", event.kind, 64, event.config, period, bool(period), _WITH_TIMES, flags
    )
    numbers = map(ctypes.c_long, (thread, -1, -1, _CLOSE_ON_EXEC))
    call = ctypes.CDLL(None, use_errno=True).syscall
    descriptor: int = call(ctypes.c_long(_SYSTEM_CALL[platform.machine()]), attributes, *numbers)
    if descriptor >= 0:
        return descriptor
    if (code := ctypes.get_errno()) in _NO_SUCH_EVENT:
        return None
    raise CountersUnavailableError(explain(code))


def explain(code: int) -> str:
    reason = f"perf_event_open failed: {os.strerror(code)}"
    if code in (errno.EACCES, errno.EPERM):
        return f"{reason}; it needs kernel.perf_event_paranoid of 2 or less, and in a container CAP_PERFMON"
    return f"{reason}; raise `ulimit -n`" if code == errno.EMFILE else reason
