"""A patch is applied to a program's files, and the patched program must be the one that was measured."""

import importlib
import linecache
import random
import shutil
import subprocess
import sys

import numpy as np
import pytest

from labkit.profiling import Experiment, byte_offsets
from labkit.profiling.trial import Trial
from labkit.profiling.tuning.emit_source import patch_for

GRID = """import labkit as lk


def scalars(size):
    return lk.field(lk.i32, size)


@lk.data_oriented
class Grid:
    def __init__(self, nx, ny):
        res = (nx, ny)
        self.f = lk.Vector.field(
            3,  # Directions, é.
            lk.i32,
            shape=(nx, ny),
            layout=lk.Layout.SOA,
        )
        self.rho, self.p = lk.field(lk.i32, shape=res, order="ji"), lk.field(float, res, needs_grad=True)
        self.old = [lk.types.vector(2, int).field(shape=res, offset=(-1, 0)) for _ in range(2)]
        self.mask = scalars(res)
        self.u, self.w = lk.field(lk.i32), lk.field(lk.i32)
        self.m = lk.Matrix.field(2, 2, lk.i32)
        block = lk.root.dense(lk.ij, (nx // 2, ny // 2))
        block.dense(lk.ij, 2).place(self.u, self.w)
        for i in range(2):
            for j in range(2):
                lk.root.dense(lk.j, ny).dense(lk.i, nx).place(self.m.get_scalar_field(i, j))

    @lk.func
    def stream(self):
        for i, j in self.rho:
            self.f[i, j] += lk.Vector([i, j, self.rho[i, j - 1]])

    @lk.kernel
    def step(self):
        lk.loop_config(block_dim=8)
        for i, j in self.rho:
            self.rho[i, j] += i * j + self.mask[i, j]
            self.old[1][i - 1, j] = self.old[0][i - 1, j] + i
        self.stream()
        lk.block_local(self.u)
        for i, j in self.w:
            self.w[i, j] = self.u[i, j] + self.u[i, j + 1] + self.f[i, j][2]
            self.m[i, j] += lk.Matrix([[i, j], [self.w[i, j], 1]])
            self.p[i, j] += self.p.grad[i, j] + j
"""
MAIN = """import os

import labkit as ti
from patched_grid import Grid

ti.init(offline_cache=False)
n = int(os.environ["SIZE"])
grid = Grid(n, n + 2)
grid.u.fill(3)


@ti.dataclass
class Particle:
    x: ti.math.ivec2
    mass: int


ps = Particle.field(shape=3 * n)
qs = Particle.field(3 * n, layout=ti.Layout.SOA)


@ti.kernel
def drift():
    for k in ps:
        ps[k].x += qs[k].x + k
        qs[k].mass += ps[k].x[1]


def frame():
    grid.step()
    drift()"""
NAMES = ("f", "rho", "p", "old[0]", "mask", "u", "w", "m", "ps", "qs")


class Program:
    """Two files in the current folder. `experiment` imports them afresh."""

    def __init__(self, folder, monkeypatch):
        self.folder, self._monkeypatch = folder, monkeypatch
        monkeypatch.chdir(folder)
        monkeypatch.syspath_prepend(folder)
        monkeypatch.setattr(sys, "dont_write_bytecode", True)
        self.write()

    def write(self, grid=GRID, main=MAIN, newline="\n"):
        for name, text in (("patched_grid.py", grid), ("patched_main.py", main)):
            (self.folder / name).write_text(text, "utf-8", newline=newline)

    def experiment(self, size=10):
        self._monkeypatch.setenv("SIZE", str(size))
        for name in ("patched_grid", "patched_main"):
            self._monkeypatch.setitem(sys.modules, name, None)
            del sys.modules[name]
        linecache.clearcache()
        importlib.invalidate_caches()
        frame = importlib.import_module("patched_main").frame
        return Experiment(lambda: frame, counters="off")

    def observe(self, size=10, **configuration):
        lab = self.experiment(size)
        (changes,) = lab.combinations({name: [value] for name, value in configuration.items()})
        return lab.perform(observe, changes)

    def apply(self, patch):
        if not shutil.which("git"):
            pytest.skip("needs `git` on PATH")
        subprocess.run(["git", "apply", "-"], input=patch.diff.encode(), cwd=patch.folder, check=True)


@pytest.fixture
def program(tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))
    return Program(tmp_path, monkeypatch)


def observe(sandbox, changes):
    with sandbox.repeats(changes) as guard:
        trial = Trial(sandbox, guard, changes)
        fields = trial.outcome.fields
        scalars = {(name, at): it for name in fields for at, it in enumerate(fields[name].scalar_fields())}
        remarks = [each for program in trial.launches for each in program.executable.remarks]
        seen = {
            "values": {name: field.to_numpy() for name, field in fields.items()},
            "addresses": {key: byte_offsets(each) for key, each in scalars.items()},
            "trees": {
                k: {n for n in scalars if scalars[n].storage is it.storage} for k, it in scalars.items()
            },
            "remarks": [each.text for each in remarks if each.kind.name in ("PLAN", "CACHED")],
        }
        return seen, patch_for(sandbox.workload, trial, changes)


