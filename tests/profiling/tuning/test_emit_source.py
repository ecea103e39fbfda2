"""What the tuner prints is pasted into the cell as its comments say, and must give what was measured."""

import re

import numpy as np
import pytest
from IPython.core.error import UsageError

import labkit as ti
from labkit.profiling import byte_offsets
from labkit.profiling.results.measurement import Timing
from labkit.profiling.trial import Trial
from labkit.profiling.tuning import tuner
from labkit.profiling.tuning.emit_source import patch_for

CELL = """scale = 1
n = 20
u = ti.field(ti.f32, shape=(n, n - 3), order="ji", name="heat")
v = ti.Vector.field(2, ti.f64, shape=(n, n - 3))
m = ti.Matrix.field(2, 2, ti.i32, shape=(n, n - 3), offset=(-2, 1))
q = ti.field(ti.types.quant.fixed(12, max_value=4.0), shape=n)
total = ti.field(ti.f64, shape=())

@ti.kernel
def fill():
    for i, j in ti.ndrange(n, n - 3):
        u[i, j] = i + 0.5 * j + 1

@ti.func
def around(f, i, j):
    return f[i - 1, j] + f[i + 1, j] + f[i, j - 1] + f[i, j + 1] + f[i, j]

@ti.kernel
def step():
    for i, j in u:
        v[i, j] = [around(u, i, j), scale]
        total[None] += 1
    for i, j in ti.ndrange(n, n - 3):
        m[i - 2, j + 1] = [[i, j], [1, 2]]
        q[i] = i / 8

fill()
step()
"""


def pasted(cell, code):
    """Follows the comments, as a user would. The magic's own line is line 1."""
    lines = dict(enumerate(cell.splitlines(), 2))
    for paragraph in code.partition("\n\n# A sparse field")[0].split("\n\n"):
        heading, *body = paragraph.splitlines()
        action, first, last = re.match(r" *# (\w+ \w+).*? (\d+)(?: to (\d+))?", heading).groups()
        numbers = range(int(first), int(last or first) + 1)
        old = [lines[numbers[0]]]
        new = {"Just above": body + old, "Just below": old + body}.get(action, body)
        lines |= dict.fromkeys(numbers, "") | {numbers[0]: "\n".join(new)}
    return "\n".join(lines.values())


def observe(sandbox, changes):
    with sandbox.repeats(changes) as guard:
        trial = Trial(sandbox, guard, changes)
        trial.time_one_round()
        trial.outcome.fields.pop("component", None)  # The variable of a pasted loop.
        fields = {name: field for name, field in trial.outcome.fields.items() if field.shape}
        scalars = [
            (name, at, each) for name, f in fields.items() for at, each in enumerate(f.scalar_fields())
        ]
        (program,) = trial.launches
        seen = {
            "values": {name: field.to_numpy() for name, field in trial.outcome.fields.items()},
            "addresses": {(name, at): byte_offsets(each) for name, at, each in scalars},
            "neighbours": {
                (name, at): {(other, n) for other, n, it in scalars if it.storage is each.storage}
                for name, at, each in scalars
            },
            "cached": [note.text for note in program.executable.remarks if "is cached" in note.text],
        }
        return seen, patch_for(sandbox.workload, trial, changes).code, program.executable.recipe


@pytest.mark.parametrize(
    "layout",
    ["column_major+soa", "aos", "blocked:8+aosoa:4", "morton+aos", "pointer:8+soa"],
)
def test_pasted_trees_give_the_same_addresses_and_values_padding_included(notebook, layout):
    cell = CELL.replace("2, ti.f64,", "2, ti.f64, needs_grad=True,") if layout == "aos" else CELL
    lab = notebook.lab("--counters off", cell)
    wanted, code, _ = lab.perform(observe, {"layout": layout})

    got, *_ = notebook.lab("--counters off", pasted(cell, code)).perform(observe, {})

    assert got["values"]["total"] == 20 * 17
    if layout == "pointer:8+soa":  # Where a block lies depends on when it was activated.
        del got["addresses"], wanted["addresses"]
    np.testing.assert_equal(got, wanted)


def test_pasted_hints_and_values_give_the_same_kernel(notebook):
    changes = {"layout": "blocked:4", "block_dim": 32, "bls": "auto", "scale": 3}
    wanted, code, _ = notebook.lab("--counters off", CELL).perform(observe, changes)

    got, _, recipe = notebook.lab("--counters off", pasted(CELL, code)).perform(observe, {})

    assert wanted["cached"] and "ti.block_local(u)" in code and "scale = 3" in code
    assert [op.plan.block_dim for op in recipe.kernel.body.walk() if hasattr(op, "plan")] == [32, 32]
    np.testing.assert_equal(got, wanted)


