import gc
import sys
import types
import weakref

import pytest
from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

import labkit as ti
from labkit.profiling.counters import perf_event, perf_open
from labkit.runtime import config

STENCIL = """n = 8
u = ti.field(ti.f32, shape=(n, n))
v = ti.field(ti.f32, shape=(n, n))

@ti.kernel
def fill():
    for i, j in v:
        v[i, j] = ti.random()

@ti.kernel
def laplace():
    for i, j in u:
        u[i, j] = 4 * v[i, j] - v[i - 1, j] - v[i + 1, j] - v[i, j - 1] - v[i, j + 1]

fill()
laplace()
"""
COUNT = """
@ti.kernel
def count():
    for i in x:
        x[i] += 1
"""


class Notebook:
    def __init__(self, shell):
        self.shell, self.names = shell, shell.user_ns

    def run(self, text, cell_id=None):
        result = self.shell.run_cell(text, store_history=True, cell_id=cell_id)
        result.raise_error()
        return result.result

    def lab(self, options, body):
        self.run(f"%%tikernel {options} -o lab\n{body}")
        lab = self.names["lab"]
        assert lab.results.error.dropna().tolist() == []
        return lab

    def panel(self, cell_id=None):
        return self.shell.magics_manager.registry["LabMagics"].panels[cell_id]


