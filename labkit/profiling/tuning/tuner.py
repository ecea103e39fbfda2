"""Spends a budget on the search, times the best again, and says what to paste."""

import math
import numbers
import statistics
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from time import monotonic
from typing import Any, Protocol

from labkit.profiling.jobs import Result
from labkit.profiling.knobs import show_setting
from labkit.profiling.results.measurement import Measurement, Timing
from labkit.profiling.sandbox.isolation import Sandbox
from labkit.profiling.timing import time_in_turn, timing_note
from labkit.profiling.trial import Trial
from labkit.profiling.tuning.emit_source import code_for
from labkit.profiling.tuning.search import Search
from labkit.profiling.tuning.space import Space, space_for, usual_axes
from labkit.profiling.tuning.why import explain
from labkit.runtime.progress import Progress


class Lab(Protocol):
    """What the tuner uses of an `Experiment`."""

    as_written: dict[str, Any]

    def measure(self, configuration: Mapping[str, Any]) -> Measurement: ...
    def add_counts(self, measurement: Measurement) -> None: ...
    def announce(self, measurement: Measurement) -> Measurement: ...
    def perform(self, job: Callable[..., Result], *args: Any) -> Result: ...


DEFAULT_BUDGET_S = 30.0
# The finals and the counting take about as long as this many measurements.
_RESERVED_MEASUREMENTS = 8
_MOST_RESERVED_SHARE = 0.4
# A configuration with fewer changes enters the finals within the first ratio, and wins within the second.
_CLOSE, _TIED = 1.15, 1.03
_TEXT_WIDTH = 100


@dataclass(frozen=True, repr=False)
class Tuning:
    """`changes` is how the winner differs from the start, and `code` what to paste. Both may be empty.

    The times were taken in turn, after the winner had been chosen. `tried` of the `space` were measured.
    """

    changes: dict[str, Any]
    start_ms: float
    step_ms: float
    code: str
    why: str
    tried: int
    space: Space

    @property
    def speedup(self) -> float:
        return self.start_ms / self.step_ms

    def __str__(self) -> str:
        tried = f"Tried {self.tried} of {len(self.space):,} configurations."
        if not self.changes:
            return f"{tried} {self.why}"
        winner = ", ".join(show_setting(name, value, self.changes) for name, value in self.changes.items())
        times = f"{self.step_ms:.3g} ms against {self.start_ms:.3g} ms as written, {self.speedup:.3g}× faster"
        why = textwrap.fill(self.why, _TEXT_WIDTH)
        return f"{tried} The winner is {winner}.\nTimed again in turn: {times}.\n{why}\n\n{self.code}"

    def __repr__(self) -> str:
        return f"<Tuning: {self.changes or 'as written'}, {self.speedup:.3g}×; see .code and .why>"


def check_budget(budget_s: Any) -> float:
    if not isinstance(budget_s, numbers.Real) or not 0 < float(budget_s) < math.inf:
        raise ValueError(f"the budget is a positive number of seconds, not {budget_s!r}")
    return float(budget_s)


def check_searchable(names: Mapping[str, object]) -> None:
    if "without" in names:
        raise ValueError("`without` is for ablations and gives nothing to paste; sweep it instead")


