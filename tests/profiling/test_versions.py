"""Edits of a cell, `--against`, `--outputs` and `lab.add`. The step advances a made-up clock."""

import gc
import weakref

import numba
import numpy as np
import pandas as pd
import pytest
from IPython.core.error import UsageError

import labkit as ti
from labkit import viz
from labkit.profiling import Experiment, load
from labkit.profiling.verdicts import inventory
from labkit.profiling.verdicts.difference import View
from labkit.viz import comparing
from labkit.viz.panel import chart
from tests.profiling.test_timing import clock  # noqa: F401
from tests.test_magic import COUNT, notebook  # noqa: F401

TWO_LOOPS = """n = 16
x, tmp, y = (ti.field(float, (n, n)) for _ in range(3))
x.from_numpy(np.random.rand(n, n))

@ti.kernel
def step():
    for i, j in x:
        tmp[i, j] = 2 * x[i, j]
    for i, j in x:
        y[i, j] = tmp[i, j] + 1

step(), clock.advance(2)
"""
FUSED = TWO_LOOPS.replace(
    "tmp[i, j] = 2 * x[i, j]\n    for i, j in x:\n        y[i, j] = tmp[i, j] + 1",
    "y[i, j] = 2 * x[i, j] + 1",
).replace("advance(2)", "advance(1)")
TRANSPOSE = """n = {n}
a, b = (ti.field(float, (n, n + {pad}), offset=(0, {offset})) for _ in range(2))

@ti.kernel
def fill():
    for i, j in {filled}:
        a[i, j] = ti.random()

@ti.kernel
def transpose():
    for i, j in ti.ndrange(n, n):
        b[i, j] = a[j, i] + {error} * (i == 3 and j == 5)

fill()
transpose(), clock.advance({seconds})
"""


def transpose(n=16, pad=0, offset=0, filled="ti.ndrange(n, n)", error=0, seconds=1):
    return TRANSPOSE.format(**locals())


@pytest.fixture
def edit(notebook, clock):  # noqa: F811
    """Runs a text as the same cell, and returns its experiment."""
    notebook.names.update(clock=clock, np=np)

    def run(text, options="", cell="a", name="lab"):
        notebook.run(f"%%tikernel --counters off -o {name} {options}\n{text}", cell_id=cell)
        return notebook.names[name]

    run.notebook = notebook
    return run


def rows(lab, *columns):
    frame = lab.results[list(columns)].astype(object)
    return frame.where(frame.notna(), None).to_numpy().tolist()


def test_fusing_two_loops_offers_outputs_and_is_then_a_faster_bar(edit):
    assert rows(edit(TWO_LOOPS), "version", "verdict") == [["1", None]]

    lab = edit(FUSED)
    assert rows(lab, "version", "verdict", "differs") == [["2", "result differs", "tmp"], ["1", None, None]]
    assert "add --outputs y" in edit.notebook.panel("a").status.value

    lab = edit(FUSED, "--outputs y --layout column_major")
    assert rows(lab, "version", "verdict", "speedup", "matches") == [
        ["2", "faster", 2, True],
        ["1", None, 1, True],
        ["2", "within noise", 1, True],
    ]
    assert [chart.label(each) for each in lab.measurements] == ["as written", "version 1", "column_major"]
    bars = edit.notebook.panel("a").chart.value
    assert "2× faster vs version 1" in bars and "within noise vs as written" in bars
    diff = edit.notebook.panel("a").edits.value
    assert "2× faster, and the result matches" in diff
    assert "-         tmp[i, j] = 2 * x[i, j]" in diff and " 9 +         y[i, j] = 2 * x[i, j] + 1" in diff


@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize(
    "padding",
    [{"pad": 16}, {"pad": 2, "filled": "a"}, {"pad": 2, "offset": -1}],
    ids=["zeros", "filled", "halo"],
)
def test_padding_a_field_is_a_faster_bar_and_is_still_compared(edit, padding, is_large, monkeypatch):
    if is_large:
        monkeypatch.setattr(inventory, "_MOST_COPIED_BYTES", 0)
        monkeypatch.setattr(inventory, "_ALWAYS_COPIED_BYTES", 0)
    edit(transpose(seconds=8))

    assert rows(edit(transpose(**padding)), "verdict", "speedup", "match_note")[0] == [
        *("faster", 8, "compared without padding: a, b")
    ]
    edit(transpose())
    lab = edit(transpose(**padding, error=1))
    assert rows(lab, "verdict", "differs")[0] == ["result differs", "b"]
    assert lab.difference(lab.measurements[0], "b", View()).worst == (3, 5, 0)