@pytest.fixture
def notebook(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
    notebook = Notebook(shell)
    notebook.run("import labkit as ti\n%load_ext labkit")
    yield notebook
    shell.restore_sys_module_state()
    InteractiveShell.clear_instance()


def test_the_cell_of_the_manual(notebook):
    lab = notebook.lab("--layout row_major,column_major,blocked:16 --block-dim 64,1024", STENCIL)

    assert len(lab.results) == 7 and lab.results.matches.all()
    assert set(lab.results.kernel) == {"laplace"}


def test_counters_come_from_the_chosen_source(notebook, monkeypatch, capsys):
    monkeypatch.setattr(perf_event, "EVENTS", {"l1_misses": (perf_open.Event(perf_open.SOFTWARE, 999),)})
    options = ("", "--caches toy", "--counters off", "--counters hardware")
    auto, toy, off, hardware = (notebook.lab(each, STENCIL).results.iloc[0] for each in options)

    assert (auto.counter_source, auto.stores, auto.l1_misses) == ("simulated", 64, 0)
    assert toy.l1_misses >= 32 and off.counter_source == hardware.counter_source == "off"
    assert hardware.time_ms > 0 and f"No counters: {hardware.counter_error}" in capsys.readouterr().out


def test_names_land_as_after_one_run_and_stay(notebook):
    lab = notebook.lab("--set n=2,4 --layout aos", f"n = 3\nx = ti.field(ti.i32, shape=n){COUNT}count()")
    x, before = notebook.names["x"], dict(notebook.names)
    lab.run(n=5, layout="soa")

    assert notebook.names.keys() == before.keys()
    assert all(notebook.names[name] is value for name, value in before.items())
    assert notebook.names["n"] == 3 and x.to_numpy().tolist() == [1, 1, 1]
    notebook.run("count()")
    assert x[0] == 2


def test_a_cell_that_ends_with_a_kernel_measures_it(notebook):
    lab = notebook.lab("", f"x = ti.field(ti.i32, shape=3){COUNT}")
    assert lab.results.kernel.tolist() == ["count"] and notebook.names["x"][0] == 1


def test_earlier_names_are_frozen_and_later_values_survive(notebook):
    notebook.run("size, total = 3, 0\ndef make(): return ti.field(ti.i32, shape=size)")
    lab = notebook.lab("", f"total += 1\nassert total == 1\nx = make()\nx[0] = sum([1]){COUNT}")
    notebook.run("size, total, sum = 50, 60, None\ndel make")

    (row,) = lab.run(block_dim=2).itertuples()
    assert row.matches and row.memory_bytes == 12
    assert notebook.run("size, total, sum, 'make' in globals()") == (50, 60, None, False)


def test_a_kernel_from_an_earlier_cell_sees_the_fields_of_each_run(notebook):
    notebook.run(COUNT)
    lab = notebook.lab("--set n=5", "n = 3\nx = ti.field(ti.i32, shape=n)\ncount()")
    assert lab.results.memory_bytes.tolist() == [12, 20] and notebook.names["x"][0] == 1


def test_an_earlier_hand_built_field_that_was_never_used_changes_once(notebook):
    notebook.run("x = ti.field(ti.i32)\nti.root.dense(ti.i, 4).place(x)")
    assert notebook.lab("--block-dim 1,2", COUNT).results.matches.all()
    assert notebook.names["x"][0] == 1


def test_init_in_the_cell_lasts_and_spares_earlier_fields(notebook):
    notebook.run("earlier = ti.field(ti.i32, shape=2)\nearlier[0] = 7")
    body = f"ti.init(default_fp=ti.f64, cpu_max_num_threads=1)\nx = ti.field(float, shape=4){COUNT}"
    lab = notebook.lab("--threads 3", body)

    assert lab.results.threads.tolist() == [1, 3] and lab.results.memory_bytes.tolist() == [32, 32]
    assert config.current().default_fp == ti.f64 and config.current().options.threads == 1
    assert notebook.run("count(); x[0], earlier[0]") == (2, 7)


@pytest.mark.parametrize(
    ("assignment", "option", "column", "sizes"),
    [
        ("n = 2; n = n * 2; shape = n", "n=3", [2, 3], [16, 24]),
        ("a, n = 1, 2; shape = n", "n=3", [2, 3], [8, 12]),
        ("shape: tuple = (1,)", "shape=(2,),(3,)", [(1,), (2,), (3,)], [4, 8, 12]),
        ("k = 2; shape = k + 1", "shape=2*k", [3, "2 * k"], [12, 16]),
        ("word = 'a'; shape = len(word)", "word=abc,10", ["a", "abc", "10"], [4, 12, 8]),
        ("kind = ti.i32; shape = kind.bits", "kind=ti.i32,ti.i8", ["ti.i32", "ti.i8"], [128, 32]),
    ],
)
def test_set_overrides_an_assignment(notebook, assignment, option, column, sizes):
    results = notebook.lab(
        f"--set {option}", f"{assignment}\nx = ti.field(ti.i32, shape=shape){COUNT}"
    ).results
    assert results[option.partition("=")[0]].tolist() == column
    assert results.memory_bytes.tolist() == sizes


def test_it_prints_and_displays_once_and_gives_the_value_of_the_step(notebook, capsys):
    body = "from IPython.display import display\nprint('printed')\ndisplay('displayed')\n6 * 7"
    assert notebook.run(f"%%tikernel --set n=1,2\nn = 0\n{body}") == 42
    output = capsys.readouterr().out
    assert output.count("printed") == output.count("displayed") == 1
    assert "--set n has no effect: the cell never reads it" in output


def test_a_knob_that_cannot_affect_the_cell_says_so(notebook, capsys):
    notebook.run("x = ti.field(ti.i32, shape=4)")
    notebook.lab("--layout morton --threads 1", COUNT)
    output = capsys.readouterr().out
    assert "--layout has no effect" in output and "--threads" not in output


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--layuot aos", "the options are --arch, --layout"),
        ("--layout", "expected one argument"),
        ("--layout row", "row_major, column_major"),
        ("--layout vdb:8", "vdb, spgrid"),
        ("--block-dim 64,", "whole number"),
        ("--threads many", "whole number"),
        ("--without all", "none, vectorize"),
        ("--arch metal", "choose from: cpu, cuda"),
        ("--bls yes", "choose from: off, on, auto"),
        ("--counters perf", "choose from: auto, hardware, simulated, off"),
        ("--caches 64/1K", "--caches: .*LINE/SIZE:WAYS"),
        ("--caches toy --counters off", "for simulated counters"),
        ("--set n", "NAME=A,B"),
        ("--set m=1", r"\(n, u, v\)"),
        ("--set n=1+", "not a Python expression"),
        ("--set 'n=1", "quotation"),
        ("-o 2x", "not a Python name"),
    ],
)
def test_a_mistyped_option_gets_one_line(notebook, options, message):
    with pytest.raises(UsageError, match=message) as caught:
        notebook.run(f"%%tikernel {options}\n{STENCIL}")
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("body", ["# nothing", "@ti.kernel\ndef k(a: int):\n    pass", "def f(): pass"])
def test_a_cell_without_a_step_is_a_usage_error(notebook, body):
    with pytest.raises(UsageError, match="last statement"):
        notebook.run(f"%%tikernel\n{body}")


