import numpy as np
import pytest

import labkit as ti
from labkit.profiling import counters
from labkit.runtime.cuda import stream

BLOCKED = [0, 1, 2, 0, 1, 2]


class Watched:
    """A scatter that takes as long as it is told to, on a clock of its own."""

    def __init__(self, **options):
        self.now, self.x = 0.0, ti.field(ti.i32, shape=6)
        self.disorder()
        self.monitor = ti.particles.Monitor(
            self.scatter, self.x, cell_size=1, clock=lambda: self.now, **options
        )

    def disorder(self):
        self.x.from_numpy(np.array([2, 2, 1, 1, 0, 0], np.int32))

    def scatter(self, seconds, work=lambda: None):
        self.now += seconds
        work()
        return self.x.to_numpy().tolist()

    def blockings_after(self, times):
        for seconds in times:
            self.monitor(seconds)
        return self.monitor.blockings


def test_it_blocks_before_the_first_scatter_and_after_a_window_of_slow_ones():
    watched = Watched()
    assert watched.monitor(1.0) == BLOCKED
    watched.disorder()
    assert watched.blockings_after([1.0] * 4 + [1.2] * 20 + [1.3] * 5) == 1
    assert watched.monitor.is_due and watched.x.to_numpy().tolist() != BLOCKED
    assert watched.monitor(1.0) == BLOCKED and watched.monitor.blockings == 2


def test_a_slow_drift_does_not_carry_the_baseline_along():
    watched = Watched(threshold=2)
    assert watched.blockings_after(np.linspace(1, 1.99, 300)) == 1
    assert watched.blockings_after([2.1] * 6) == 2


def test_noise_triggers_nothing():
    rng = np.random.default_rng(0)
    times = 1 + 0.1 * rng.random(2000) + 50 * (rng.random(2000) < 0.05)
    times[99:105], times[500] = (1, 30, 30, 30, 30, 1), 0.01
    assert Watched().blockings_after(times) == 1


def test_a_slowdown_that_blocking_does_not_cure_costs_one_blocking():
    assert Watched().blockings_after([1.0] * 10 + [5.0] * 100) == 2


def test_a_call_that_compiles_is_left_out():
    watched = Watched(window=1)

    @ti.kernel
    def fresh():
        pass

    watched.monitor(100.0, work=fresh)
    assert watched.monitor.seconds == 100 and watched.monitor.baseline == np.inf
    watched.monitor(1.0, work=fresh)
    assert watched.monitor.baseline == 1


def test_only_the_scatters_own_share_of_a_queue_is_timed(monkeypatch):
    watched, queued = Watched(), [40.0]

    def wait():
        watched.now += sum(queued)
        queued.clear()

    watched.monitor(1.0)
    monkeypatch.setattr(stream, "synchronize", wait)
    watched.monitor(0.0, work=lambda: queued.append(2.0))
    assert watched.monitor.seconds == 2


def test_the_count_may_change():
    counts = iter([4, 6])
    watched = Watched(window=1, count=lambda: next(counts))
    assert watched.monitor(1.0) == [1, 2, 1, 2, 0, 0]
    watched.monitor(2.0)
    assert watched.monitor(1.0) == BLOCKED


def test_repeats_in_the_lab_leave_no_trace_in_it():
    watched = Watched()
    counters.count(lambda: watched.monitor(1.0), source="simulated")
    assert watched.monitor.blockings == 0 and watched.x.to_numpy().tolist() != BLOCKED


@pytest.mark.parametrize("options", [{"threshold": 1}, {"threshold": np.nan}, {"window": 0}, {"origin": "a"}])
def test_bad_options_are_refused_at_once(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        Watched(**options)
