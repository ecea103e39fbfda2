"""Runs the search within a time budget, confirms the winner, and gives the patch for it."""

import contextlib
import math
import numbers
import statistics
import textwrap
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from time import monotonic
from typing import Any, Protocol

from labkit.profiling.jobs import Result
from labkit.profiling.knobs import KNOBS, key_of, show_value, shown_name
from labkit.profiling.results.measurement import Measurement, Timing
from labkit.profiling.sandbox.chunks import Budget
from labkit.profiling.sandbox.isolation import Sandbox
from labkit.profiling.timing import time_in_turn, timing_note
from labkit.profiling.trial import Trial
from labkit.profiling.tuning.emit_source import patch_for
from labkit.profiling.tuning.patch import Patch
from labkit.profiling.tuning.search import Search
from labkit.profiling.tuning.space import Space, without_loop_choices
from labkit.profiling.tuning.survey import survey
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
# Choosing, confirming and counting the winner take about as long as this many measurements.
_RESERVED_MEASUREMENTS = 9
_MOST_RESERVED_SHARE = 0.4
# A configuration with fewer changes is a finalist within the first ratio, and wins within the second.
_CLOSE, _TIED = 1.15, 1.03
_PENALTY = 1.02  # For each new value in a configuration, or noise would let useless ones pile up.
_MOST_CONFIRMATIONS = 2  # On a busy machine, the first choice may have been lucky twice.
# A step this long is first timed briefly on its own, and dropped if it takes this many times the best.
_LEAST_SCREENED_MS, _HOPELESS = 5.0, 1.5
_TEXT_WIDTH = 100

_Cost = tuple[float, dict[str, float]]
"""The time of a step, and that of each of its kernels."""


@dataclass(frozen=True, repr=False)
class Tuning:
    """The result of a search. `changes` is how the winner differs from the start, and is empty if none won.

    The times were taken in turn, after the winner had been chosen. `tried` of the `space` were measured.
    """

    changes: dict[str, Any]
    start_ms: float
    step_ms: float
    edits: Patch
    why: str
    tried: int
    space: Space

    @property
    def speedup(self) -> float:
        return self.start_ms / self.step_ms

    @property
    def code(self) -> str:
        """The lines to paste, under comments that say where they go."""
        return self.edits.code

    @property
    def patch(self) -> str:
        """The same changes as a unified diff. Its paths start from `edits.folder`."""
        return self.edits.diff

    @property
    def summary(self) -> str:
        """The winner, its gain and the reason."""
        tried = f"Tried {self.tried} of {self.space}."
        if not self.changes:
            return f"{tried} {self.why}"
        winner = ", ".join(f"{name}={show_value(key_of(name, ()), it)}" for name, it in self.changes.items())
        times = f"{self.step_ms:.3g} ms against {self.start_ms:.3g} ms as written, {self.speedup:.3g}× faster"
        lines = (f"{tried} The winner is {winner}.", f"Timed again in turn: {times}.", self.why)
        return "\n".join(textwrap.fill(line, _TEXT_WIDTH, break_long_words=False) for line in lines)

    def __str__(self) -> str:
        return "\n\n".join(filter(None, (self.summary, self.code)))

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
    space = Space(lab.perform(survey, arches), listed, lab.as_written)
    evaluator = _Evaluator(lab, start)
    probes = space.probes(_kernel_times(start))
    search = Search(space.sizes, probes, [axis.kernels for axis in space.axes])
    for point in search:
        reserve = min(_RESERVED_MEASUREMENTS * evaluator.seconds_each, _MOST_RESERVED_SHARE * budget_s)
        if any(point) and monotonic() + reserve > started + budget_s:
            break
        report("searching", (monotonic() - started) / budget_s)
        cost, parts = evaluator.cost_of(space.configuration(point))
        search.record(point, cost * _PENALTY ** space.count_values(point), parts)
    # A move that changes all fields or loops at once also changes some that do not matter.
    best = min(search.costs, key=search.costs.__getitem__)
    pruned = evaluator.measure(space.configuration(search.pruned(best, _TIED - 1)))
    tried = evaluator.rows

    report("timing again", 1)
    faster = [each for each in tried if _may_win(each, start) and _cost(each) < 1]
    finalists = [*_finalists(faster), *[pruned] * (pruned in faster)]
    candidates = [(each.pinned, space.without_idle_choices(each)) for each in finalists]
    # Noise can let a choice for loops ride along with the layout that made the gain.
    candidates += [(pinned, without_loop_choices(changes)) for pinned, changes in candidates[:1]]
    winner, edits = _choose_winner(lab, start, candidates)
    report("counting", 1)
    lab.add_counts(start)
    lab.add_counts(winner)
    lab.announce(winner)
    assert winner.step is not None
    why = explain(start, winner) if winner.changes else "None whose result matches beats the code as written."
    if unproven := next((each for each in tried if each.proves_nothing and not each.may_win), None):
        reason = unproven.findings.why_unproven
        why += f" Values of variables were passed over: their match proves nothing, because {reason}."
    elif winner.changes and winner.proves_nothing:
        why += f" Its match proves nothing, because {winner.findings.why_unproven}."
    times = (winner.baseline_step or winner.step).median, winner.step.median
    changes = {shown_name(key, lab.as_written): value for key, value in winner.changes.items()}
    return Tuning(changes, *times, edits, why, len(evaluator.costs), space)


