"""Verdicts on times, under a clock that the step itself advances."""

import itertools
from unittest.mock import Mock

import pandas as pd
import pytest

import labkit as ti
from labkit.profiling import Experiment, timing, trial
from labkit.profiling.results.measurement import Timing
from labkit.profiling.results.verdict import compare_times
from labkit.runtime import backends
from labkit.runtime.program import Launch
from labkit.viz.panel import chart, views

MOST_ATTEMPTS = timing._MOST_ATTEMPTS


@pytest.fixture
def clock(no_retries, monkeypatch):
    """`clock.advance(seconds)` moves it. The lab does not restore a `Mock` between runs."""
    monkeypatch.setattr(timing, "_MOST_ATTEMPTS", MOST_ATTEMPTS)
    clock = Mock(now=0.0, attempts=0)
    clock.advance = lambda seconds: setattr(clock, "now", clock.now + seconds)
    monkeypatch.setattr(trial, "perf_counter", lambda: clock.now)
    monkeypatch.setattr(timing, "perf_counter", lambda: 0)
    monkeypatch.setattr(backends, "time", Mock(perf_counter=lambda: clock.now))
    time_once = timing._time_once

    def counted(trials):
        clock.attempts += 1
        return time_once(trials)

    monkeypatch.setattr(timing, "_time_once", counted)
    return clock


@ti.kernel
def add(x: ti.template()):
    for i in x:
        x[i] += 1


def experiment(clock, seconds):
    """A step takes `seconds(variant)`."""
    clock.seconds = seconds

    def setup(variant=0):
        x = ti.field(int, 2)
        return lambda: (add(x), clock.advance(clock.seconds(variant)))

    return Experiment(setup, counters="off")


@pytest.mark.parametrize(
    ("step", "bars", "verdict"),
    [
        ((0.49, 0.5, 0.51), None, "faster"),
        ((1.9, 2, 2.1), 0.6, "slower"),
        ((0.97, 0.97, 0.97), None, "within noise"),
        ((0.7, 0.85, 1.0), None, "within noise"),
        ((0.89, 0.9, 0.91), 0.95, "within noise"),
        ((0.9, 12, 30), None, "too noisy"),
        ((0.04, 0.04, 0.04), 0.9, "too noisy"),
        ((0.04, 0.04, 0.04), 2, "too noisy"),
        ((1, 1, 1), 0.3, "too noisy"),
    ],
)
def test_a_verdict_needs_both_the_samples_and_the_bars(step, bars, verdict):
    assert compare_times(Timing(*step), Timing(0.99, 1, 1.01), bars) == verdict


def test_a_quiet_machine_is_measured_once(clock):
    lab = experiment(clock, [1, 0.5, 2, 1.01].__getitem__)
    lab.sweep(variant=[1, 2, 3, 4])

    assert lab.results.verdict.tolist() == [pd.NA, "faster", "slower", "within noise", "failed"]
    assert clock.attempts == 4


def test_a_busy_moment_is_measured_again(clock):
    lab = experiment(clock, lambda variant: 1.1 if variant else 25 if clock.attempts == 2 else 1)
    (row,) = lab.run(variant=1).itertuples()

    assert (row.verdict, clock.attempts) == ("slower", 3) and row.speedup == pytest.approx(1 / 1.1)
    assert lab.results.step_ms[0] == pytest.approx(1000)


def test_a_busy_first_measurement_does_not_stay_as_the_references_bar(clock):
    lab = experiment(clock, lambda variant: 2 if variant else 25 if clock.attempts == 1 else 1)

    assert lab.run(variant=1).verdict[0] == "slower" and lab.results.step_ms[0] == pytest.approx(1000)


@pytest.mark.parametrize("noise", ["in the reference", "in the samples"])
def test_lasting_noise_is_called_so_everywhere(clock, noise):
    spikes = itertools.cycle([1, 19, 19, 1, 19])
    seconds = {
        "in the reference": lambda variant: 1.1 if variant else 25 if clock.attempts > 1 else 1,
        "in the samples": lambda variant: next(spikes) if variant else 1.5,
    }
    lab = experiment(clock, seconds[noise])

    assert lab.run(variant=1).verdict[0] == "too noisy" and clock.attempts == 4
    row = lab.measurements[1]
    assert chart.verdict(row)[0] == "too noisy" and ": too noisy." in views.status_html(row, "")


def test_the_time_of_a_step_leaves_out_that_of_timing_its_launches(clock, monkeypatch):
    def setup():
        x = ti.field(int, 2)
        return lambda: [(add(x), clock.advance(2e-6)) for _ in range(100)]

    run = Launch.run
    monkeypatch.setattr(Launch, "run", lambda launch: clock.advance(3e-6) or run(launch))
    (row,) = Experiment(setup, counters="off").results.itertuples()

    assert row.step_ms == pytest.approx(0.2) and row.launches == 100


def test_after_tuning_a_kernel_has_the_time_that_was_taken_with_its_step(monkeypatch):
    def made_up(self):
        number = vars(self).setdefault("number", next(numbers))  # No two trials take the same time.
        seconds = 1e-3 + 1e-6 * number if self._settings else 9e-3
        self.step_seconds.append(seconds)
        self.launch_seconds["add"].append(0.9 * seconds)

    def setup():
        x = ti.field(int, (4, 4))

        @ti.kernel
        def add():
            for i, j in x:
                x[i, j] += 1

        return add

    numbers = itertools.count()
    monkeypatch.setattr(trial.Trial, "time_one_round", made_up)
    monkeypatch.setattr(timing, "perf_counter", lambda: 0)
    lab = Experiment(setup, counters="off")
    assert lab.tune(budget_s=1e6, layout=["column_major"], block_dim=[], bls=[]).changes

    assert lab.tuning.step_ms in lab.results.step_ms.tolist()
    assert (lab.results.time_ms / lab.results.step_ms).tolist() == pytest.approx([0.9] * len(lab.results))
