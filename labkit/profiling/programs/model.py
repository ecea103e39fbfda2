"""Runs the time model on one launch of each kernel of a frame, within a bounded time."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypeVar, cast

from labkit.base.scalars import Number
from labkit.profiling.counters.counts import ACCESSES, Counts, TaskCounts, TaskKey
from labkit.profiling.counters.replay import Replay, replaying
from labkit.profiling.counters.sources import Method
from labkit.profiling.counters.time_model.executed import count_instructions
from labkit.profiling.counters.time_model.limits import machine_limits
from labkit.profiling.counters.time_model.prediction import Prediction, predict
from labkit.profiling.programs.frame import Frame
from labkit.profiling.results.measurement import described
from labkit.runtime.launch_hook import LaunchRunner
from labkit.runtime.program import Launch, Program
from labkit.runtime.progress import Progress

MOST_SECONDS = 15.0

_Value = TypeVar("_Value")


@dataclass
class FrameModel:
    """`predictions` are for one launch, by program and task. `warps` has the counts of a frame on a GPU.

    `accesses` has those of a launch of each kernel, unless simulating was given up. `notes` has caveats.
    """

    predictions: dict[tuple[Program, int], Prediction] = field(default_factory=dict)
    warps: Mapping[TaskKey, TaskCounts] = field(default_factory=dict)
    accesses: Mapping[str, float] = field(default_factory=dict)
    launch_seconds: float = 0.0
    """The cost of a launch, which a kernel's first prediction includes and the loops' timers do not."""
    notes: list[str] = field(default_factory=list)


class _OutOfTimeError(Exception):
    pass


class _FirstLaunches:
    """A replay in which a counter gets only the first launch of each program. The others just run."""

    def __init__(self, replay: Replay) -> None:
        self._replay = replay

    def run(self, runner: LaunchRunner) -> None:
        seen = set[Program]()

        def first_only(launch: Launch) -> tuple[Number, ...]:
            if launch.program in seen:
                return launch.run()
            seen.add(launch.program)
            return runner(launch)

        self._replay.run(first_only)

    def __getattr__(self, name: str) -> object:
        return getattr(self._replay, name)


def model_frame(frame: Frame, progress: Progress) -> FrameModel:
    """It never raises. A failure or an interrupt must not cost the user the measured times."""
    model = FrameModel()
    try:
        progress("Finding what limits each loop", None)
        with frame.entered(), replaying(frame.step, {}) as replay:
            sample, programs = cast(Replay, _FirstLaunches(replay)), list(replay.launches)
            executed = {} if replay.for_gpu else count_instructions(sample.run)
            try:
                counts = _simulate(sample, progress)
                model.accesses, tasks = _accesses(counts), counts.tasks
            except _OutOfTimeError:
                tasks = {}
                model.notes.append(
                    f"Simulating memory was given up after {MOST_SECONDS:g} s, so causes leave it out."
                )
            if replay.for_gpu:
                model.warps = tasks
        del replay, sample  # Measuring the limits takes memory of its own.
        if executed:
            limits = machine_limits(progress=progress)
            for key, each in predict(_by_program(executed), _by_program(tasks), limits).items():
                model.predictions[programs[key.program], key.task] = each
            model.launch_seconds = limits.alone["launch"]
            if limits.was_busy:
                model.notes.append(
                    "The machine was busy when its limits were measured, so causes may be wrong."
                )
    except KeyboardInterrupt:
        model.notes.append("The search for causes was interrupted.")
    except Exception as error:
        model.notes.append(f"No causes are given, because repeating the frame raises {described(error)}")
    return model


def _simulate(replay: Replay, progress: Progress) -> Counts:
    deadline = time.monotonic() + MOST_SECONDS

    def report(text: str, share: float | None) -> None:
        if time.monotonic() > deadline:
            raise _OutOfTimeError
        progress(text, share)

    return Method("simulated").count(replay, report)


def _accesses(counts: Counts) -> dict[str, float]:
    return {row["kernel"]: sum(row.get(name, 0) for name in ACCESSES) for row in counts.rows(["kernel"])}


def _by_program(tasks: Mapping[TaskKey, _Value]) -> dict[TaskKey, _Value]:
    """`predict` averages over the programs of one name, as of two classes' `step`. This parts them."""
    return {key._replace(kernel=str(key.program)): each for key, each in tasks.items()}
