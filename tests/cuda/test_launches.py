import threading

import numpy as np
import pytest

import labkit as ti
from labkit.compiler.ir.remarks import Kind
from labkit.lang.fields.arranging import arranging
from labkit.layouts.presets import parse_preset
from labkit.runtime import config, kernel_cache
from labkit.runtime.cuda import stream


@pytest.mark.parametrize("layout", ["row_major", "column_major", "blocked:4", "morton"])
def test_neighbouring_threads_take_neighbouring_addresses(emulator, layout):
    with arranging(parse_preset(layout)):
        x = ti.field(ti.f32, (16, 16))
    visited, count = ti.field(ti.u64, 256), ti.field(ti.i32, ())

    @ti.kernel
    def visit():
        for i, j in x:
            visited[ti.atomic_add(count[None], 1)] = ti.get_addr(x, [i, j])  # Threads run in order here.

    visit()
    assert visited.to_numpy().tolist() == [ti.get_addr(x, [0, 0]) + 4 * n for n in range(256)]


@pytest.mark.parametrize(
    ("hint", "option", "shape", "note"),
    [
        (64, None, (47, 64), ""),
        (64, 512, (6, 512), ""),
        (48, None, (63, 48), "leaves 16 of the 32 lanes"),
        (None, 65536, (3, 1024), "runs as 1024"),
    ],
)
def test_block_dim_is_the_threads_of_a_block(emulator, program_of, hint, option, shape, note):
    config.replace_current(config.Config("cuda", options=config.Options().changed(block_dim=option)))
    x = ti.field(ti.i32, 3000)

    @ti.kernel
    def number():
        ti.loop_config(block_dim=hint)
        for i in x:
            x[i] += i

    notes = " ".join(
        str(each) for each in program_of(number).executable.remarks if each.kind is not Kind.PLAN
    )
    assert emulator.launches == [("number_task0", *shape)]
    assert note in notes and bool(note) == bool(notes)
    assert x.to_numpy().tolist() == list(range(3000))


def test_the_grid_follows_bounds_that_the_host_knows_and_never_waits_for_others(emulator):
    x, limit = ti.field(ti.i32, 70_000), ti.field(ti.i32, ())

    @ti.kernel
    def by_argument(n: ti.i32):
        for i in range(5, 2 * n):
            x[i] += 1

    @ti.kernel
    def by_field():
        for i in range(limit[None]):
            x[i] += 1

    limit[None] = 69_999
    for n in (0, 600, 35_000):
        by_argument(n)
    by_field()
    assert [blocks for _, blocks, _ in emulator.launches] == [1, 2, 69, 1, 16]
    assert emulator.counts["waits"] == 0
    at = np.arange(70_000)
    assert np.array_equal(x.to_numpy(), 1 * (at >= 5) + ((at >= 5) & (at < 1200)) + (at < 69_999))


def test_bounds_at_the_ends_of_their_types(cuda):
    @ti.kernel
    def last(low: ti.i64, high: ti.i64, a: ti.i32, b: ti.i32) -> ti.types.vector(3, ti.i64):
        top, bottom, count = low, ti.i64(b), ti.i64(0)
        for i, j in ti.ndrange((low, high), (a, b)):
            ti.atomic_max(top, i)
            ti.atomic_min(bottom, j)
            count += 1
        return ti.Vector([top, bottom, count])

    assert list(last(2**63 - 4, 2**63 - 1, -(2**31), 5 - 2**31)) == [2**63 - 2, -(2**31), 15]
    assert last(2**63 - 1, -(2**63), 0, 9)[2] == last(0, 9, 2**31 - 1, -(2**31))[2] == 0


@pytest.fixture
def poke(cuda):
    x = ti.field(ti.i32, 4)

    @ti.kernel
    def poke(at: ti.i32):
        for i in range(2):
            x[at + i] += 1

    poke.x = x
    return poke


@ti.kernel
def seven() -> ti.i32:
    return 7


@ti.kernel
def greet():
    print("hello")


@ti.kernel
def mark(out: ti.types.ndarray()):
    out[0] = 1


RESULTS = {
    "sync": lambda x, device: ti.sync(),
    "cell": lambda x, device: x[0],
    "to_numpy": lambda x, device: x.to_numpy(),
    "to_cupy": lambda x, device: x.to_cupy(),
    "return": lambda x, device: seven(),
    "print": lambda x, device: greet(),
    "numpy argument": lambda x, device: mark(np.zeros(1)),
    "cupy argument": lambda x, device: mark(device.new_array((1,), np.float64)),
}


@pytest.mark.parametrize("result", RESULTS.values(), ids=RESULTS)
def test_an_error_comes_before_any_result_and_only_once(cuda, poke, result, capsys):
    poke(0)
    poke(3)
    poke(1)
    with pytest.raises(IndexError, match=r"write to `x` at index \[4\]") as caught:
        result(poke.x, cuda)
    assert "x[at + i] += 1" in str(caught.value)
    assert caught.value.__notes__ == ["`poke` failed on the GPU, and the work queued after it was skipped."]
    assert capsys.readouterr().out == ""
    poke(0)
    assert poke.x.to_numpy().tolist() == [2, 2, 0, 1]


