"""What `matches` covers, and when a match proves nothing."""

import functools
import time
import types

import numpy as np
import pandas as pd
import pytest

import labkit as ti
from labkit.profiling import Experiment, load
from labkit.profiling.results.measurement import Timing

pytestmark = pytest.mark.filterwarnings("ignore:.* has no effect")


def row_of(setup, **configuration):
    row = Experiment(setup, counters="off").run(**configuration).iloc[0]
    assert pd.isna(row.error)
    return row


@ti.kernel
def add(x: ti.template(), amount: float):
    for i in x:
        x[i] += amount


@ti.kernel
def add_to_array(a: ti.types.ndarray(), amount: float):
    for i in a:
        a[i] += amount


@ti.kernel
def total_of(x: ti.template()) -> float:
    total = 0.0
    for i in x:
        total += x[i] + 1
    return total


def test_an_array_that_only_the_reference_writes_is_compared():
    def setup():
        x, out = ti.field(float, (32, 32)), np.zeros((32, 32), np.float32)

        @ti.kernel
        def export(a: ti.types.ndarray()):
            for i, j in x:
                a[i, j] = x[i, j] + 1

        return lambda: export(out)

    lab = Experiment(setup, counters="off")
    row = lab.run(layout="pointer:8").iloc[0]
    assert (row.matches, row.max_error, row.match_note) == (False, 1, "differs in out")
    assert lab.best["layout"] == "as_written"


@pytest.mark.parametrize("as_written", [False, True])
@pytest.mark.parametrize("kind", ["own field", "outer field", "outer array"])
def test_a_write_of_one_run_is_compared_even_if_the_other_step_cannot_reach_it(kind, as_written):
    outer = np.zeros(4, np.float32) if kind == "outer array" else ti.field(float, 4)

    def setup(writes=as_written):
        x = ti.field(float, 4)
        y = ti.field(float, 4) if kind == "own field" else outer
        if not writes:
            return lambda: add(x, 1)
        return lambda: (add(x, 1), (add_to_array if kind == "outer array" else add)(y, 3))[0]

    row = row_of(setup, writes=not as_written)
    assert (row.matches, row.max_error) == (False, 3)


def test_a_field_that_no_name_leads_to_is_compared():
    hidden = functools.cache(lambda: ti.field(float, 4))
    hidden().fill(1)

    def setup(amount=1):
        x = ti.field(float, 4)
        return lambda: (add(x, 1), add(hidden(), amount))[0]

    assert Experiment(setup, counters="off").sweep(amount=[1.0, 3]).max_error.tolist() == [0, 2]


def test_a_step_that_returns_its_solver_does_not_make_results_of_its_settings():
    def setup(tile=4):
        solver = types.SimpleNamespace(tile=tile, x=ti.field(float, 4))
        return lambda: add(solver.x, 1) or solver

    assert row_of(setup, tile=8).matches


KEEPERS = {
    "attribute": lambda state, total: setattr(state, "total", total),
    "list": lambda state, total: state.history.append(total),
    "dict": lambda state, total: state.table.update(total=total),
    "records": lambda state, total: state.history.append({"name": "sum", "value": total}),
    "new array": lambda state, total: setattr(state, "total", np.full(2, total)),
    "array of another length": lambda state, total: setattr(state, "total", np.ones(int(total))),
    "vector": lambda state, total: setattr(state, "total", ti.Vector([1, total])),
    "frame": lambda state, total: state.frame.insert(0, "total", total),
    "flag": lambda state, total: setattr(state, "total", "many" if total > 100 else None),
    "only in one run": lambda state, total: setattr(state, "hit", 1) if total > 100 else None,
    "truth": lambda state, total: state.table.update({object(): total > 100}),
    "returned dict": lambda state, total: {"totals": [total]},
    "returned object": lambda state, total: types.SimpleNamespace(total=complex(0, total)),
    "returned or not": lambda state, total: total if total > 100 else None,
}


@pytest.mark.parametrize("keeper", KEEPERS)
def test_a_result_that_the_step_keeps_or_returns_is_compared(keeper):
    def setup():
        x = ti.field(float, 256)
        x[0] = 1
        state = types.SimpleNamespace(total=None, history=[], table={}, frame=pd.DataFrame({"a": [1]}))
        return lambda: KEEPERS[keeper](state, total_of(x))

    lab = Experiment(setup, counters="off")
    lab.sweep(layout=["blocked:8", "pointer:8"])
    assert lab.results.matches.tolist() == [True, True, False]


def test_a_kept_sum_has_the_precision_of_its_kernel_and_a_clock_is_left_out():
    def setup(start=0.1):
        x, total, seconds = ti.field(float, 1), None, None
        x[0] = start

        def step():
            nonlocal total, seconds
            total, seconds = total_of(x), time.perf_counter_ns()

        return step

    row = row_of(setup, start=0.100001)
    assert row.matches and 0 < row.max_error < 1e-5
    assert row.match_note == "not compared, as it differs from run to run: seconds"


