"""The knobs that override the choices of a loop's plan."""

import numpy as np
import pandas as pd
import pytest

import labkit as ti
from labkit import viz
from labkit.profiling import Experiment, load
from labkit.viz.panel import views
from labkit.viz.panel.chart import label
from labkit.viz.panel.controls import Controls
from labkit.viz.panel.table import table_html


def transpose(n=48):
    a, b = ti.field(ti.f32, shape=(n, n)), ti.field(ti.f32, shape=(n, n))
    sums = ti.field(ti.f32, shape=n)
    a.from_numpy(np.arange(n * n, dtype=np.float32).reshape(n, n))

    @ti.kernel
    def flip():
        for i, j in b:
            b[i, j] = a[j, i]
        for i in sums:
            sums[i] = a[i, 0]

    return flip


def test_a_plan_knob_has_a_column_and_an_entry_in_best_once_it_is_varied(tmp_path):
    lab = Experiment(transpose, counters="off")
    assert "tile" not in lab.results and "tile" not in lab.best
    lab.sweep(tile=[8, "4x16", (4, 16)])
    assert lab.results.tile.tolist() == [pd.NA, "8", "4x16"] and lab.results.matches.all()
    assert "lanes" not in lab.results and lab.best["tile"] in (None, 8, (4, 16))
    lab.run(**lab.best)
    assert len(lab.results) == 3
    lab.save(tmp_path / "tiles.parquet")
    assert viz.machines(tiles=load(tmp_path / "tiles.parquet"), plain=lab.run()).png


@pytest.mark.parametrize(
    ("choice", "given", "made"),
    [("lanes", "4", 4), ("unroll", 2, 2), ("versions", "one", "one"), ("tile", 8, "8x8")],
)
def test_a_knob_reaches_the_plan(choice, given, made):
    lab = Experiment(transpose, counters="off")
    lab.run(**{choice: given})
    plans = lab.loop_plans
    assert plans.code.tolist() == ["for i, j in b:", "for i in sums:"] * 2
    assert plans[choice][2] == made and plans[f"{choice}_value"].notna().tolist() == [False] * 2 + [True] * 2


def test_an_illegal_choice_says_why_in_the_frame_and_in_the_code_tab():
    lab = Experiment(transpose, counters="off")
    lab.run(tile=8)
    tiled, plain = lab.loop_plans.iloc[2], lab.loop_plans.iloc[3]
    assert pd.isna(tiled.note) and pd.isna(plain.tile) and "the loop has one axis" in plain.note
    html = views.notes_html(lab.measurements[1].kernels)
    assert "tile=(8, 8)" in html and "the loop has one axis" in html


def test_a_variable_keeps_its_name_and_the_knob_gets_a_prefix():
    def setup(tile=48):
        return transpose(tile)

    lab = Experiment(setup, counters="off")
    assert lab.run(tile=16).memory_bytes[0] < lab.results.memory_bytes[0]
    row = lab.run(**{"loop.tile": 8, "lanes": 4}).iloc[0]
    assert (row["tile"], row["loop.tile"], row["lanes"]) == (48, "8", 4)
    assert lab.best.keys() >= {"tile", "loop.tile", "lanes"}
    assert label(lab.measurements[-1]) == "loop.tile=8, lanes=4"
    assert "<th>loop.tile</th><th>lanes</th><th>tile</th>" in table_html(lab)


def test_three_choices_have_sliders_and_the_others_get_one_on_demand():
    lab = Experiment(transpose, counters="off")
    controls = Controls(lab, [], lambda: None)
    before = {slider.description for slider in controls.sliders.values()}
    assert before >= {"tile", "vector_loop", "lanes"} and before.isdisjoint({"unroll", "privatize"})
    lab.run(privatize="off", tile="4x16")
    controls.show(lab.configuration(lab.measurements[-1]))
    shown = {slider.description: slider.value for slider in controls.sliders.values()}
    assert (shown["privatize"], shown["tile"]) == ("False", "4x16")


@pytest.mark.parametrize(
    ("name", "value"),
    [("tile", 0), ("tile", "8x"), ("tile", 2.5), ("lanes", 3), ("lanes", "4x4"), ("privatize", "maybe")],
)
def test_a_bad_value_says_what_is_allowed(name, value):
    with pytest.raises(ValueError, match=f"^{name}: must be auto, or "):
        Experiment(transpose, counters="off").run(**{name: value})


def test_one_loop_gets_its_own_choices_and_a_knob_for_all_overrides_them():
    lab = Experiment(transpose, counters="off")
    first, second = lab.loop_plans.line
    own = {second: {"lanes": 2}, f"test_loop_plans.py:{first}": {"tile": (4, 16), "lanes": 4}}
    (text,) = lab.run(loops=own).loops
    assert text == f"{second}=lanes:2; test_loop_plans.py:{first}=tile:4x16+lanes:4"
    lab.run(loops=text, lanes=1)
    assert lab.loop_plans.lanes.tolist()[2:] == [4, 2, 1, 1] and lab.results.matches.all()
    assert f"Those are: test_loop_plans.py:{first}," in lab.run(loops="1=tile:8").error[0]


@pytest.mark.parametrize(
    "loops", ["tile:8", "x=tile:8", "9=tiles:8", "9=tile", "9=bls:1", "9=lanes:2;9=tile:4", {9: 4}]
)
def test_a_malformed_choice_for_a_loop_is_refused(loops):
    with pytest.raises(ValueError, match=r"^loops: "):
        Experiment(transpose, counters="off").run(loops=loops)


@pytest.mark.parametrize("backend", ["cpu", "cuda"], indirect=True)
def test_bls_is_chosen_loop_by_loop(backend):
    def setup():
        u, v = ti.field(ti.f32), ti.field(ti.f32)
        ti.root.dense(ti.i, 4).dense(ti.i, 16).place(u, v)
        v.fill(1)

        @ti.kernel
        def blur():
            ti.loop_config(bls="auto")
            for i in u:
                u[i] = v[i - 1] + v[i] + v[i + 1]
            for i in v:
                v[i] = u[i - 1] + u[i] + u[i + 1]

        return blur

    lab = Experiment(setup, counters="off")
    first, second = lab.loop_plans.line.unique()
    lab.run(loops={first: {"bls": "off"}, second: {"bls": "auto"}})
    lab.run(bls="off")
    cached = [
        [it.field for it in each.kernels[0].remarks if it.kind.name == "CACHED"] for each in lab.measurements
    ]
    assert cached == [["v"], ["u"], []] and lab.results.matches.all()
