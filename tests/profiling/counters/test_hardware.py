"""The readers of hardware counters, on software events and on a program that stands in for `ncu`."""

import errno
import mmap
import os
import sys
import threading

import numpy as np
import pytest

import labkit as ti
from labkit.profiling.counters import CountersUnavailableError, count, ncu, perf_event, perf_open
from labkit.profiling.counters.perf_open import SOFTWARE, Event
from labkit.profiling.counters.replay import replaying
from labkit.runtime import recorded_step
from labkit.runtime.cpu.worker_ids import worker_ids

PAGE_FAULTS, NO_EVENT = Event(SOFTWARE, 2), Event(SOFTWARE, 999)


@pytest.fixture
def software_events(monkeypatch):
    monkeypatch.setattr(perf_event, "EVENTS", {"l1_misses": (PAGE_FAULTS, NO_EVENT), "loads": (NO_EVENT,)})
    try:
        perf_event.require_counters()
    except CountersUnavailableError as error:
        pytest.skip(str(error))


@ti.kernel
def touch(pages: ti.types.ndarray()):
    for i in range(pages.shape[0]):
        for k in range(pages.shape[1]):
            pages[i, k] = 1


@ti.kernel
def rest():
    pass


def fresh_pages(pages):
    return np.frombuffer(mmap.mmap(-1, pages * mmap.PAGESIZE), np.int32).reshape(pages, -1)


@pytest.mark.parametrize("threads", [1, 3])
def test_events_are_counted_per_launch_on_every_thread_and_only_inside_kernels(software_events, threads):
    def step():
        touch(fresh_pages(400))
        fresh_pages(100).fill(1)
        rest()
        touch(fresh_pages(400))

    open_files = len(os.listdir("/proc/self/fd"))
    counts = count(step, source="hardware", threads=threads)

    got = counts.kernels.set_index("kernel")
    assert counts.launches == {"touch": 2, "rest": 1} and counts.source == "hardware"
    assert got.l1_misses.touch == pytest.approx(400, rel=0.05) and got.l1_misses.rest < 20
    assert got[["loads", "atomics", "dram_bytes", "line_use"]].isna().all(axis=None)
    assert counts.fields.empty and counts.lines.empty
    assert len(os.listdir("/proc/self/fd")) == open_files


def test_auto_keeps_the_models_counts_and_puts_the_hardwares_beside_them(software_events):
    counts = count(lambda: touch(fresh_pages(400)), threads=1)

    (row,) = counts.kernels.itertuples()
    assert row.hardware_l1_misses == pytest.approx(400, rel=0.05)
    assert (row.counter_source, row.stores) == ("simulated", counts.lines.stores.sum()) and row.stores
    assert "perf_event" in counts.method


def test_each_worker_is_found():
    ids = worker_ids(4)

    assert len(set(ids)) == 4 and ids[0] == threading.get_native_id() and worker_ids(2) == ids[:2]


def test_multiplexed_counts_are_scaled_and_one_that_never_ran_is_unknown():
    reads, writes, other = Event(3, 0), Event(3, 1), Event(3, 2)
    readings = [
        (("misses", reads), [10, 100, 25]),
        (("misses", reads), [0, 50, 0]),
        (("misses", reads), [0, 0, 0]),
        (("misses", writes), [7, 100, 100]),
        (("loads", other), [0, 100, 0]),
    ]

    assert perf_event.scaled(readings) == {"misses": 40 * 1.5 + 7}


def test_without_counters_auto_simulates_and_hardware_says_why(monkeypatch):
    monkeypatch.setattr(perf_event, "EVENTS", {"l1_misses": (NO_EVENT,)})
    monkeypatch.setenv("PATH", "")

    assert count(rest).source == count(rest, arch="cuda").source == "simulated"
    with pytest.raises(
        CountersUnavailableError, match=r"no cache counters|perf_event_open failed|Linux only"
    ):
        count(rest, source="hardware")
    with pytest.raises(CountersUnavailableError, match="`ncu` is not on PATH"):
        count(rest, source="hardware", arch="cuda")
    assert "perf_event_paranoid" in perf_open.explain(errno.EACCES)