def test_a_pasted_struct_keeps_its_declaration_and_the_users_names(notebook):
    cell = """n = 16
ps = ti.Struct.field({"x": ti.math.vec2, "m": ti.f32}, shape=2 * n)
@ti.kernel
def step():
    for i in ps:
        ps[i].x = [i, ps[i].m + 1]
"""
    wanted, code, _ = notebook.lab("--counters off", cell).perform(observe, {"layout": "aosoa:4"})

    assert code.splitlines() == [
        "# In place of line 3:",
        'ps = ti.Struct.field({"x": ti.math.vec2, "m": ti.f32})',
        "cells = ti.root.dense(ti.i, (2 * n + 3) // 4)",
        "for component in ps.scalar_fields():",
        "    cells.dense(ti.i, 4).place(component, shape=2 * n)",
    ]
    np.testing.assert_equal(
        notebook.lab("--counters off", pasted(cell, code)).perform(observe, {})[0], wanted
    )


def test_unusual_declarations_are_edited_or_left_with_their_reason(notebook):
    cell = """n, options = 6, {"shape": 6}
if n: a = ti.field(ti.i32, (n,) * 2)
b = ti.field(ti.i32, shape=(n,) * 2)
c = ti.field(ti.i32, **options)
@ti.kernel
def step():
    for i, j in a:
        a[i, j] = b[j, i] + c[i] + j
"""
    lab = notebook.lab("--counters off", cell)
    wanted, code, _ = lab.perform(observe, {"layout": "a=blocked:4; b=pad:1"})

    assert "ti.root.dense(ti.ij, (n, n + 1)).place(b, shape=(n,) * 2)" in code
    assert "line 5 unpacks its arguments" in lab.perform(observe, {"layout": "c=pad:1"})[1]
    np.testing.assert_equal(
        notebook.lab("--counters off", pasted(cell, code)).perform(observe, {})[0], wanted
    )


def test_a_shape_in_place_must_fit_its_node():
    with pytest.raises(ti.TaichiRuntimeError, match=r"shape \(9,\) does not fit a node of shape \(8,\)"):
        ti.root.dense(ti.i, 8).place(ti.field(ti.f32), shape=9)


def test_the_magic_tunes_shows_each_row_and_prints_the_winner(notebook, monkeypatch, capsys):
    def favour_row_major(trial):
        trial.step_seconds.append(1e-3 if trial._settings.get("layout") == "row_major" else 3e-3)

    monkeypatch.setattr(Trial, "time_one_round", favour_row_major)
    monkeypatch.setattr(tuner, "monotonic", lambda: 0)
    cell = """x = ti.field(ti.f32, shape=(64, 64), order="ji")
@ti.kernel
def ramp():
    for i, j in ti.ndrange(64, 64):
        x[i, j] = i + j
"""
    lab = notebook.lab(
        "--tune --layout row_major,morton --block-dim 64 --tile auto --lanes auto --caches toy", cell
    )

    printed = " ".join(capsys.readouterr().out.split())
    assert len(lab.results) == lab.tuning.tried == 6 and lab.measurements[0].step == Timing(3, 3, 3)
    assert "The winner is layout=row_major." in printed and "3× faster" in printed
    assert "by simulated counters" in printed and "line 2: x = ti.field(ti.f32, shape=(64, 64))" in printed
    (panel,) = notebook.shell.magics_manager.registry["LabMagics"].panels.values()
    assert panel.controls.configuration["layout"] == "row_major"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--budget 5", "needs --tune"),
        ("--tune --budget 0", "positive number of seconds"),
        ("--tune --without vectorize", "ablations"),
        ("--error 1e-3", "need --quantize"),
        ("--quantize u", "needs a bound"),
        ("--quantize u --error 1e-3 --steps 0", "positive whole number"),
        ("--client nobody", "no earlier cell"),
        ("--client ti", "must be a dask.distributed.Client"),
    ],
)
def test_a_mistaken_option_is_refused_before_the_cell_runs(notebook, options, message):
    with pytest.raises(UsageError, match=message):
        notebook.shell.run_cell_magic("tikernel", options, CELL)

    assert "u" not in notebook.names


@pytest.mark.parametrize(
    ("use", "lines"),
    [
        ("old[i - 1] + old[i] + old[i + 1]", ["ti.block_local(old)", "ti.block_local(self.b)"]),
        ("self.blur(old, i)", ['ti.loop_config(bls="auto")']),
    ],
)
def test_a_hint_calls_a_field_what_the_loop_calls_it_or_else_names_none(notebook, use, lines):
    cell = """@ti.data_oriented
class Grid:
    def __init__(self):
        self.a, self.b, self.c = ti.field(ti.f32), ti.field(ti.f32, name="heat"), ti.field(ti.f32)
        ti.root.dense(ti.i, 4).dense(ti.i, 16).place(self.a, self.b, self.c)

    @ti.func
    def blur(self, f, i):
        return f[i - 1] + f[i] + f[i + 1] + f[i + 2]

    @ti.kernel
    def step(self, old: ti.template()):
        for i in self.a:
            self.a[i] = self.blur(self.b, i) + USE

grid = Grid()
grid.step(grid.c)
""".replace("USE", use)
    wanted, code, _ = notebook.lab("--counters off", cell).perform(observe, {"bls": "auto"})

    got, *_ = notebook.lab("--counters off", pasted(cell, code)).perform(observe, {})

    assert code.splitlines()[1:] == [f"        {line}" for line in lines]
    assert len(got["cached"]) == len(wanted["cached"]) == 2
