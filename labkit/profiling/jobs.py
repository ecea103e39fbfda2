"""Timing and counting one configuration, which is the same here and on a Dask worker."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

from labkit.profiling.counters.counts import CountersUnavailableError, Counts
from labkit.profiling.counters.replay import Replay
from labkit.profiling.counters.sources import Method
from labkit.profiling.knobs import Traits
from labkit.profiling.recording import measure
from labkit.profiling.results.measurement import Measurement, described
from labkit.profiling.sandbox.isolation import Sandbox, exclusive
from labkit.profiling.versions import VERSION
from labkit.runtime.progress import Progress, console_progress

Result = TypeVar("Result")
Answer = tuple[Measurement, Traits | None]
"""A configuration that failed has no traits."""


class CannotSendError(ValueError):
    """The workload cannot go to the workers."""


class Request(NamedTuple):
    """A configuration to measure. See `Measurement` for `changes` and `pinned`."""

    changes: dict[str, Any]
    pinned: dict[str, Any]
    as_written: dict[str, Any]

    def failed(self, error: Exception) -> Answer:
        return Measurement(
            self.changes, self.as_written | self.changes, described(error), pinned=self.pinned
        ), None


def time_one(sandbox: Sandbox, request: Request, baselines: Sequence[Measurement]) -> Answer:
    versions = [request.pinned.get(VERSION), *(each.other_version for each in baselines)]
    try:
        with sandbox.repeats([request.changes, *versions]) as guard:
            try:
                return measure(sandbox, guard, request.changes, request.pinned, baselines)
            except Exception as error:  # Caught here, so that its frames are gone when fields are collected.
                return request.failed(error)
    except MemoryError as error:
        return request.failed(error)


def count(sandbox: Sandbox, method: Method, settings: dict[str, Any], progress: Progress | None) -> Counts:
    with exclusive, console_progress() as console, sandbox.repeats(settings) as guard:
        return method.count(Replay(sandbox, guard, settings), progress or console)


def add_counts(sandbox: Sandbox, method: Method, measurement: Measurement, progress: Progress | None) -> None:
    try:
        measurement.counts = count(sandbox, method, measurement.pinned | measurement.changes, progress)
    except CountersUnavailableError as error:
        measurement.counter_error = str(error)
    except Exception as error:
        measurement.counter_error = described(error)