def falling(kind, start=100.0):
    def setup(gravity=9.8):
        amount = gravity * 1e-3
        if kind == "array":
            a = np.full(64, start, np.float32)
            return lambda: add_to_array(a, amount)
        if kind == "ndarray":
            (b := ti.ndarray(float, 64)).fill(start)
            return lambda: add_to_array(b, amount)
        x, y = ti.field(ti.f64 if kind == "f64" else float, 50_000), ti.field(float, 50_000)
        x.fill(start)
        y.fill(start)

        @ti.kernel
        def fall():
            for i in x:
                if ti.static(kind == "overwritten"):
                    x[i] = y[i] + amount
                elif ti.static(kind != "one cell") or i == 12_346:
                    x[i] += amount

        return fall

    return setup


@pytest.mark.parametrize(
    ("kind", "start"),
    [
        ("field", 100),
        ("field", 4000),
        ("f64", 1e9),
        ("one cell", 100),
        ("overwritten", 100),
        ("array", 1000),
        ("ndarray", 1000),
    ],
)
def test_a_float_is_judged_against_how_much_the_step_changed_it(kind, start):
    lab = Experiment(falling(kind, start), counters="off")
    assert lab.sweep(gravity=[-9.8, 0.0, 9.81]).matches.tolist() == [False, False, True]
    assert lab.results.max_error[1] == pytest.approx(0.0196, rel=0.02)


def test_a_small_change_is_seen_through_swapped_buffers():
    def setup(amount=2e-3):
        old, new = ti.field(float, 8), ti.field(float, 8)
        old.fill(300)

        @ti.kernel
        def advance(source: ti.template(), target: ti.template()):
            for i in source:
                target[i] = source[i] + amount

        def step():
            nonlocal old, new
            advance(old, new)
            old, new = new, old

        return step

    assert row_of(setup, amount=0.0).differs == "old"


def test_a_sum_that_the_set_up_has_already_made_still_matches_in_another_order():
    def setup():
        x, total = ti.field(float, 200_000), ti.field(float, ())
        x.fill(0.1)

        @ti.kernel
        def reduce():
            total[None] = 0
            for i in x:
                total[None] += x[i]

        reduce()
        return reduce

    assert Experiment(setup, counters="off").sweep(without=["vectorize"], threads=[1, 3]).matches.all()


def test_small_terms_that_are_scattered_onto_large_values_match_in_any_order():
    def setup(term=1e-4):
        bins, keys = ti.field(float, 16), ti.field(int, 20_000)
        bins.fill(1000)
        keys.from_numpy(np.random.default_rng(0).integers(0, 16, 20_000))

        @ti.kernel
        def scatter():
            for i in keys:
                bins[keys[i]] += term

        return scatter

    lab = Experiment(setup, counters="off")
    assert lab.sweep(threads=[1, 2]).matches.all() and not lab.run(term=0.0).matches[0]


def test_a_set_up_that_rounds_differently_is_allowed_for():
    def setup(start=100.0):
        x = ti.field(float, 8)
        x.fill(start)
        return lambda: add(x, 0.01)

    assert row_of(setup, start=100.002).matches


@pytest.mark.parametrize("element", [(), (3,), (3, 2)])
def test_another_element_shape_is_another_size(element):
    def setup(shape=(2, 3)):
        x = ti.field(ti.types.matrix(*shape, float) if shape[1:] else ti.math.vec3 if shape else float, 8)
        return lambda: add(x, 1)

    lab = Experiment(setup, counters="off")
    lab.run(shape=element)
    reference, other = lab.measurements
    other.step = Timing(0, 0, 0)
    assert other.baseline is None and other.shapes != reference.shapes and lab.best["shape"] == (2, 3)


@pytest.mark.parametrize(
    ("start", "amount", "launches", "reason"),
    [
        (0, 0, True, "the result is all zero"),
        (1, -1, True, "the result is all zero"),
        (1, np.nan, True, "x is all NaN or infinite"),
        (1, 0, True, "the step changes nothing"),
        (1, 1, False, "the step launches no kernel"),
        (1, 1, True, None),
    ],
)
def test_a_match_that_proves_nothing_says_so_and_lets_only_a_knob_win(
    start, amount, launches, reason, tmp_path
):
    def setup(shortcut=False):
        x, constant, frames = ti.field(float, 8), ti.field(float, 8), []
        x.fill(start)
        constant.fill(5)
        return lambda: (add(x, amount) if launches else x.fill(2), frames.append(1), constant)[0]

    lab = Experiment(setup, counters="off")
    lab.run(layout="aos")
    lab.run(shortcut=True)
    for measurement, milliseconds in zip(lab.measurements, (3, 2, 1), strict=True):
        measurement.step = Timing(*[milliseconds] * 3)
    lab.save(tmp_path / "results.parquet")

    assert lab.results.matches.all()
    assert (lab.best["layout"], lab.best["shortcut"]) == (("aos", False) if reason else ("as_written", True))
    notes = load(tmp_path / "results.parquet").get("match_note")
    assert set(notes) == {f"proves nothing, because {reason}"} if reason else notes is None


def test_a_variant_may_do_without_a_temporary_field():
    def setup(fused=False):
        x = ti.field(float, 8)
        if fused:
            return lambda: add(x, 1)
        temporary = ti.field(float, 8)
        return lambda: (add(temporary, 1), add(x, 1))[0]

    lab = Experiment(setup, counters="off")
    assert lab.run(fused=True).match_note[0] == "not compared, as only one run has it: temporary"
    assert lab.measurements[1].may_win
