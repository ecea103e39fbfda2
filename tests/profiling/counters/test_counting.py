"""What `count` gives, and what it leaves behind."""

import _thread
import threading
import tracemalloc

import numpy as np
import pandas as pd
import pytest

import labkit as ti
from labkit.compiler.schedule.cpu_target import host
from labkit.profiling import counters
from labkit.profiling.counters import count, simulation
from labkit.runtime import kernel_cache, workspace

SMALL = "64/2K:4,16K:8"


@ti.func
def neighbours(field: ti.template(), i):
    return field[i - 1] + field[i + 1]


@ti.kernel
def smooth(source: ti.template(), target: ti.template()):
    for i in source:
        around = neighbours(source, i)
        target[i] = around


def test_counts_go_to_the_users_fields_and_to_lines_inside_functions():
    n = 1 << 14
    heat, spare = ti.field(ti.f32, n), ti.field(ti.f32, n)

    def step():
        smooth(heat, spare)
        smooth(heat, spare)

    counts = count(step, caches=SMALL, threads=1)

    fields, lines = counts.fields.set_index("field"), counts.lines
    assert fields.loads.to_dict() == {"heat": 2 * n - 2, "spare": 0}  # A read out of range touches nothing.
    assert fields.stores.to_dict() == {"heat": 0, "spare": n}
    assert lines.code.tolist() == ["return field[i - 1] + field[i + 1]", "target[i] = around"]
    first = neighbours.__wrapped__.__code__.co_firstlineno
    assert lines.line.tolist() == [first + 2, first + 9] and set(lines.file) == {__file__}
    assert lines.l1_misses.tolist() == [n // 16] * 2
    assert counts.kernels.l1_misses.item() == n // 8 == counts.step.l1_misses // 2
    assert set(lines.counter_source) == {"simulated"} and SMALL in lines.attrs["method"]


def test_only_active_lanes_count():
    n = 1000
    x, y = ti.field(ti.i32, n), ti.field(ti.i32, n)
    x.from_numpy(np.arange(n) % 5)

    @ti.kernel
    def ragged():
        for i in x:
            if x[i] == 2:
                continue
            for k in range(x[i]):
                y[(i + k) % n] = 1

    got = count(ragged, source="simulated").fields.set_index("field")

    assert got.stores.y == n // 5 * (1 + 3 + 4)


def test_private_copies_are_counted_in_place_of_the_atomics_that_they_replace():
    n = 1 << 16
    keys, bins = ti.field(ti.i32, n), ti.field(ti.i32, 64)
    keys.from_numpy(np.arange(n) * 7 % 64)

    @ti.kernel
    def histogram():
        for i in keys:
            bins[keys[i]] += 1

    got = count(histogram, source="simulated", threads=2).fields.set_index("field")
    histogram()

    assert got.atomics.sum() == 0 and got.stores["bins (copies)"] == n + 2 * 64
    assert (bins.to_numpy() == n // 64).all()


@pytest.mark.parametrize("arch", ["cpu", "cuda"])
def test_sparse_fields_count_their_active_cells_and_their_tree(arch):
    left, right = ti.field(ti.f32), ti.field(ti.f32)
    blocks = ti.root.pointer(ti.i, 1 << 14)
    for field in (left, right):
        blocks.pointer(ti.i, 4).dense(ti.i, 256).place(field)
    for block in range(0, 400, 4):
        left[256 * block] = 1

    @ti.kernel
    def copy(source: ti.template(), target: ti.template()):
        for i in source:
            target[i] = source[i]

    for _ in ("compiled", "from the disk"):
        got = count(lambda: copy(left, right), source="simulated", arch=arch, threads=2).fields.set_index(
            "field"
        )
        assert got.loads.left == got.stores.right == 100 * 256
        assert got.filter(like="tree of", axis=0).loads.sum() > 0
        kernel_cache.clear_memory()
    assert right[0] == 0


def test_counting_leaves_no_trace_and_gives_the_same_counts_again(capsys):
    x, array, calls = ti.field(ti.f32, 1 << 15), np.zeros(64, np.float32), []
    x.fill(2)

    @ti.kernel
    def scatter(out: ti.types.ndarray()):
        print("from the kernel")
        for i in x:
            x[int(ti.random() * x.shape[0])] += 1
            out[i % 64] += 1

    def step():
        print("from Python")
        calls.append(scatter(array))

    state, threads = workspace.current().random.get_state(), threading.active_count()
    first, second = (count(step, caches=SMALL, threads=3) for _ in range(2))

    pd.testing.assert_frame_equal(first.lines, second.lines)
    assert first.step.l1_misses > 1 << 14
    assert (x.to_numpy() == 2).all() and not array.any() and not calls
    assert workspace.current().random.get_state() == state and threading.active_count() == threads
    assert capsys.readouterr().out == ""


def test_a_step_follows_the_results_of_its_kernels():
    x = ti.field(ti.f32, 100)
    x.fill(8)

    @ti.kernel
    def halve() -> ti.f32:
        largest = 0.0
        for i in x:
            x[i] /= 2
            ti.atomic_max(largest, x[i])
        return largest

    @ti.kernel
    def idle():
        pass

    def step():
        while halve() > 1:
            idle()

    counts = count(step, source="simulated")

    assert counts.launches == {"halve": 3, "idle": 2}
    assert counts.fields.set_index("field").stores.x == 100
    assert counts.kernels.set_index("kernel").loads.idle == 0


def test_threads_that_wait_for_each_other_finish():
    lock, total = ti.field(ti.i32, ()), ti.field(ti.i32, ())

    @ti.kernel
    def add_under_lock():
        for _ in range(50_000):
            while ti.atomic_or(lock[None], 1) == 1:
                pass
            total[None] = total[None] + 1
            ti.atomic_and(lock[None], 0)

    assert (
        count(add_under_lock, source="simulated", threads=2).fields.set_index("field").stores.total == 50_000
    )


def test_an_error_in_the_step_is_raised_and_undone():
    x = ti.field(ti.i32, 8)

    @ti.kernel
    def overrun(n: int):
        for i in range(n):
            x[i] = 1

    with pytest.raises(IndexError, match=r"`x` at index \[8\]"):
        count(lambda: overrun(9))
    assert not x.to_numpy().any()


def test_a_long_count_shows_progress_in_memory_that_does_not_grow(monkeypatch, capsys):
    monkeypatch.setattr(simulation, "_SECONDS_BETWEEN_REPORTS", -1)
    monkeypatch.setattr("labkit.runtime.progress._SILENT_SECONDS", -1)
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    x = ti.field(ti.i32, 1024)

    @ti.kernel
    def churn(n: int):
        for i in range(n):
            x[i % 1024] = i

    def peak_bytes(n):
        tracemalloc.start()
        try:
            assert count(lambda: churn(n), caches=SMALL, threads=2).step.stores == n
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    short = peak_bytes(1 << 19)
    assert peak_bytes(1 << 24) < short + (1 << 20)
    shown = capsys.readouterr().err
    assert "accesses so far" in shown and "50%" in shown and shown.endswith(" \r")


@pytest.mark.parametrize("touches_memory", [True, False])
def test_an_interrupt_stops_a_count_and_restores_the_fields(monkeypatch, touches_memory):
    x, reads = ti.field(ti.i32, 64), []

    @ti.kernel
    def spin(rounds: ti.i64):
        ti.loop_config(block_dim=16)
        for i in x:
            x[i] = 1
            state, done = i, ti.i64(0)
            while done < rounds:
                state, done = state * 3 + 1, done + 1
                if ti.static(touches_memory):
                    x[state % 64] = 1
            x[i] = state

    def read(self, *args, original=simulation._Simulation._read):
        reads.append(None)
        if len(reads) == 5:
            threading.Thread(target=_thread.interrupt_main).start()
        return original(self, *args)

    monkeypatch.setattr(simulation._Simulation, "_read", read)
    rounds, threads = iter([1, 1 << 62]), threading.active_count()
    with pytest.raises(KeyboardInterrupt):
        count(lambda: spin(next(rounds)), source="simulated", threads=2)

    assert not x.to_numpy().any() and threading.active_count() <= threads + 1
    assert count(lambda: spin(0), source="simulated").step.stores == 128


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"source": "magic"}, "auto, hardware, simulated"),
        ({"source": "hardware", "caches": "toy"}, "for simulated counters"),
        ({"threads": 0}, "whole number"),
        ({"arch": "metal"}, "cpu, cuda"),
    ],
)
def test_wrong_options_are_named(options, complaint):
    with pytest.raises(ValueError, match=complaint):
        count(lambda: None, **options)


def test_a_step_that_was_called_instead_of_passed_is_named():
    with pytest.raises(TypeError, match="without calling it"):
        count(None)


def test_a_kernels_place_on_the_roofline_comes_from_its_counted_operations():
    n = 1 << 16
    x, y = ti.field(ti.f32, n), ti.field(ti.f32, n)

    @ti.kernel
    def horner(terms: int) -> float:
        total = 0.0
        for i in x:
            value = x[i]
            for _ in range(terms * (i % 2)):
                value = value * x[i] + 0.5
            y[i] = value
            total += value
        return total

    row = counters.intensity(lambda: horner(7), threads=2).iloc[0]

    assert row.flops == pytest.approx(n // 2 * 7 * 2 + n, abs=4)
    assert row.gflops == pytest.approx(row.flops / row.time_ms / 1e6)
    assert row.dram_bytes == 0 and row.flops_per_byte == np.inf


def test_the_roofs_follow_from_the_costs():
    limits = counters.measure_limits(threads=1)

    assert limits.bytes_per_second == pytest.approx(2 * counters.machine_caches().line_bytes / 6e-9)
    assert limits.flops_per_second == pytest.approx(2 * host().vector_bytes / 4 / 0.15e-9)