def test_debug_mode_raises_at_the_call(poke):
    ti.init(arch=ti.cuda, debug=True)
    with pytest.raises(IndexError):
        poke(3)


def test_a_fatal_error_stops_the_later_tasks_and_leaves_no_half_sums(cuda):
    bins, done = ti.field(ti.f32, 2), ti.field(ti.i32, ())

    @ti.kernel
    def count(n: ti.i32, pole: ti.i32):
        for i in range(n):
            bins[i % 2] += 1 + 0 // (i - pole)
        done[None] += 1

    with pytest.raises(ZeroDivisionError):
        count(100, 99)
        ti.sync()
    count(10, -1)
    assert (bins.to_numpy().tolist(), done[None]) == ([5, 5], 1)


def test_an_interrupt_between_tasks_leaves_no_half_sums(emulator, monkeypatch):
    bins = ti.field(ti.f32, 2)

    @ti.kernel
    def count(n: ti.i32):
        for i in range(n):
            bins[i % 2] += 1

    def interrupted(*args, launch=emulator.launch):
        launch(*args)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(emulator, "launch", interrupted)
        count(100)
    count(10)
    assert bins.to_numpy().tolist() == [5, 5]


def test_prints_whose_wait_was_interrupted_come_before_the_next(emulator, monkeypatch, capsys):
    @ti.kernel
    def count(n: ti.i32):
        print(n, n + 0.5)

    def interrupted(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(emulator, "download", interrupted)
        count(1)
    greet()
    assert capsys.readouterr().out == "1 1.500000\nhello\n"


def test_code_from_the_disk_cache_runs(cuda, program_of):
    def counter():
        @ti.kernel
        def count(n: ti.i32) -> ti.i32:
            total = 0
            for i in range(1, n * 2):
                total += 12 // i
            return total

        return count

    program_of(counter(), 1)
    kernel_cache.clear_memory()
    assert program_of(count := counter(), 1).executable.cached
    assert count(2) == 22


def test_an_early_return_skips_the_rest_of_that_launch_only(cuda):
    x = ti.field(ti.i32, 4)

    @ti.kernel
    def bump(skip: ti.i32) -> ti.i32:
        if skip:
            return -1
        for i in x:
            x[i] += 1
        return x[0]

    assert [bump(0), bump(1), bump(0)] == [1, -1, 2]


def test_launches_wait_only_for_what_the_user_sees(emulator, poke):
    for _ in range(5):
        poke(0)
    assert emulator.counts["waits"] == 0
    assert (poke.x[0], emulator.counts["waits"]) == (5, 2)  # The status, then the cell.
    assert (seven(), emulator.counts["waits"]) == (7, 3)


def test_an_observer_gets_the_time_of_the_device(emulator, poke, program_of):
    program_of(poke, 0)
    assert emulator.counts["timed"] == 1


def test_a_full_log_keeps_whole_prints_and_says_so(cuda, monkeypatch, capsys):
    monkeypatch.setattr(stream, "LOG_BYTES", 8 * 10)
    monkeypatch.setattr(stream, "_opened", stream.Stream(cuda))

    @ti.kernel
    def chatter(n: ti.i32):
        for i in range(n):
            print(i * 0, n)

    with pytest.warns(RuntimeWarning, match="only its first 3 prints"):
        chatter(50)
    chatter(2)
    assert capsys.readouterr().out == "0 50\n" * 3 + "0 2\n" * 2


def test_arguments_of_every_width_arrive(cuda):
    @ti.kernel
    def echo(
        a: ti.i8, b: ti.f16, c: ti.u64, d: ti.f32, e: ti.u1, f: ti.f64, g: ti.i16
    ) -> tuple[ti.i8, ti.f16, ti.u64, ti.f32, ti.u1, ti.f64, ti.i16]:
        return a, b, c, d, e, f, g

    values = -128, 0.25, 2**64 - 1, float("-inf"), True, 0.1, -2
    assert echo(*values) == values


def test_more_arguments_than_cuda_takes_go_through_memory(cuda):
    @ti.kernel
    def total(a: ti.types.matrix(24, 24, ti.i32), scale: ti.f32) -> ti.f32:
        return a.sum() * scale

    values = np.arange(24 * 24).reshape(24, 24)
    assert [total(values, 0.5), total(-values, 2)] == [values.sum() / 2, -2 * values.sum()]


def test_python_threads_share_the_stream(poke):
    settings = config.current()

    def work():
        with config.using(settings):
            for _ in range(50):
                poke(1)

    threads = [threading.Thread(target=work) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert poke.x.to_numpy().tolist() == [0, 150, 150, 0]