def tune(lab: Lab, budget_s: float, listed: Mapping[str, Sequence[Any]], progress: Progress | None) -> Tuning:
    budget_s, started, report = check_budget(budget_s), monotonic(), progress or (lambda *_: None)
    check_searchable(listed)
    start = lab.measure({name: lab.as_written[name] for name in listed})
    if start.step is None:
        raise RuntimeError(f"there is nothing to tune, because the reference failed: {start.error}")
    arches = [*listed.get("arch", ()), lab.as_written["arch"]]
    space = space_for(lab.perform(usual_axes, arches), listed, lab.as_written)
    search, durations, contenders, why_unproven = Search(space.sizes), [0.0], [], ""
    for point in search:
        now = monotonic()
        reserve = min(_RESERVED_MEASUREMENTS * statistics.fmean(durations), _MOST_RESERVED_SHARE * budget_s)
        if any(point) and now + reserve > started + budget_s:
            break
        report("searching", (now - started) / budget_s)
        measurement = lab.measure(space.configuration(point))
        durations.append(monotonic() - now)
        may_win = (measurement.baseline or measurement) is start and measurement.may_win
        search.costs[point] = _quiet_time(measurement) if may_win else math.inf
        if measurement.proves_nothing and not measurement.may_win:
            why_unproven = measurement.findings.why_unproven
        contenders += [measurement] * (may_win and measurement is not start)

    report("timing again", 1)
    winner, code = _play_finals(lab, start, contenders)
    report("counting", 1)
    lab.add_counts(start)
    lab.add_counts(winner)
    lab.announce(winner)
    assert winner.step is not None
    why = explain(start, winner) if winner.changes else "None whose result matches beats the code as written."
    if why_unproven:
        why += f" Values of variables were passed over: their match proves nothing, because {why_unproven}."
    elif winner.changes and winner.proves_nothing:
        why += f" Its match proves nothing, because {winner.findings.why_unproven}."
    times = (winner.baseline_step or winner.step).median, winner.step.median
    return Tuning(dict(winner.changes), *times, code, why, len(search.costs), space)


def _quiet_time(measurement: Measurement) -> float:
    """Steers the search. Other work only adds time, and a poor reference would add its own noise."""
    return measurement.step.low if measurement.step else math.inf


def _cost(measurement: Measurement) -> float:
    """Its time over that of the reference beside it, so that the machine's drift cancels."""
    return 1 / measurement.speedup if measurement.speedup else math.inf


def _play_finals(lab: Lab, start: Measurement, contenders: Sequence[Measurement]) -> tuple[Measurement, str]:
    """The best of many noisy times is a lucky one, so neither the choice nor the gain rests on it."""
    finalists = _finalists([each for each in contenders if _cost(each) < 1])
    if not finalists:
        return start, ""
    winner = finalists[0]
    if len(finalists) > 1:
        timings = lab.perform(time_together, [each.pinned | each.changes for each in finalists])
        times = {each: timing.median for each, timing in zip(finalists, timings, strict=True)}
        tied = [each for each in finalists if times[each] <= _TIED * min(times.values())]
        winner = min(tied, key=lambda each: (_complexity(each), times[each]))
    winner.baseline_step, step, launches, winner.timing_note, code = lab.perform(
        _confirm, winner.pinned, winner.changes
    )
    winner.set_times(step, launches)
    return (start, "") if winner.within_noise or _cost(winner) > 1 else (winner, code)


def _finalists(faster: Sequence[Measurement]) -> list[Measurement]:
    """The best by the clock, the best against the reference, and the plainest that comes close to either."""
    chosen = []
    for score, count in ((_quiet_time, 3), (_cost, 1)):
        ranked = sorted(faster, key=score)
        close = [each for each in ranked if score(each) <= _CLOSE * score(ranked[0])]
        chosen += [*ranked[:count], *sorted(close, key=_complexity)[:1]]
    return list(dict.fromkeys(chosen))


def _complexity(measurement: Measurement) -> int:
    return len(measurement.changes) + str(measurement.changes.get("layout")).count("+")


def time_together(sandbox: Sandbox, every: Sequence[dict[str, Any]]) -> list[Timing]:
    """Each takes turns with the first, so that no more than two are in memory, as in any measurement."""
    timings: list[Timing] = []
    for settings in every[1:]:
        with sandbox.repeats([every[0], settings]) as guard:
            first, other = time_in_turn([Trial(sandbox, guard, each) for each in (every[0], settings)])
        timings = timings or [first]
        timings.append(Timing(*(time * timings[0].median / first.median for time in other)))
    return timings


def _confirm(
    sandbox: Sandbox, pinned: dict[str, Any], changes: dict[str, Any]
) -> tuple[Timing, Timing, dict[str, Timing], str | None, str]:
    """The times of the start, the winner and its kernels, a note on the timing, and the code to paste."""
    with sandbox.repeats(changes) as guard:
        trials = [Trial(sandbox, guard, each) for each in ({}, pinned | changes)]
        code = code_for(trials[1], pinned | changes)
        before, after = time_in_turn(trials)
        return before, after, trials[1].launch_times(), timing_note(trials[1], trials[0]), code