def test_an_error_in_the_cell_raises_at_the_line_in_the_editor(notebook):
    with pytest.raises(ZeroDivisionError) as caught:
        notebook.run("%%tikernel --threads 1\n\nbefore = 1\n1 / 0\npass")
    assert caught.traceback[-1].lineno + 1 == 4
    assert notebook.names["before"] == 1


def test_an_interrupt_leaves_the_experiment_bound_with_its_rows(notebook):
    with pytest.raises(KeyboardInterrupt):
        notebook.run("%%tikernel --set n=1,2,3 -o lab\nn = 0\nif n == 2: raise KeyboardInterrupt")
    assert notebook.names["lab"].results.n.tolist() == [0, 1] and notebook.names["n"] == 0


def test_running_a_cell_again_lets_go_of_its_last_experiment(notebook):
    notebook.run(f"%%tikernel -o lab\n{STENCIL}", cell_id="a")
    old = weakref.ref(notebook.names["lab"]), weakref.ref(notebook.names["u"].storage)
    notebook.run(f"%%tikernel -o lab\n{STENCIL}", cell_id="a")
    gc.collect()
    assert [each() for each in old] == [None, None]


@pytest.mark.parametrize("options", ["--layuot morton", "--layout mortn", "--set m=1"])
def test_a_mistyped_option_keeps_the_panel_of_the_previous_run(notebook, options):
    notebook.run(f"%%tikernel --layout morton\n{STENCIL}", cell_id="a")
    panel = notebook.panel("a")
    with pytest.raises(UsageError):
        notebook.run(f"%%tikernel {options}\n{STENCIL}", cell_id="a")

    assert notebook.panel("a") is panel and "previous run" in panel.status.value
    assert panel.widget.comm is not None
    notebook.run("1", cell_id="a")
    assert panel.widget.comm is None


def test_a_variable_with_a_control_does_not_follow_another(notebook):
    lab = notebook.lab(
        "--set n=4 --set m=2", f"n = 2\nm = k = n\nx = ti.field(ti.i8, shape=n * m * k){COUNT}"
    )
    assert lab.results.memory_bytes.tolist() == [2 * 2 * 2, 4 * 2 * 4]


def test_source_and_notes_have_the_line_numbers_of_the_editor(notebook):
    body = """x = ti.field(ti.i32, shape=(64, 64), order="ji")
@ti.func
def one():
    return ti.random(int)
@ti.kernel
def across():
    for i, j in ti.ndrange(64, 64):
        x[i, j] = one()
"""
    (kernel,) = notebook.lab("", body).measurements[0].kernels
    assert [source.first_line for source in kernel.sources] == [6, 3]
    assert any(note.startswith("line 9: ") for note in kernel.notes)


@pytest.mark.parametrize("magic", ["time", "timeit -n1 -r1", "prun -q", "capture"])
def test_kernels_can_be_defined_under_other_magics(notebook, magic):
    notebook.run("x = ti.field(int, 2)")
    notebook.run(f"%%{magic}\n{COUNT}\ncount()")
    assert notebook.names["x"][1] == 1


def test_a_kernel_that_is_made_later_has_the_source_of_its_own_timed_cell(notebook):
    kernel = "    @ti.kernel\n    def give() -> int:\n        return {}\n"
    cell = "%%time\ndef make():\n" + kernel + "    return give\n{} = make"
    notebook.run(cell.format(1, "first"))
    notebook.run(cell.format(2, "second"))
    assert notebook.run("first()(), second()()") == (1, 2)