@pytest.mark.parametrize("n", [8, 15, 32])
def test_another_problem_size_is_not_compared(edit, n):
    edit(transpose(seconds=8))

    assert rows(edit(transpose(n)), "verdict", "speedup") == [[None, 1], [None, 1]]
    assert "another problem size" in edit.notebook.panel("a").edits.value


def test_the_best_is_among_the_current_texts_rows_even_if_the_edit_is_slower_or_wrong(edit):
    edit(transpose(n=8))
    lab = edit("k = 3\n" + transpose(n=8, error=1, seconds="k"), "--set k=2")

    assert lab.best["k"] == 2
    assert rows(lab, "version", "k", "matches") == [["2", 3, False], ["1", None, True], ["2", 2, True]]


def test_fusing_two_kernels_into_one_matches(edit):
    edit(f"x = ti.field(int, 3){COUNT}count(), count(), clock.advance(2)")
    lab = edit(f"x = ti.field(int, 3){COUNT.replace('+= 1', '+= 2')}count() or clock.advance(1)")
    assert lab.results.verdict[0] == "faster" and "match_note" not in lab.results


def test_which_texts_are_kept(edit):
    def versions(seconds, options="", **more):
        return edit(transpose(n=4, seconds=seconds), options, **more).results.version.tolist()

    assert [versions(1), versions("1  # A comment.\n")] == [["1"], ["1"]]
    with pytest.raises(NameError):
        versions("missing")
    assert [versions(2), versions(2), versions(1)] == [["2", "1"], ["2", "1"], ["1", "2"]]
    assert [versions(3, cell="b"), versions(4, cell=None), versions(5, cell=None)] == [["1"]] * 3
    assert [versions(seconds) for seconds in (3, 4, 5)][-1] == ["5", "4", "3", "1"]
    assert rows(edit.notebook.names["lab"], "verdict") == [["slower"], [None], ["faster"], ["faster"]]
    assert [versions(6, "--fresh"), versions(7)] == [["1"], ["2", "1"]]


def test_an_earlier_text_keeps_no_data_and_leaves_no_trace(edit):
    names = edit.notebook.names
    edit.notebook.run("log, total = [], ti.field(int, ())")
    old = (
        weakref.ref(edit("old = 1\nlog.append(1)\ntotal[None] += 1\n" + TWO_LOOPS)),
        weakref.ref(names["y"].storage),
    )
    edit.notebook.run("del old")

    assert edit(FUSED, "--outputs y").results.matches.all()
    gc.collect()
    assert [each() for each in old] == [None, None]
    assert "old" not in names and names["log"] == [1] and names["total"][None] == 1
    assert not names["tmp"].to_numpy().any()


def test_an_earlier_text_that_no_longer_runs_is_a_failed_row(edit):
    edit.notebook.run("gone = 2")
    edit(transpose(seconds="gone"))
    edit.notebook.run("del gone")

    assert rows(edit(transpose()), "version", "verdict") == [["2", None], ["1", "failed"]]
    assert "now fails with NameError" in edit.notebook.panel("a").edits.value


def test_an_earlier_text_that_is_interrupted_is_forgotten(edit):
    edit.notebook.run("def seconds(): return 1")
    edit(transpose(seconds="seconds()"))
    edit.notebook.run("def seconds(): raise KeyboardInterrupt")
    with pytest.raises(KeyboardInterrupt):
        edit(transpose())

    assert len(edit.notebook.names["lab"].results) == len(edit(transpose()).results) == 1


def test_against_runs_the_other_cell_with_the_names_that_it_read(edit):
    edit.notebook.run("def seconds(): return 4")
    edit(transpose(seconds="seconds()"), name="plain")
    edit.notebook.run("def seconds(): return 1")

    lab = edit(transpose(seconds="seconds()", pad=4), "--against plain", cell="b")
    assert rows(lab, "version", "verdict", "speedup") == [["1", "faster", 4], ["plain", None, 1]]
    assert edit.notebook.run("seconds()") == 1