def check(program, **configuration):
    wanted, patch = program.observe(**configuration)
    other_size, _ = program.observe(size=6)
    assert patch.notes == ()
    program.apply(patch)
    np.testing.assert_equal(program.observe()[0], wanted, patch.diff)
    np.testing.assert_equal(program.observe(size=6)[0]["values"], other_size["values"], patch.diff)
    return [line[1:].rstrip() for line in patch.diff.splitlines() if line.startswith("+") and line[1] != "+"]


@pytest.mark.parametrize("seed", range(6))
def test_a_patch_gives_the_measured_layouts_and_the_same_results_at_any_size(program, seed):
    draw = random.Random(seed)
    orders = ("as_written", "row_major", "column_major+pad:3", "blocked:4", "morton", "column_major")
    layout = {name: draw.choice(orders) + draw.choice(("", "+aos", "+soa", "+aosoa:4")) for name in NAMES}
    layout["old[1]"] = layout["old[0]"]
    check(program, layout=layout)


def test_keywords_change_where_they_are_enough_and_the_rest_of_the_call_stays(program):
    added = check(program, layout="f=column_major+aos;rho=row_major;qs=aos")
    assert added == [
        '            shape=(nx, ny), order="ji",',
        "        self.rho, self.p = lk.field(lk.i32, shape=res), lk.field(float, res, needs_grad=True)",
        "qs = Particle.field(3 * n)",
    ]


def test_new_trees_are_indented_and_use_the_programs_own_expressions(program):
    added = check(program, layout="rho=blocked:4;m=row_major+aos;u=row_major+pad:2")
    blocks = "lk.root.dense(lk.ij, ((res[0] + 3) // 4, (res[1] + 3) // 4)).dense(lk.ij, 4)"
    assert f"        {blocks}.place(self.rho, shape=res)" in added
    assert "        lk.root.dense(lk.ij, (nx, ny)).place(self.m)" in added
    assert "range(2):\n            for j" not in (program.folder / "patched_grid.py").read_text("utf-8")


@pytest.mark.parametrize("layout", ["f&rho&p=aos", "ps&qs=aosoa:8", "u&w=morton", "ps.mass=soa", "qs.x=soa"])
def test_fields_that_share_a_tree_and_single_members(program, layout):
    check(program, layout=layout)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_each_loop_gets_its_own_hints_whatever_the_line_endings(program, newline):
    program.write(newline=newline)
    loops = "patched_grid.py:31=tile:2x4;37=lanes:4+block_dim:16;42=bls:off;24=unroll:2"
    assert check(program, loops=loops, threads=1) == [
        "        lk.loop_config(tile=(2, 4))",
        "        lk.loop_config(block_dim=16, lanes=4)",
        "ti.init(offline_cache=False, cpu_max_num_threads=1)",
        "    ti.loop_config(unroll=2)",
    ]
    stored = (program.folder / "patched_grid.py").read_bytes()
    assert b"block_local" not in stored and stored.count(b"\n") == stored.count(newline.encode())


def test_a_choice_for_all_loops_is_pasted_only_where_it_was_carried_out(program):
    assert "drift" not in program.observe(tile=4)[1].diff
    assert len(check(program, tile=4)) == 2


@pytest.mark.parametrize(
    ("layout", "reason"),
    [
        ("old[0]=soa", "the same line makes other fields, in another layout"),
        ("mask&rho=row_major+aos", "they are not assigned to names in one place"),
    ],
)
def test_what_cannot_be_edited_is_a_note_and_the_rest_still_applies(program, layout, reason):
    wanted, patch = program.observe(layout=f"{layout};f=aos")
    (note,) = patch.notes
    assert reason in note and "ti.root.dense(ti." in note and note in patch.code
    program.apply(patch)
    np.testing.assert_equal(program.observe()[0]["values"], wanted["values"])


def test_a_file_that_has_changed_since_it_ran_is_not_edited(program):
    lab = program.experiment()
    program.write(main="\n" + MAIN)
    linecache.clearcache()
    _, patch = lab.perform(observe, {"layout": "ps=soa"})
    assert not patch.files and "by hand" in patch.code


def scaled(scale=1, *, shift=0):
    return lambda: scale + shift


def test_a_variable_of_a_set_up_function_is_its_default():
    _, patch = Experiment(scaled, counters="off").perform(observe, {"scale": 2, "shift": 0.5})
    assert patch.code.endswith("def scaled(scale=2, *, shift=0.5):") and "In test_patch.py" in patch.code
