"""The lab's own memory: its peak, its guard, and the way it treats large fields."""

import json
import subprocess
import sys

import numpy as np
import pytest

import labkit as ti
from labkit.profiling import Experiment, trial
from labkit.profiling.results import field_records
from labkit.profiling.sandbox import chunks
from labkit.profiling.verdicts import inventory, outcome, scattered
from labkit.runtime.storage import free_memory

pytestmark = pytest.mark.filterwarnings("ignore:.* has no effect")

IN_ITS_OWN_PROCESS = """
import json, resource
import psutil
import labkit as ti
from labkit.profiling import Experiment

SIZE = 64 << 20
first = []

@ti.kernel
def scramble(x: ti.template()):
    for i, j in x:
        x[i, j] = ti.random()

@ti.kernel
def add(x: ti.template(), amount: float):
    for i, j in x:
        x[i, j] += amount

def setup(rows=SIZE // 4096, amount=1.0):
    x = ti.field(ti.f32, (rows, 1024))
    scramble(x)
    first.append(x)  # As a notebook keeps the field of the first run.
    return lambda: add(x, amount)

Experiment(lambda: setup(4), counters="off").results
process = psutil.Process()
before = process.memory_info().rss
lab = Experiment(setup, counters="off")
wrong = lab.run(layout="blocked:16", amount=2.0).iloc[0]
with open("/proc/self/status") as status:
    peak = 1024 * int(status.read().partition("VmHWM:")[2].split()[0])

resource.setrlimit(resource.RLIMIT_AS, (process.memory_info().vms + 5 * SIZE // 2, resource.RLIM_INFINITY))
refused, small = lab.run(block_dim=64).iloc[0], lab.run(rows=8).iloc[0]
report = {"peak": (peak - before) / SIZE, "max_error": wrong.max_error, "note": wrong.timing_note}
print(json.dumps(report | {"error": refused.error, "small": bool(small.matches), "cell": first[-1][0, 0]}))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce the limit")
def test_the_peak_is_under_four_times_the_field_and_a_real_limit_fails_one_row(tmp_path):
    (script := tmp_path / "script.py").write_text(IN_ITS_OWN_PROCESS)
    report = json.loads(subprocess.run([sys.executable, script], stdout=subprocess.PIPE, check=True).stdout)

    assert 3 < report["peak"] < 4 and report["max_error"] == pytest.approx(1)
    assert report["note"].startswith("set up again for each turn")
    assert report["error"].startswith("MemoryError") and "under `ulimit -v`" in report["error"]
    assert report["small"] and 1 <= report["cell"] < 2


@ti.kernel
def add(x: ti.template(), amount: float):
    for at in ti.grouped(x):
        x[at] += amount


@ti.kernel
def add_to_array(a: ti.types.ndarray(), amount: float):
    for at in ti.grouped(a):
        a[at] += amount


def test_inputs_that_do_not_fit_fail_the_rows_but_not_the_first_run(monkeypatch):
    data = np.arange(1 << 22, dtype=np.float32)
    monkeypatch.setattr(free_memory, "limits", lambda: [free_memory.FreeMemory("in the container", 0)])
    lab = Experiment(lambda: lambda: add_to_array(data, 1), counters="off")

    assert lab.results.error[0].startswith("MemoryError") and "in the container" in lab.results.error[0]
    assert data[0] == 1


def test_the_arrays_of_a_set_up_are_checked_before_it_runs_again(monkeypatch):
    def setup():
        data = np.zeros(1 << 22, np.float32)
        return lambda: add_to_array(data[:4], data.size)

    lab = Experiment(setup, counters="off")
    with monkeypatch.context() as patch:
        patch.setattr(free_memory, "limits", lambda: [free_memory.FreeMemory("here", 0)])
        assert "16.0 MiB for the arrays of the set-up" in lab.results.error[0]
    assert lab.run().matches[0]


def test_equal_chunks_are_stored_once_and_a_copy_over_budget_still_sees_a_change():
    ones, ramp, budget = (
        np.ones(1 << 20, np.float32),
        np.arange(1 << 20, dtype=np.float32),
        chunks.Budget(3 << 20),
    )
    kept, lost = chunks.Copy(ones * 7, budget), chunks.Copy(ramp, budget)

    assert (kept.whole, lost.whole, budget.nbytes) == (True, False, 2 << 20)
    assert kept.equals(ones * 7) and lost.equals(ramp)
    ramp[[5, 6]] = ramp[[6, 5]]
    assert not kept.equals(ones) and not lost.equals(ramp)


@pytest.fixture
def all_is_large(monkeypatch):
    monkeypatch.setattr(trial, "_UNDO_BYTES", 0)
    monkeypatch.setattr(field_records, "_MOST_PEAKS", 64)
    monkeypatch.setattr(chunks, "_BOX_ELEMENTS", 100)
    monkeypatch.setattr(outcome, "_LEAST_BYTES_WORTH_A_VIEW", 0)
    monkeypatch.setattr(scattered, "_WORTH_COMPILING_BYTES", 1 << 40)
    for name in ("_MOST_COPIED_BYTES", "_ALWAYS_COPIED_BYTES"):
        monkeypatch.setattr(inventory, name, 0)


def declare(kind):
    if kind == "array":
        return np.zeros((30, 20), np.float32, order="F")
    if kind != "vast":
        return ti.Vector.field(2, float, (30, 20), offset=(-3, 5))
    x = ti.field(float)
    ti.root.hash(ti.ij, 4096).dense(ti.ij, 8).place(x)
    x[-70, 5] = x[9000, 9000] = 1
    return x


@pytest.mark.parametrize("kind", ["field", "array", "vast"])
@pytest.mark.parametrize("is_outer", [False, True])
def test_large_results_get_the_same_verdicts(all_is_large, kind, is_outer):
    outer, change = declare(kind), add_to_array if kind == "array" else add

    def setup(amount=0.01):
        x = outer if is_outer else declare(kind)
        change(x, 100)
        return lambda: change(x, amount)

    lab = Experiment(setup, counters="off")
    lab.run(layout="blocked:8+soa")
    lab.sweep(amount=[0.0, 1.01])

    assert lab.results.matches.tolist() == [True, True, False, False]
    assert lab.results.max_error.tolist() == pytest.approx([0, 0, 0.01, 1], rel=1e-2)
    assert lab.results.timing_note[1].startswith("set up again for each turn")
    assert all(np.nanmax(each.picture) > 100 for each in lab.measurements[1].fields)
    cell = outer[9000, 9001] if kind == "vast" else outer[7, 7]
    assert np.allclose(cell, 100.01 * is_outer)


def test_the_tuner_and_the_counters_take_large_fields(all_is_large, monkeypatch):
    def made_up(self):
        time_one_round(self)
        self.step_seconds[:] = [1e-3 if self._settings else 2e-3]

    def setup():
        x = declare("field")
        return lambda: add(x, 1)

    time_one_round = trial.Trial.time_one_round
    monkeypatch.setattr(trial.Trial, "time_one_round", made_up)
    lab = Experiment(setup, counters="simulated")
    tuning = lab.tune(budget_s=1e6, layout=["soa"], block_dim=[], bls=[], tile=[], lanes=[])

    assert tuning.changes == {"layout": "soa"} and "ti.Layout.SOA" in tuning.code
    assert lab.results.stores.tolist() == [1200, 1200]
