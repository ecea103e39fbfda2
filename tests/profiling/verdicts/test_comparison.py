import numpy as np
import pytest

from labkit.profiling.results.measurement import Measurement, Timing
from labkit.profiling.verdicts.comparison import Comparison, same_size


def agreement(a, b, dtype=np.float32):
    return Comparison(np.array(a, dtype), np.array(b, dtype)).agreement


@pytest.mark.parametrize(
    ("result", "reference", "matches"),
    [
        ([1.000001, 2], [1, 2], True),
        ([1.01, 2], [1, 2], False),
        ([1e-8, 1, 1], [0, 1, 1], True),
        ([2e-20, 1e-20], [1e-20, 1e-20], False),
        ([1, 1, 1, 2, 1e30], [1, 1, 1, 1, 1e30], False),
        ([np.nan, np.inf], [np.nan, np.inf], True),
        ([np.nan, 1], [1, 1], False),
        ([1, 1], [np.inf, 1], False),
        ([-np.inf], [np.inf], False),
        (1.5, 1.0, False),
        ([], [], True),
    ],
)
def test_floats_may_differ_by_rounding_only(result, reference, matches):
    assert agreement(result, reference).matches is matches


def test_the_coarser_type_sets_the_tolerance():
    assert not agreement([1 + 1e-7], [1], np.float64).matches
    assert Comparison(np.array([0.1], np.float32), np.array([0.1])).agreement.matches


def test_integers_must_be_equal():
    assert agreement([5, 7], [5, 4], np.uint8) == (False, 3)
    assert not agreement([2**62 + 1], [2**62], np.int64).matches


def test_sizes_are_told_apart_by_name_or_else_by_shapes():
    assert same_size({"x": (4,), "extra": (9,)}, {"x": (4,)})
    assert not same_size({"x": (4,), "y": (8,)}, {"x": (8,), "y": (4,)})
    assert same_size({"xs": (4,), "ys": (4,)}, {"points": (4,)})
    assert not same_size({"a": (4,), "total": ()}, {"b": (8,), "total": ()})


@pytest.mark.parametrize(
    ("step", "within_noise"),
    [((0.97, 0.97, 0.97), True), ((0.6, 0.8, 1.0), True), ((0.79, 0.8, 0.81), False), ((1.9, 2, 2.1), False)],
)
def test_a_difference_counts_only_outside_the_noise(step, within_noise):
    measurement = Measurement({}, {}, step=Timing(*step), baseline_step=Timing(0.99, 1.0, 1.01))
    assert measurement.within_noise is within_noise
    assert measurement.speedup == pytest.approx(1 / step[1])


def test_a_baseline_shows_the_median_of_its_measurements():
    baseline = Measurement({}, {}, step=Timing(8, 9, 10))
    baseline.add_times(Timing(1, 2, 3), {})
    baseline.add_times(Timing(2, 3, 4), {})
    assert baseline.step == (2, 3, 4)