def test_a_plot_is_drawn_once(notebook):
    notebook.run("import matplotlib.pyplot as plt\nplt.switch_backend('agg')")
    notebook.lab("--set n=2,3", "n = 1\nplt.plot([n])\nplt.figure()\npass")
    assert notebook.run("[len(plt.figure(n).gca().lines) for n in plt.get_fignums()]") == [1, 0]
    notebook.run("plt.close('all')")


def test_a_name_that_the_step_binds_is_a_result_but_its_loop_variable_is_not(notebook):
    kernel = "@ti.kernel\ndef total(a: int, b: int) -> int:\n    return (b - a) * scale\n"
    step = "for start in range(0, 8, chunk):\n    found += total(start, start + chunk)"
    lab = notebook.lab(
        "--counters off --set chunk=2,4 --set scale=1,3", f"chunk, scale, found = 2, 1, 0\n{kernel}{step}"
    )

    assert lab.results.matches.tolist() == [True, False, True, False]
    assert lab.results.match_note.dropna().tolist() == ["differs in found"] * 2


def test_a_name_that_one_run_binds_does_not_reach_the_next(notebook):
    body = f"keep = True\nx = ti.field(int, 2){COUNT}if count() or keep:\n    kept = x.to_numpy()"
    assert notebook.lab("--counters off --set keep=False", body).results.matches.tolist() == [True, False]
    assert notebook.names["kept"].tolist() == [1, 1]


def test_a_kernel_with_a_very_long_sum(notebook):
    terms = " + ".join(["1"] * (sys.getrecursionlimit() + 100))
    kernel = f"@ti.kernel\ndef fill():\n    for i in x:\n        x[i] = i + {terms}\n"
    notebook.lab("", f"x = ti.field(int, 8)\n{kernel}fill()")
    assert notebook.names["x"][0] == terms.count("1")


def frames_below_ipython(caught):
    names = [each.frame.f_globals["__name__"] for each in caught.traceback]
    return names[max(index for index, name in enumerate(names) if name.startswith("IPython.")) + 1 :]


@pytest.mark.parametrize(
    ("statement", "error"),
    [
        ("x[i + 9] = 1", IndexError),
        ("x[i] = 1 // x[i]", ZeroDivisionError),
        ("x[i] = missing", ti.TaichiNameError),
    ],
)
def test_a_kernels_error_shows_only_the_users_frames(notebook, statement, error):
    with pytest.raises(error) as caught:
        notebook.run(f"%%tikernel\nx = ti.field(int, 2){COUNT.replace('x[i] += 1', statement)}count()")
    assert frames_below_ipython(caught) == ["__main__"]


def test_a_syntax_error_shows_none_of_our_frames(notebook):
    with pytest.raises(SyntaxError) as caught:
        notebook.run("%%tikernel\nx = (")
    assert frames_below_ipython(caught) == []


def test_an_interrupt_shows_only_the_users_frames(notebook):
    with pytest.raises(KeyboardInterrupt) as caught:
        notebook.run("%%tikernel --set n=2\nn = 0\nif n == 2: raise KeyboardInterrupt")
    assert frames_below_ipython(caught) == ["__main__"]


def test_a_bug_in_the_lab_keeps_its_frames(notebook, monkeypatch):
    monkeypatch.setattr("labkit.viz.panel.widget.draw_chart", None)
    with pytest.raises(TypeError) as caught:
        notebook.run("%%tikernel\npass")
    assert "labkit.viz.panel.widget" in frames_below_ipython(caught)


def test_the_panel_names_the_timed_statement_and_the_kernels_before_it(notebook):
    notebook.lab("--counters off", STENCIL)
    status = notebook.panel().status.value
    assert "Timed: <code>laplace()</code>, on line 17." in status and "timed: <code>fill</code>." in status


def test_a_cell_id_in_the_metadata_of_the_request_names_the_cell(notebook):
    request = {"metadata": {"colab": {"cell_id": "a"}}}
    notebook.shell.kernel = types.SimpleNamespace(get_parent=lambda: request)
    cell = f"%%tikernel --counters off\n{STENCIL}"
    notebook.run(cell)
    first = notebook.panel("a")
    notebook.shell.run_cell("1")
    assert notebook.panel("a") is first
    notebook.run(cell)
    assert notebook.panel("a") is not first and not first.experiment.listeners
