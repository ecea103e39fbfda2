import gc
import weakref
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest

import labkit as ti
from labkit.compiler.ir.loop_plan import LoopPlan
from labkit.compiler.options import Options
from labkit.profiling import Experiment, byte_offsets
from labkit.runtime import config

SPECIFIED_COLUMNS = """kernel arch layout block_dim bls threads without time_ms time_iqr_ms launches
step_ms speedup compile_ms compile_cached memory_bytes matches max_error loads stores atomics l1_misses
l2_misses llc_misses dram_bytes line_use counter_source error version verdict differs"""


def stencil(n=8, weight=4):
    u, v = ti.field(ti.f32, shape=(n, n)), ti.field(ti.f32, shape=(n, n))

    @ti.kernel
    def fill():
        for i, j in v:
            v[i, j] = ti.random()

    @ti.kernel
    def laplace():
        for i, j in u:
            u[i, j] = weight * v[i, j] - v[i - 1, j] - v[i + 1, j] - v[i, j - 1] - v[i, j + 1]

    fill()
    return laplace


def test_a_sweep_gives_the_reference_and_every_combination():
    lab = Experiment(stencil, counters="off")
    lab.sweep(layout=["column_major", "blocked:3+aos"], block_dim=[4, 64])

    results = lab.results
    assert list(results) == SPECIFIED_COLUMNS.split()
    assert results.layout.tolist() == ["as_written", *["column_major"] * 2, *["blocked:3+aos"] * 2]
    assert results.block_dim.tolist() == [pd.NA, 4, 64, 4, 64]
    assert results.memory_bytes.tolist() == [512, 512, 512, 648, 648]
    assert (results.kernel == "laplace").all() and (results.launches == 1).all()
    assert results.matches.all() and results.error.isna().all()
    assert (results.time_ms > 0).all() and results.speedup[0] == 1
    assert results.l1_misses.isna().all() and (results.counter_source == "off").all()
    assert results.attrs.keys() == {"machine", "caches", "versions", "counters", "as_written"}


def test_a_finished_configuration_is_not_run_again_under_any_spelling():
    lab = Experiment(stencil)
    first = lab.run(layout="soa+morton")
    again = lab.run(
        layout="morton+soa", block_dim="auto", n=np.int64(8), threads=config.current().options.threads
    )

    assert first.time_ms[0] == again.time_ms[0]
    assert len(lab.results) == 2


def test_the_layout_reaches_the_fields_and_the_other_knobs_only_the_step():
    seen = Mock()  # A list would be put back after each run.

    def setup():
        ti.init(default_fp=ti.f64)
        x = ti.field(float, shape=(2, 2))
        during_setup = config.current().options.plan.block_dim
        return lambda: seen(during_setup, config.current().options, byte_offsets(x)[0, 1])

    with pytest.warns(UserWarning, match="has no effect"):
        Experiment(setup).run(layout="column_major", block_dim=7, threads=3, without="vectorize")

    seen.assert_any_call(
        None, Options(threads=3, plan=LoopPlan(block_dim=7), without=frozenset({"vectorize"})), 16
    )
    assert config.current().default_fp == ti.f64 and config.current().options.plan.block_dim is None


def test_rows_are_per_kernel():
    def setup():
        x = ti.field(ti.i32, shape=4)

        @ti.kernel
        def add():
            for i in x:
                x[i] += 1

        @ti.kernel
        def double():
            for i in x:
                x[i] *= 2

        return lambda: (add(), double(), add())

    results = Experiment(setup).results
    assert dict(zip(results.kernel, results.launches, strict=True)) == {"add": 2, "double": 1}
    assert results.step_ms.nunique() == 1


def test_a_different_result_is_flagged_and_cannot_be_best():
    lab = Experiment(stencil)
    (row,) = lab.run(weight=5).itertuples()

    assert not row.matches and 0.5 < row.max_error < 1
    assert lab.best["weight"] == 4