class _Evaluator:
    """Finds the cost of each configuration: its times, over the reference's time at that moment."""

    def __init__(self, lab: Lab, start: Measurement) -> None:
        self._lab, self._start = lab, start
        self._reference_ms, self._durations = _quiet_time(start), [0.0]
        self.rows: dict[Measurement, None] = {}
        self.costs: dict[str, _Cost] = {}
        """By the text of the configuration, which several points of the space may share."""

    @property
    def seconds_each(self) -> float:
        """How long a full measurement takes."""
        return statistics.fmean(self._durations)

    def cost_of(self, configuration: dict[str, Any]) -> _Cost:
        if repr(configuration) not in self.costs and not self._is_hopeless(configuration):
            self.measure(configuration)
        return self.costs[repr(configuration)]

    def measure(self, configuration: dict[str, Any]) -> Measurement:
        started = monotonic()
        self.rows[row := self._lab.measure(configuration)] = None
        self._durations.append(monotonic() - started)
        if row.baseline is self._start and row.baseline_step:
            self._reference_ms = row.baseline_step.low
        step_ms = _quiet_time(row) if _may_win(row, self._start) else math.inf
        self._keep(configuration, step_ms, _kernel_times(row))
        return row

    def _is_hopeless(self, configuration: dict[str, Any]) -> bool:
        """Times one round. The time model would take longer, as it also has to compile and run the step."""
        best_ms = min((cost for cost, _ in self.costs.values()), default=0) * self._reference_ms
        if best_ms < _LEAST_SCREENED_MS or configuration.keys() - KNOBS.keys():
            return False
        times = self._lab.perform(_time_briefly, configuration)
        if times is None or times[0] <= _HOPELESS * best_ms:
            return False
        self._keep(configuration, *times)
        return True

    def _keep(self, configuration: dict[str, Any], step_ms: float, kernel_ms: dict[str, float]) -> None:
        parts = {name: time / self._reference_ms for name, time in kernel_ms.items()}
        self.costs[repr(configuration)] = step_ms / self._reference_ms, parts


def _time_briefly(sandbox: Sandbox, settings: dict[str, Any]) -> _Cost | None:
    """The lowest milliseconds of one round. None if it fails, which the full measurement will report."""
    with contextlib.suppress(MemoryError), sandbox.repeats(settings) as guard, contextlib.suppress(Exception):
        trial = Trial(sandbox, guard, settings, budget=Budget())
        trial.time_one_round()
        kernels = Counter(program.name for program in trial.launches.elements())
        cost = (
            1e3 * min(trial.step_seconds),
            {name: 1e3 * min(seconds) * kernels[name] for name, seconds in trial.launch_seconds.items()},
        )
        del trial  # Its fields are collected when the repeats end.
        return cost
    return None