def test_the_users_text_in_a_diff_stays_text(edit):
    edit("'<script>'")
    edit("'<img>'")
    markup = edit.notebook.panel("a").edits.value
    assert "&lt;script&gt;" in markup and "&lt;img&gt;" in markup and "<img" not in markup


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--outputs z", "'z' is no result.* x, tmp, y"),
        ("--outputs y,", "names"),
        ("--against np", "no experiment"),
    ],
)
def test_a_mistake_is_a_usage_error_and_keeps_the_earlier_text(edit, options, message):
    edit(TWO_LOOPS)
    with pytest.raises(UsageError, match=message):
        edit(FUSED, options)
    assert edit(FUSED).results.version.tolist() == ["2", "1"]


def test_a_variable_that_is_called_version_keeps_its_column_also_in_a_file(edit, tmp_path):
    edit(transpose())
    lab = edit("version = 7\n" + transpose(seconds="version"), "--set version=8")
    lab.save(tmp_path / "results.parquet")

    frame = load(tmp_path / "results.parquet")
    assert frame.lab_version.tolist() == ["2", "1", "2"] and frame.version.dropna().tolist() == [7, 8]
    ((_, bars),) = comparing._series("", frame, set())
    assert len(bars) == 3 and viz.machines(frame).png


def smoothing(swaps=False, wrong=0.0):
    state = {"u": ti.Vector.field(2, float, 300), "spare": ti.Vector.field(2, float, 300)}
    state["u"].from_numpy(np.random.default_rng(0).random((300, 2)))

    @ti.kernel
    def smooth(old: ti.template(), new: ti.template()):
        for i in old:
            new[i] = (old[i - 1] + old[i + 1]) / 2
            new[i][1] += wrong * (i == 201)

    def step():
        smooth(state["u"], state["spare"])
        if swaps:
            state["u"], state["spare"] = state["spare"], state["u"]
        else:
            state["u"].copy_from(state["spare"])

    return step


def test_a_swapped_buffer_is_no_mismatch_with_outputs():
    (row,) = Experiment(smoothing, counters="off").run(swaps=True).itertuples()
    assert row.differs == "state['spare']" and "add --outputs \"state['u']\"" in row.match_note

    lab = Experiment(smoothing, counters="off", outputs=["state['u']"])
    assert lab.sweep(swaps=[True], wrong=[0.0, 1.0]).differs.tolist() == [pd.NA, "state['u']"]


def test_against_another_set_up_function():
    first = Experiment(smoothing, counters="off")
    lab = Experiment(lambda: smoothing(wrong=1.0), counters="off", against=first)
    assert rows(lab, "version", "matches", "max_error") == [
        ["1", False, pytest.approx(1)],
        ["other", True, 0],
    ]


def scaling(factor=3):
    x, y = (ti.Vector.field(2, float, (4, 6)) for _ in range(2))
    x.from_numpy(np.random.rand(4, 6, 2))
    total = ti.field(float, ())

    @ti.kernel
    def scale():
        for i, j in x:
            y[i, j] = factor * x[i, j]
            total[None] += x[i, j].sum()
            x[i, j] += 1

    return scale


def in_place(x, y, factor):
    np.multiply(x, factor, out=y)
    total = x.sum()
    x += 1
    return {"x": x, "y": y, "total": total}


def test_an_added_function_gets_the_inputs_and_is_compared_by_its_outputs():
    lab, triple = Experiment(scaling, counters="off"), numba.njit(lambda x: 3 * x)

    (row,) = lab.add("numpy", in_place).itertuples()
    assert (row.version, row.matches) == ("numpy", True) and row.step_ms > 0
    (row,) = lab.add("numba", lambda x: {"y": triple(x)}).itertuples()
    assert row.matches and row.match_note == "not compared, as only one run has it: total, x"
    assert lab.add("numpy", lambda x: {"y": 2 * x, "x": x + 1}).differs[0] == "y"
    assert lab.add("flat", lambda x: {"y": 3 * x.ravel()}).differs[0] == "y"
    assert lab.results.version.tolist() == ["1", "numpy", "numba", "flat"]


