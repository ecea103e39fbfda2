"""Sweeps on worker processes of a local cluster."""

import importlib
import os
import runpy
import shutil
import socket
import sys
import time
from urllib.parse import urlsplit

import psutil
import pytest
from distributed import Client, LocalCluster
from IPython.core.error import UsageError

import labkit as ti
from labkit import viz
from labkit.profiling import Experiment, load
from labkit.profiling.jobs import CannotSendError
from labkit.profiling.remote import cluster, identity
from labkit.profiling.verdicts.difference import View


@pytest.fixture(scope="module")
def client():
    local = {"host": "127.0.0.1", "dashboard_address": None}
    local["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=2, **local) as workers, Client(workers) as client:
        processes = [psutil.Process(pid) for pid in (os.getpid(), *client.run(os.getpid).values())]
        sockets = [each for process in processes for each in process.net_connections()]
        listening = {each.laddr.ip for each in sockets if each.status == "LISTEN"}
        if not listening and sys.platform == "win32":  # Wine lists none, so ask the servers.
            addresses = [workers.scheduler.listen_address, *client.scheduler_info()["workers"]]
            listening = {urlsplit(address).hostname for address in addresses}
        assert listening == {"127.0.0.1"}
        yield client


def make_setup(log=None, victim=None):
    def setup(n=16, wrong=0, tag=0):
        x = ti.field(ti.f32, shape=(n, n))
        if log and tag:
            busy = log / str(os.getpid())
            busy.touch(exist_ok=False)  # Fails if another job is here in this process.
            time.sleep(0.05)
            busy.unlink()
            if tag == 13 or (tag == 7 and not victim.exists()):
                victim.touch()
                os._exit(1)

        @ti.kernel
        def ramp():
            for i, j in x:
                x[i, j] = i + j + wrong

        return ramp

    return setup


def test_a_kept_result_is_judged_on_the_workers(client):
    def setup(scale=1):
        kept, once = {}, iter([2])

        @ti.kernel
        def times(n: int) -> int:
            return n * scale

        return lambda: kept.update(total=times(next(once)))

    row = Experiment(setup, client=client, counters="off").run(scale=3).iloc[0]
    assert (row.matches, row.max_error, row.match_note) == (False, 4, "differs in kept['total']")
    assert row.timing_note.startswith("set up again for each sample")


def test_rows_name_their_host_and_each_size_has_one_baseline(client, tmp_path):
    lab = Experiment(make_setup(), client=client, counters="off")

    rows = lab.sweep(n=[8, 16], wrong=[0, 1])

    assert rows.error.isna().all() and rows[["n", "wrong"]].values.tolist() == [
        [8, 0],
        [8, 1],
        [16, 0],
        [16, 1],
    ]
    assert set(rows.host) == {socket.gethostname()} and set(rows.worker) <= set(client.nthreads())
    assert rows.matches.tolist() == [True, False] * 2 and lab.best["wrong"] == 0
    assert sum(each.baseline_step is not None for each in lab.measurements) == 2
    lab.save(tmp_path / "results.parquet")
    saved = load(tmp_path / "results.parquet")
    assert saved.attrs["hosts"][socket.gethostname()]["machine"]["cores"] and viz.machines(saved).png


def test_a_cell_takes_along_what_it_reads_from_earlier_cells(notebook, client):
    notebook.names["client"] = client
    notebook.run("""import numpy as np
weights = np.arange(8, dtype=np.float32)
table = ti.Vector.field(2, ti.f32, shape=8)
table.fill(3)
few = ti.field(ti.i32)
ti.root.pointer(ti.i, 4).dense(ti.i, 2).place(few)
few[5] = 7
array = ti.ndarray(ti.i32, 2)
array[1] = 4

@ti.func
def scaled(value):
    return value * factor

@ti.data_oriented
class Counter:
    def __init__(self):
        self.calls = ti.field(ti.i32, shape=())

    @ti.kernel
    def add(self, by: ti.types.ndarray()):
        self.calls[None] += by[1]

counter = Counter()
""")
    cell = """factor = 2
x = ti.field(ti.f32, shape=8)
x.from_numpy(weights)
weights += 1
counter.add(array)

@ti.kernel
def step() -> ti.f32:
    total = 0.0
    for i in few:
        total += scaled(x[i]) + table[i].y + few[i]
    return total

assert (step(), counter.calls[None]) == (9 * factor + 13, 4)
step()
"""
    lab = notebook.lab("--client client --set factor=2,3 --block-dim 2 --caches toy", cell)

    assert lab.results.sort_values("factor").max_error.tolist() == [0, 0, 9]
    assert lab.results.host.notna().all() and (lab.results.loads > 0).all()
    assert notebook.names["counter"].calls[None] == 4
    with pytest.raises(ValueError, match="'table' is not a field that the set-up declares: x"):
        lab.quantize("table", error=0)
    assert lab.tune(budget_s=0.1).tried >= 1

    notebook.run("import threading\nlock = threading.Lock()")
    with pytest.raises(UsageError, match="`lock` cannot go to the workers"):
        notebook.shell.run_cell_magic("tikernel", "--client client", "lock.locked()")


def test_an_interrupt_keeps_the_rows_and_a_worker_does_one_job_at_a_time(client, tmp_path):
    lab = Experiment(make_setup(tmp_path), client=client, counters="off")

    def interrupt(measurement):
        if measurement.changes:
            raise KeyboardInterrupt

    lab.listeners.append(interrupt)
    with pytest.raises(KeyboardInterrupt):
        lab.sweep(tag=range(1, 5))
    lab.listeners.clear()
    kept = lab.measurements

    assert len(kept) == 2 and lab.sweep(tag=range(1, 5)).error.isna().all() and lab.measurements[:2] == kept
    assert set(lab.results.worker) == set(client.nthreads())


def test_a_lost_worker_costs_no_row_and_a_fatal_configuration_only_its_own(client, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "PATIENCE_SECONDS", 300)  # Under qemu, a worker takes minutes to restart.
    lab = Experiment(make_setup(tmp_path, tmp_path / "died"), client=client, counters="off")

    assert lab.sweep(tag=[1, 7, 2]).error.isna().all() and (tmp_path / "died").exists()
    assert "workers were lost" in lab.run(tag=13).error[0]
    assert lab.results.error.isna().sum() == 4


def test_a_cluster_without_workers_says_so_and_keeps_the_rows(client, monkeypatch):
    lab = Experiment(make_setup(), client=client, counters="off")
    lab.run()
    monkeypatch.setattr(cluster, "PATIENCE_SECONDS", 0)
    monkeypatch.setattr(client, "nthreads", dict)

    with pytest.raises(ConnectionError, match="no worker"):
        lab.run(n=4)

    assert len(lab.results) == 1


def test_an_earlier_text_and_outputs_work_with_a_client(notebook, client):
    notebook.names["client"] = client
    cell = """%%tikernel --client client --outputs x --set k=2 -o lab
k = 1
x, y = ti.field(int, 4), ti.field(int, 4)
@ti.kernel
def fill():
    for i in x:
        x[i], y[i] = {}, k
"""
    for value in (1, 2):
        notebook.run(cell.format(value), cell_id="a")

    lab = notebook.names["lab"]
    assert lab.results.differs.fillna("").tolist() == ["x", "", ""]
    assert lab.results.host.isna().tolist() == [False, True, False]
    assert lab.difference(lab.measurements[0], "x", View()).unequal == 4


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ("IDENTITY = 'Python 3.99', IDENTITY[1]", r"has Python 3\.99, but this process has Python 3\.\d+;"),
        ("IDENTITY = IDENTITY[0], 'labkit build 0'", r"has labkit build 0, but .* has labkit build \w{12};"),
        ("del IDENTITY", r"has an older labkit or none \(AttributeError"),
    ],
)
def test_a_worker_with_another_python_or_labkit_is_refused_by_name(client, change, complaint):
    client.wait_for_workers(2)
    address = max(client.nthreads())
    client.run(lambda: exec(change, vars(identity)), workers=[address])
    try:
        with pytest.raises(CannotSendError, match=f"the Dask worker {address} {complaint}"):
            Experiment(make_setup(), client=client, counters="off")
    finally:
        client.run(lambda: importlib.reload(identity) and None, workers=[address])


def test_a_build_is_known_by_its_source_whatever_the_ends_of_its_lines(tmp_path):
    def build():
        return runpy.run_path(str(tmp_path / "labkit/profiling/remote/identity.py"))["IDENTITY"]

    shutil.copytree(ti.__path__[0], tmp_path / "labkit", ignore=shutil.ignore_patterns("__pycache__"))
    path = tmp_path / "labkit" / "magic.py"
    path.write_bytes(path.read_text("utf-8").replace("\n", "\r\n").encode())
    assert build() == identity.IDENTITY
    path.write_text("")
    assert build() != identity.IDENTITY