def test_another_size_has_its_own_reference_and_cannot_be_best():
    lab = Experiment(stencil)
    lab.run(n=2, layout="morton")
    lab.run(n=2, layout="aos")
    lab.run(n=2, weight=5)

    assert lab.results.matches.tolist() == [True, True, True, False]
    assert lab.results.speedup[1] == 1
    assert lab.best["n"] == 8
    assert len(lab.run(**lab.best)) == 1 and len(lab.results) == 4


def test_best_is_the_fastest_that_matches():
    lab = Experiment(stencil)
    lab.sweep(layout=["morton", "aos", "blocked:2"])
    assert lab.best["layout"] == lab.results.layout[lab.results.step_ms.idxmin()]


def test_written_arrays_and_the_returned_value_are_results_too():
    def setup(written=1.0, returned=1.0):
        out = np.zeros(4, np.float32)

        @ti.kernel
        def work(a: ti.types.ndarray()) -> ti.f32:
            for i in range(4):
                a[i] = written
            return returned

        return lambda: work(out)

    lab = Experiment(setup)
    assert lab.run(threads=3).matches[0]
    assert lab.run(written=3.0).max_error[0] == 2
    assert lab.run(returned=5.0).max_error[0] == 4


def test_a_configuration_that_fails_is_one_row():
    lab = Experiment(stencil)
    lab.sweep(n=[1_000_000, 4])

    assert lab.results.error.isna().tolist() == [True, False, True]
    assert lab.results.error[1].startswith("MemoryError")
    assert lab.results.matches[1] is pd.NA and np.isnan(lab.results.step_ms[1])


@pytest.mark.parametrize(
    ("configuration", "message"),
    [
        ({"layuot": "aos"}, r"not a knob \(arch, layout.*\(n, weight\)"),
        ({"layout": "diagonal"}, "row_major"),
        ({"threads": 0}, "from 1 to"),
        ({"block_dim": 1.5}, "whole number"),
        ({"arch": "metal"}, "choose from: cpu, cuda"),
        ({"without": "speed"}, "vectorize"),
    ],
)
def test_a_mistake_is_refused_and_leaves_no_row(configuration, message):
    lab = Experiment(stencil)
    with pytest.raises(ValueError, match=message):
        lab.run(**configuration)
    assert len(lab.results) == 1


def test_an_endless_sweep_is_refused():
    with pytest.raises(ValueError, match="1,000,000 combinations"):
        Experiment(stencil).sweep(n=range(1000), weight=range(1000))


def test_a_set_up_must_return_the_step():
    with pytest.raises(ValueError, match="return the step"):
        Experiment(lambda: None)


def test_a_layout_for_a_hand_built_tree_says_that_it_has_no_effect():
    def setup():
        x = ti.field(ti.f32)
        ti.root.dense(ti.ij, 4).place(x)

        @ti.kernel
        def clear():
            for i, j in x:
                x[i, j] = 0

        return clear

    with pytest.warns(UserWarning, match="layout has no effect.*shape="):
        Experiment(setup).run(layout="morton")


def test_no_field_outlives_its_measurement():
    storages = weakref.WeakSet()

    def setup():
        x = ti.field(ti.f32, shape=16)
        storages.add(x.storage)

        @ti.kernel
        def clear():
            for i in x:
                x[i] = 0

        return clear

    lab = Experiment(setup)
    gc.collect()
    lab.sweep(layout=["aos", "blocked:4"])
    assert len(lab.results) == 3 and not storages


def test_a_variable_keeps_its_column_and_the_labs_takes_a_prefix():
    lab = Experiment(lambda loads=4, lab_loads=0, error="unused", speedup=1: stencil(loads), caches="toy")
    lab.run(loads=2, lab_loads=1)

    for frame in (lab.results, lab.field_counts.query("field == 'v'")):
        assert frame.loads.tolist() == [4, 2] and frame.lab_loads.tolist() == [0, 1]
        assert frame.lab_lab_loads.tolist() == [64, 12]
    assert lab.results.error.isna().all()
    with pytest.raises(ValueError, match="also a column"):
        lab.run(speedup=2)