def _may_win(measurement: Measurement, start: Measurement) -> bool:
    """One of another problem size has another baseline."""
    return (measurement.baseline or measurement) is start and measurement.may_win


def _kernel_times(measurement: Measurement) -> dict[str, float]:
    """Each kernel's part of the step's time."""
    times = {kernel.name: kernel.time.low * kernel.launches for kernel in measurement.kernels}
    return {name: time for name, time in times.items() if time > 0}


def _quiet_time(measurement: Measurement) -> float:
    """The first quartile of its times, since other work on the machine only adds time."""
    return measurement.step.low if measurement.step else math.inf


def _cost(measurement: Measurement) -> float:
    """Its time over that of the reference beside it, so that the machine's drift cancels."""
    return 1 / measurement.speedup if measurement.speedup else math.inf


def _choose_winner(
    lab: Lab, start: Measurement, finalists: Sequence[tuple[dict[str, Any], dict[str, Any]]]
) -> tuple[Measurement, Patch]:
    """Times the finalists, which are pinned values and changes, and then the winner again.

    The lowest of many noisy times is too low, so neither the choice nor the reported gain may rest on it.
    """
    finalists = list({repr(each): each for each in finalists if each[1]}.values())
    if len(finalists) > 1:
        times = [each.median for each in lab.perform(time_together, [a | b for a, b in finalists])]
        ranks = [
            (max(time, _TIED * min(times)), _complexity(it[1]), time)
            for it, time in zip(finalists, times, strict=True)
        ]
        finalists = [finalists[at] for at in sorted(range(len(ranks)), key=ranks.__getitem__)]
    for _, changes in finalists[:_MOST_CONFIRMATIONS]:
        if _may_win(winner := lab.measure(changes), start):
            winner.baseline_step, step, launches, winner.timing_note, edits = lab.perform(
                _confirm, winner.pinned, winner.changes
            )
            winner.set_times(step, launches)
            if edits and not winner.within_noise and _cost(winner) < 1:
                return winner, edits
    return start, Patch()


def _finalists(faster: Sequence[Measurement]) -> list[Measurement]:
    """The fastest by time and by speed-up, and for each the one with the fewest changes that comes close."""
    chosen = []
    for score, count in ((_quiet_time, 3), (_cost, 1)):
        ranked = sorted(faster, key=score)
        close = [each for each in ranked if score(each) <= _CLOSE * score(ranked[0])]
        chosen += [*ranked[:count], *sorted(close, key=lambda each: _complexity(each.changes))[:1]]
    return list(dict.fromkeys(chosen))


def _complexity(changes: Mapping[str, Any]) -> int:
    """The number of choices that a configuration makes."""
    texts = "".join(str(changes.get(key_of(name, ()))) for name in ("layout", "loops"))
    return len(changes) + texts.count("+") + texts.count(";")


def time_together(sandbox: Sandbox, every: Sequence[dict[str, Any]]) -> list[Timing]:
    """Times each configuration in turn with the first, so that only two are in memory at once."""
    timings: list[Timing] = []
    for settings in every[1:]:
        with sandbox.repeats([every[0], settings]) as guard:
            first, other = time_in_turn([Trial(sandbox, guard, each) for each in (every[0], settings)])
        timings = timings or [first]
        timings.append(Timing(*(time * timings[0].median / first.median for time in other)))
    return timings


def _confirm(
    sandbox: Sandbox, pinned: dict[str, Any], changes: dict[str, Any]
) -> tuple[Timing, Timing, dict[str, Timing], str | None, Patch]:
    """The times of the start, the winner and its kernels, a note on the timing, and the winner's patch."""
    with sandbox.repeats(changes) as guard:
        trials = [Trial(sandbox, guard, each) for each in ({}, pinned | changes)]
        edits = patch_for(sandbox.workload, trials[1], pinned | changes)
        before, after = time_in_turn(trials)
        return before, after, trials[1].launch_times(), timing_note(trials[1], trials[0]), edits
