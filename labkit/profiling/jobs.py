"""Timing and counting one configuration, which is the same here and on a Dask worker."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

from labkit.profiling.counters.counts import CountersUnavailableError, Counts, TaskCounts, TaskKey
from labkit.profiling.counters.replay import Replay
from labkit.profiling.counters.sources import Method
from labkit.profiling.counters.time_model.executed import count_instructions
from labkit.profiling.counters.time_model.limits import machine_limits
from labkit.profiling.counters.time_model.prediction import Prediction, predict
from labkit.profiling.knobs import Traits
from labkit.profiling.recording import measure
from labkit.profiling.results.measurement import Measurement, described
from labkit.profiling.sandbox.isolation import Sandbox, exclusive
from labkit.profiling.times import line_times
from labkit.profiling.times.line_times import LineTime
from labkit.profiling.times.profiler import Assembly, Profiler
from labkit.profiling.versions import VERSION
from labkit.runtime.progress import Progress, console_progress

_SAMPLED_SECONDS, _SAMPLES_PER_SECOND = 0.15, 7919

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
    with console_progress() as console, _replaying(sandbox, settings) as replay:
        return method.count(replay, progress or console)


@contextmanager
def _replaying(sandbox: Sandbox, settings: dict[str, Any]) -> Iterator[Replay]:
    with exclusive, sandbox.repeats(settings) as guard:
        yield Replay(sandbox, guard, settings)


def add_counts(sandbox: Sandbox, method: Method, measurement: Measurement, progress: Progress | None) -> None:
    """With the time model's prediction, where there can be one."""
    try:
        with (
            _replaying(sandbox, measurement.pinned | measurement.changes) as replay,
            console_progress() as console,
        ):
            measurement.counts = counts = method.count(replay, progress or console)
            # The model takes one launch at a time, and a fused block interleaves them.
            has_model = method.models_time and not (replay.for_gpu or replay.is_fused)
            executed = count_instructions(replay.run) if has_model else {}
        del replay  # Measuring the limits takes memory of its own.
        if executed:
            measurement.limits = limits = machine_limits(progress=progress)
            measurement.model = predict(executed, counts.tasks, limits)
    except CountersUnavailableError as error:
        measurement.counter_error = str(error)
    except Exception as error:
        measurement.counter_error = described(error)


def time_lines(
    sandbox: Sandbox,
    settings: dict[str, Any],
    counted: Mapping[TaskKey, TaskCounts],
    model: Mapping[TaskKey, Prediction],
) -> tuple[list[LineTime], Assembly]:
    """The shares of the loops and lines in each kernel's time. On a GPU they are modelled."""
    with _replaying(sandbox, settings) as replay:
        if replay.for_gpu:
            counted = counted or Method("simulated").count(replay, lambda *_: None).tasks
            return list(line_times.from_warps(counted)), {}
        profiler = Profiler(replay.config.options.threads, _SAMPLES_PER_SECOND)
        replay.run(lambda launch: launch.run())
        with profiler.running():
            deadline = time.perf_counter() + _SAMPLED_SECONDS
            while time.perf_counter() < deadline:
                replay.run_as_timed(profiler.launch)
        profile = profiler.profile()
        if profile.why_unsampled and not model:
            model = predict(count_instructions(replay.run), {}, machine_limits())
    return list(line_times.from_profile(profile, model)), profile.assembly
