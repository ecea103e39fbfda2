"""Times several trials in turn, so that a drift in the machine's speed affects them alike."""

import math
from collections.abc import Callable, Sequence
from time import perf_counter

from labkit.profiling.results.measurement import Timing
from labkit.profiling.results.verdict import Verdict, compare_times
from labkit.profiling.trial import Trial

_ROUNDS = 5
_FEWEST_ROUNDS = 3
_MOST_ATTEMPTS = 3
_PATIENCE_SECONDS = 1.0
_ONE_AT_A_TIME = "set up again for each turn, so that only one configuration is in memory"


def time_in_turn(
    trials: Sequence[Trial], second_bar: Callable[[Timing], Timing] = lambda timing: timing
) -> list[Timing]:
    """Returns the time of each one's step. It measures again while the first two are too noisy to compare.

    `second_bar` returns what the chart will show for the second trial, given its new time.
    """
    started = perf_counter()
    timings = _time_once(trials)
    for retries in range(_MOST_ATTEMPTS - 1 if len(trials) > 1 else 0):
        first, second, *_ = timings
        verdict = compare_times(first, second, second_bar(second).median / first.median)
        if verdict is not Verdict.TOO_NOISY or (retries and perf_counter() - started > _PATIENCE_SECONDS):
            break
        for trial in trials:
            trial.discard_samples()
        timings = _time_once(trials)
    return timings


def timing_note(trial: Trial, reference: Trial | None) -> str | None:
    """Says how either was timed, if not in the usual way."""
    theirs = [note for note in reference.timing_notes if note not in trial.timing_notes] if reference else []
    return "; ".join([*trial.timing_notes, *(f"the reference: {note}" for note in theirs)]) or None


def _time_once(trials: Sequence[Trial]) -> list[Timing]:
    if all(trial.can_undo for trial in trials):
        _take_rounds(trials)
    elif len(trials) == 1:
        trials[0].prepare()
        _take_rounds(trials)
    else:
        _take_turns_in_memory(trials)
    return [Timing.of(trial.step_seconds) for trial in trials]


def _take_rounds(trials: Sequence[Trial]) -> None:
    started = perf_counter()
    for done in range(_ROUNDS):
        if done >= _FEWEST_ROUNDS and perf_counter() - started > _PATIENCE_SECONDS:
            break
        for trial in trials:
            trial.time_one_round()


def _take_turns_in_memory(trials: Sequence[Trial]) -> None:
    """Each turn starts with a set-up, so there are two turns, or one if the set-ups are slow."""
    turns = 2 if sum(trial.set_up_seconds for trial in trials) < _PATIENCE_SECONDS else 1
    for trial in trials:
        trial.release()
        trial.timing_notes[_ONE_AT_A_TIME] = None
    for trial in [*trials] * turns:
        for _ in range(math.ceil(_FEWEST_ROUNDS / turns)):
            trial.time_one_round()
        trial.release()