def test_an_added_function_sees_the_cells_fields_before_the_step_and_leaves_no_trace(edit):
    lab = edit(f"x = ti.field(int, 3){COUNT}count(), clock.advance(4)")
    edit.notebook.run(
        """out = np.zeros(3)
def mine():
    out[:] += x.to_numpy() + 1
    clock.advance(1)
    return {"x": out}
"""
    )

    (row,) = lab.add("<numpy>", edit.notebook.names["mine"]).itertuples()
    assert (row.verdict, row.speedup) == ("faster", 4) and not edit.notebook.names["out"].any()
    assert "<b>&lt;numpy&gt;</b>" in edit.notebook.panel("a").status.value
    assert lab.best["layout"] == "as_written"


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x, "must return its outputs by name"),
        (lambda z: {"y": z}, "`z` names nothing that the set-up has; it has .*factor"),
        (lambda x: {"z": x}, "returns 'z', but the results are: .*y"),
        (lambda: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_a_function_that_is_wrong_is_a_failed_row(function, message):
    row = Experiment(scaling, counters="off").add("numpy", function)
    assert row.verdict[0] == "failed" and row.error.str.contains(message)[0]


def test_add_refuses_what_is_no_name_or_no_function():
    lab = Experiment(scaling, counters="off")
    with pytest.raises(ValueError, match="cannot name a version"):
        lab.add("1", in_place)
    with pytest.raises(TypeError, match="without calling it"):
        lab.add("numpy", {})


def test_the_field_tab_finds_one_wrong_cell_and_zooms_in_on_it(edit):
    edit(transpose(n=400))
    lab = edit(transpose(n=400, error=-2), "--layout column_major")
    whole, near = (lab.difference(lab.measurements[0], "b", View(zoom)) for zoom in (1, 32))
    assert whole.own.shape == (100, 100) and np.argwhere(whole.own != whole.wanted).tolist() == [[0, 1]]
    assert near.window == {0: range(13), 1: range(13)} and (near.own - near.wanted)[3, 5] == pytest.approx(-2)

    panel = edit.notebook.panel("a")
    panel.tabs.widget.selected_index = 2
    tab = panel.tabs.field_tab
    images = [tab.image.value]
    assert tab.field.label == "b (differs)" and "1 of its values, most at [3, 5], by 2." in tab.image.value
    for control, value in ((tab.zoom, 32), (tab.centre[0], 300), (tab.field, "a")):
        control.value = value
        images.append(tab.image.value)
    assert len(set(images)) == 4 and all("<img" in each for each in images)
    assert tab.zoom.layout.display == "none"


@pytest.mark.parametrize(
    ("declaration", "cell", "said"),
    [
        ("ti.field(float, ())", "x[None]", "is 2, and 1 in the reference"),
        ("ti.Vector.field(3, float, ())", "x[None][1]", "component 1"),
        ("ti.Vector.field(2, int, 300, offset=-9)", "x[-4][1]", "at [-4], component 1"),
        ("ti.field(float, (4, 1, 200, 5))", "x[1, 0, 150, 3]", "slices"),
        (
            "ti.field(float); ti.root.pointer(ti.ij, 512).dense(ti.ij, 8).place(x)",
            "x[4000, 7]",
            "at [4000, 7]",
        ),
        ("np.zeros((3, 3))", "x[2, 1]", "at [2, 1]"),
        ("[0, 0]", "x[1]", "at [1]"),
    ],
)
def test_the_field_tab_shows_any_kind_of_result(edit, declaration, cell, said):
    edit(f"k = 1\nx = {declaration}\n{cell} = k", "--set k=2").run(k=2)
    panel = edit.notebook.panel("a")
    panel.tabs.widget.selected_index = 2
    assert said in panel.tabs.field_tab.image.value, panel.status.value


def test_an_added_function_may_take_and_return_arrays_on_the_gpu(emulator):
    def asarray(values):
        array = emulator.new_array(values.shape, values.dtype)
        array.set(values)
        return array

    lab = Experiment(scaling, counters="off")
    for factor in (3, 4):
        lab.add(f"times {factor}", lambda x, k=factor: {"y": asarray(k * x.get())}, asarray=asarray)
    assert lab.results.matches.tolist() == [True, True, False]