HEADING = '"ID","Process Name","Kernel Name","Block Size","Metric Name","Metric Unit","Metric Value"'


@pytest.fixture
def install_ncu(tmp_path, monkeypatch):
    if sys.platform == "win32":
        pytest.skip("the stand-in is a script with a `#!` line")

    def install(body):
        (tmp_path / "ncu").write_text(f"#!{sys.executable}\nimport subprocess, sys\n{body}")
        (tmp_path / "ncu").chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path))

    return install


def test_the_second_replay_under_ncu_gives_the_counts_of_each_kernel(install_ncu):
    install_ncu(f"""
at = sys.argv.index("--metrics")
replay = [each.replace("cuda", "cpu") if each == "cuda" else each for each in sys.argv[at + 2:]]
subprocess.run(replay, check=True)
print("==PROF== Connected to process 1\\n" + {HEADING!r})
touches = ["touch_task0", "touch_task1"]
for number, function in enumerate([*touches, "rest_task0", *touches] * 2):
    for metric in sys.argv[at + 1].split(","):
        value = "n/a" if metric.startswith("lts") else "1,000" if number >= 5 else "9"
        print(f'"{{number}}","python","{{function}}","(128, 1, 1)","{{metric}}","","{{value}}"')
    print("==WARNING== something")
""")

    def step():
        touch(np.zeros((4, 4), np.int32))
        rest()
        touch(np.zeros((4, 4), np.int32))

    assert count(step, arch="cuda").source == "simulated"
    got = count(step, source="hardware", arch="cuda").kernels.set_index("kernel")

    assert got.l1_misses.to_dict() == {"touch": 2000, "rest": 1000}
    assert (got.dram_bytes.touch, got.sectors.touch, got.counter_source.touch) == (4000, 8000, "hardware")
    assert got[["l2_misses", "loads", "line_use"]].isna().all(axis=None)


@pytest.mark.parametrize(
    ("said", "reason"), [("==ERROR== ERR_NVGPUCTRPERM", "only administrators"), ("no device", "no device")]
)
def test_an_ncu_that_is_refused_is_explained(install_ncu, said, reason):
    install_ncu(f"print({said!r}); sys.exit(1)")

    assert count(rest, arch="cuda").source == "simulated"
    with pytest.raises(CountersUnavailableError, match=reason):
        count(rest, arch="cuda", source="hardware")


@pytest.mark.parametrize(
    "text", ["1234567", "1,234,567", "1.234.567,00", "1\u202f234\u202f567", "1,234,567.0"]
)
def test_numbers_are_read_in_any_locale(text):
    report = f'{HEADING}\n"0","python","k_task0","(1, 1, 1)","metric","byte","{text}"\n'

    assert ncu.parse_report(report) == [("k_task0", {"metric": 1234567})]


@pytest.mark.parametrize("backend", ["cpu", "cuda"], indirect=True)
def test_a_recorded_step_repeats_with_its_arguments_random_numbers_and_writes_from_python(tmp_path, backend):
    x = ti.field(ti.i32, 16)
    x.fill(3)

    @ti.kernel
    def mix(values: ti.types.ndarray(), factor: int):
        for i in x:
            x[i] = x[i] * factor + values[i] + ti.random(ti.i32) % 100

    def step():
        mix(np.arange(32, dtype=np.int32)[::-2], 2)
        x[5] = -7
        mix(np.arange(16, dtype=np.int32), 3)

    with replaying(step, {}) as replay, (tmp_path / "step").open("wb") as file:
        replay.run(recorded_step.Recorder(file))
    step()
    (tree,) = recorded_step.repeat(tmp_path / "step", backend, 2).values()

    assert tree.for_reading().view(np.int32).tolist() == x.to_numpy().tolist()
