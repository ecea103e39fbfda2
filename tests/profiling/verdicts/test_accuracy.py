import math

import numpy as np
import pytest

import labkit as ti
from labkit.profiling import Experiment
from labkit.profiling.verdicts.accuracy import FieldError, errors, judge
from labkit.profiling.verdicts.comparison import Comparison

N = 4096
START = np.random.default_rng(0).random(N, np.float32)


def scale(bits=12, factor=0.7, must_pack=False):
    x = ti.field(ti.types.quant.fixed(bits, signed=False) if bits else ti.f32, shape=N)
    if must_pack and not x.quant:
        raise MemoryError("too large")
    x.from_numpy(START)

    @ti.kernel
    def shrink():
        for i in x:
            x[i] *= factor

    return shrink


@pytest.fixture(scope="module")
def lab():
    lab = Experiment(scale, counters="off")
    lab.sweep(bits=[6, 20, 0])
    return lab


def test_the_error_is_against_the_unquantized_run_even_for_the_reference(lab):
    def expected(bits):
        stored = np.minimum(np.round(START * 2.0**bits), 2**bits - 1)
        exact = 0.7 * START.astype(float)
        return np.linalg.norm(np.round(0.7 * stored) / 2**bits - exact) / np.linalg.norm(exact)

    found = lab.results.set_index("bits").quant_error

    assert found[[12, 6, 20]].tolist() == pytest.approx([expected(12), expected(6), expected(20)], rel=0.05)
    assert found[0] == 0


def test_both_memories_are_measured(lab):
    reference = lab.measurements[0]
    assert reference.memory_bytes == pytest.approx(2 * N, abs=1024)
    assert reference.accuracy.exact_bytes == pytest.approx(4 * N, abs=1024)


def test_only_what_is_as_accurate_as_the_reference_matches_and_can_be_best(lab):
    assert lab.results.set_index("bits").matches.to_dict() == {12: True, 6: False, 20: True, 0: True}
    assert [each.accuracy.is_coarser for each in lab.measurements[:3]] == [False, True, False]
    assert lab.best["bits"] != 6


def test_another_problem_has_its_own_error_and_does_not_match():
    lab = Experiment(scale, counters="off")
    row = lab.run(factor=0.8, bits=16).iloc[0]
    assert row.quant_error < 1e-4 and not row.matches
    assert not lab.measurements[1].accuracy.is_coarser


def test_a_sparse_layout_keeps_the_error():
    results = Experiment(scale, counters="off").sweep(layout=["as_written", "pointer:16"])
    assert results.matches.all() and results.quant_error[1] == pytest.approx(results.quant_error[0])


def test_a_failure_of_the_unquantized_run_loses_only_the_error():
    lab = Experiment(lambda: scale(must_pack=True), counters="off")
    row = lab.results.iloc[0]
    assert row.step_ms > 0 and math.isnan(row.quant_error)
    assert lab.measurements[0].accuracy_error == "MemoryError: too large"


@pytest.mark.parametrize("bits", [0, 1])
def test_plain_fields_and_flags_need_no_second_run(bits):
    assert "quant_error" not in Experiment(lambda: scale(bits), counters="off").results


@pytest.mark.parametrize(
    ("got", "exact", "expected"),
    [
        ([3.0, 5.0], [3.0, 4.0], (0.2, 1.0)),
        ([np.nan, np.inf, 3.0], [np.nan, np.inf, 2.0], (0.5, 1.0)),
        ([0.0, 1.0], [np.nan, 1.0], (math.inf, math.inf)),
        ([0.0, 1.0], [0.0, 0.0], (math.inf, 1.0)),
        ([0.0], [0.0], (0.0, 0.0)),
    ],
)
def test_the_error_of_an_array(got, exact, expected):
    assert errors({"x": np.array(got)}, {"x": np.array(exact)}) == {"x": expected}


@pytest.mark.parametrize(("off_by", "matches"), [(0.02, True), (0.03, False)])
def test_one_cell_beyond_the_sum_of_the_errors_is_a_mismatch(off_by, matches):
    reference, both = np.ones(1000), {"x": FieldError(0.005, 0.01)}
    result = reference + off_by * (np.arange(1000) == 7)

    agreement, is_coarser = judge({"x": Comparison(result, reference).agreement}, both, both)

    assert agreement.matches == matches and not is_coarser
