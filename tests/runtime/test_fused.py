import gc
import os
import signal
import threading
from contextlib import suppress
from unittest import mock

import numpy as np
import pytest

import labkit as ti
from labkit.compiler.schedule import cost_model
from labkit.profiling import Experiment, counters
from labkit.profiling.trial import Trial
from labkit.profiling.tuning.emit_source import patch_for
from labkit.profiling.tuning.space import Space
from labkit.profiling.tuning.survey import survey
from labkit.runtime import pending
from labkit.runtime.cpu.support import support
from labkit.runtime.fusion import plan
from tests.compiler.stages import Launch, options
from tests.fuzz.sequences import outcome, random_sequence, small_thresholds
from tests.runtime.small_kernels import counter


@pytest.fixture
def small():
    with small_thresholds(slab_bytes=2048), options(threads=2, fast_math=False):
        yield


def heat(n=96):
    a, b = ti.field(ti.f32, (n, n)), ti.field(ti.f32, (n, n))
    a.from_numpy(np.random.default_rng(0).random((n, n), np.float32))

    @ti.kernel
    def sweep(old: ti.template(), new: ti.template()):
        for i, j in ti.ndrange((1, n - 1), (1, n - 1)):
            new[i, j] = 0.25 * (old[i - 1, j] + old[i + 1, j] + old[i, j - 1] + old[i, j + 1])

    @ti.kernel
    def walls(u: ti.template()):
        for i in range(n):
            u[i, 0], u[i, n - 1] = u[i, 1], u[i, n - 2]
            u[0, i], u[n - 1, i] = u[1, i], u[n - 2, i]

    def step():
        for old, new in [(a, b), (b, a)] * 3:
            sweep(old, new)
            walls(new)

    return a, step


@pytest.mark.parametrize("seed", range(12))
def test_random_sequences_end_as_without_the_block(seed):
    source = random_sequence(seed)
    assert outcome(source, seed, fused=True)[0] == outcome(source, seed, fused=False)[0], source


def test_sweeps_with_walls_between_them_are_one_wavefront(small):
    (expected, plain), (found, step) = heat(), heat()
    plain()
    with ti.fused() as block:
        step()
    assert block.notes == ["12 launches, from one of `sweep`, run as a wavefront: a few rows of each in turn"]
    np.testing.assert_array_equal(found.to_numpy(), expected.to_numpy())


@pytest.mark.parametrize(
    "loop",
    [
        "for I in ti.grouped(new): new[I] = old[I - ti.Vector([1, 0])] + old[I]",
        "for i in range(n):\n            for j in range(n): new[i, j] = old[i - 1, j] + old[i, j]",
        "for i, j in ti.ndrange((-1, n - 1), n): new[i + 1, j] = old[i, j] + old[i + 1, j]",
    ],
)
def test_the_spelling_of_a_sweep_does_not_matter(small, run_cell, loop):
    cell = run_cell(f"""
    n = 64
    a, b = ti.field(ti.i32, (n, n)), ti.field(ti.i32, (n, n))
    @ti.kernel
    def sweep(old: ti.template(), new: ti.template()):
        {loop}
    a[0, 3] = 1
    with ti.fused() as block:
        for _ in range(2):
            sweep(a, b), sweep(b, a)
    """)
    assert "4 launches" in cell["block"].notes[0]
    assert cell["a"].to_numpy()[:6, 3].tolist() == [1, 4, 6, 4, 1, 0]


def test_a_repeated_sequence_is_one_native_call_and_is_planned_once():
    x, add = counter()
    add(0)
    with (
        mock.patch.object(support(), "launch", side_effect=AssertionError),
        mock.patch.object(support(), "run_batch", wraps=support().run_batch) as native,
        mock.patch.object(plan, "plain_plan", wraps=plan.plain_plan) as planner,
    ):
        for first in range(3):
            with ti.fused():
                for amount in range(first, first + 100):
                    add(amount)
    assert (native.call_count, planner.call_count) == (3, 1)
    assert x[0] == 3 * 4950 + 300


def test_python_never_sees_stale_data(capsys):
    x, add = counter()

    @ti.kernel
    def first() -> ti.i32:
        return x[0]

    @ti.kernel
    def show():
        print(x[0])

    @ti.kernel
    def export(out: ti.types.ndarray()):
        out[0] = x[0]

    out = np.zeros(1, np.int32)
    readers = [lambda: x[0], lambda: x.to_numpy()[0], first, lambda: export(out) or out[0]]
    readers += [lambda: show() or int(capsys.readouterr().out)]
    with ti.fused() as block:
        for count, read in enumerate(2 * readers, 1):
            add(1)
            assert pending.launches
            assert read() == count
        add(1)
        x[0] = 0
    assert x.to_numpy()[:2].tolist() == [0, 11]
    assert any("`show` runs at once, because it prints" in note for note in block.notes)


def test_an_error_is_raised_by_its_own_call_and_loses_no_launch():
    x, add = counter()

    @ti.kernel
    def poke(at: ti.i32):
        x[at] += 100

    with pytest.raises(KeyError), ti.fused():
        poke(1)
        assert pending.launches
        with pytest.raises(IndexError, match=r"x\[at\] \+= 100"):
            poke(8)
        add(1)
        raise KeyError
    assert not pending.launches
    assert x.to_numpy()[:3].tolist() == [1, 101, 1]


def test_an_interrupt_while_planning_loses_no_launch(small):
    x, add = counter(1000)
    with (
        mock.patch.object(plan, "_longest_wavefront", side_effect=KeyboardInterrupt),
        pytest.raises(KeyboardInterrupt),
        ti.fused(),
    ):
        add(1), add(2)
    assert not pending.launches
    assert x[999] == 3


@pytest.mark.skipif(os.name == "nt", reason="it needs an interval timer")
def test_an_interrupt_at_any_time_runs_each_launch_exactly_once():
    x, add = counter(1 << 16)
    add(0)
    handler = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for delay in (0.001, 0.01, 0.05, 0.1):
            calls, before = 0, x[0]
            with suppress(KeyboardInterrupt), ti.fused():
                signal.setitimer(signal.ITIMER_REAL, delay)
                while signal.getitimer(signal.ITIMER_REAL)[0] or calls % 1000:
                    add(1)
                    calls += 1
            assert x[0] - before - calls in (0, 1)  # The last call may have been made and not counted.
            assert len(np.unique(x.to_numpy())) == 1
    finally:
        signal.signal(signal.SIGALRM, handler)


def test_a_long_block_keeps_few_launches():
    x, add = counter()
    most = 0
    with ti.fused():
        for _ in range(30_000):
            add(1)
            most = max(most, len(pending.launches))
    assert x[0] == 30_000
    assert most == cost_model.MAX_RECORDED_WORK // cost_model.RECORDING_WORK < 10_000


def test_another_thread_sees_the_recorded_launches():
    (x, add), seen = counter(), []
    with ti.fused():
        for work in (lambda: None, lambda: add(10)):
            add(1)
            thread = threading.Thread(target=lambda work=work: (work(), seen.append(x[0])))
            thread.start()
            thread.join()
    assert seen == [1, 12]


def test_a_field_may_be_dropped_while_its_launches_wait(small):
    kept, temporary = ti.field(ti.i32, 1000), ti.field(ti.i32, 1000)

    @ti.kernel
    def add(source: ti.template(), target: ti.template()):
        for i in target:
            target[i] += source[i] + 1

    add(kept, temporary), add(temporary, kept)
    with ti.fused():
        add(kept, temporary), add(temporary, kept)
        del temporary
        gc.collect()
    assert kept[999] == 7


def test_stores_are_dropped_only_if_overwritten_unread(small):
    x, y, z = (ti.field(ti.i32, 1000) for _ in range(3))

    @ti.kernel
    def both(value: ti.i32):
        for i in x:
            x[i], y[i] = value, value

    @ti.kernel
    def half():
        for i in range(500):
            z[i] = 7

    both(0), half(), x.fill(0)
    with ti.fused():
        z.fill(0), z.copy_from(y)
    with ti.fused() as block:
        both(1), z.copy_from(y), half(), x.fill(3), y.fill(4)
    assert [note for note in block.notes if "store" in note] == [
        "`both` does not store `x` where a later launch overwrites it unread"
    ]
    assert [x[0], y[0], z[0], z[999]] == [3, 4, 7, 1]


@pytest.mark.parametrize("block_is_outside", [False, True])
def test_a_tape_gives_the_same_gradient(small, block_is_outside):
    x, loss = ti.field(ti.f32, (5, 300), needs_grad=True), ti.field(ti.f32, (), needs_grad=True)
    x.fill(1)

    @ti.kernel
    def square(t: ti.i32):
        for i in range(300):
            x[t, i] = x[t - 1, i] ** 2

    @ti.kernel
    def total():
        for i in range(300):
            loss[None] += x[4, i]

    outer, inner = (ti.fused(), ti.ad.Tape(loss))[:: 1 if block_is_outside else -1]
    with outer, inner:
        for t in range(1, 5):
            square(t)
        total()
    assert (loss[None], x.grad[0, 299]) == (300, 16)


def test_sparse_fields_and_serial_temporaries_work(small):
    x, scale = ti.field(ti.i32), ti.field(ti.i32, ())
    ti.root.pointer(ti.i, 8).dense(ti.i, 8).place(x)

    @ti.kernel
    def grow():
        scale[None] += 1
        factor = scale[None] * 2
        for i in x:
            x[i] = x[i] * factor + 1

    x[9] = 1
    with ti.fused():
        grow(), grow()
        x[40] = 1
        grow()
        assert pending.launches
    assert [x[0], x[8], x[9], x[40]] == [0, 31, 79, 7]


def test_a_launch_that_returns_early_stops_only_itself(small):
    x, add = counter(1 << 16)

    @ti.kernel
    def add_unless(skips: ti.i32):
        if skips:
            return
        for i in x:
            x[i] += 10

    with ti.fused():
        add(1), add_unless(1), add(2), add_unless(0), add(4)
        assert len(pending.launches) == 5
    assert np.unique(x.to_numpy()).tolist() == [17]


def test_a_full_sparse_tree_ends_the_block_at_its_launch():
    ti.init(device_memory_GB=0.001)
    (x, add), y = counter(), ti.field(ti.i32)
    ti.root.pointer(ti.i, 1024).dense(ti.i, 1024).place(y)

    @ti.kernel
    def spread():
        for i in range(1024):
            y[1024 * i] = 1

    with pytest.raises(MemoryError, match=r"y\[1024 \* i\] = 1"), ti.fused():
        add(1), spread(), add(2)
        assert len(pending.launches) == 3
    with ti.fused():
        add(4)
    assert (x[0], pending.launches) == (5, [])


def test_the_counters_show_the_saved_traffic(small):
    _, step = heat(128)

    def fused_step():
        with ti.fused():
            step()

    plain, fused = (counters.count(each, caches="64/4K:4,32K:8", threads=1) for each in (step, fused_step))
    assert plain.launches == fused.launches == {"sweep": 6, "walls": 6}
    assert 2 * fused.total()["llc_misses"] < plain.total()["llc_misses"]


def test_fuse_is_a_knob_of_the_lab(small):
    lab = Experiment(lambda: heat()[1])
    lab.run(), lab.run(fuse="on")
    rows = lab.results
    assert set(rows.fuse) == {"as_written", "on"}
    assert rows.matches.all()
    assert any("wavefront" in str(remark) for each in lab.measurements[-1].kernels for remark in each.remarks)


@pytest.mark.parametrize(
    ("second", "is_fused"),
    [
        ("for i in z: z[i] = y[i] * 2", True),
        ("for i in range(n): z[i] += y[i] + y[i]", True),
        ("for I in ti.grouped(x): z[I] = 2 * y[I]", True),
        ("for i in z: z[i] = 2 * y[i + 1]", False),
        ("for i in range(n - 1): z[i] = 2 * y[i]", True),
        ("for i in range(n // 2): z[i] = 2 * y[i]", False),
    ],
)
def test_loops_of_one_kernel_fuse_where_no_iteration_needs_another(run_cell, second, is_fused):
    cell = run_cell(f"""
    n = 1 << 20
    x, y, z = (ti.field(ti.i32, n) for _ in range(3))
    @ti.kernel
    def both():
        for i in y:
            y[i] = x[i] + i
        {second}
    """)
    launch = Launch(cell["both"])
    assert launch.ir("tasks").count("parallel") == 2 - is_fused
    assert ("is fused with the one on line 5" in launch.notes) == is_fused
    assert cell["z"][1000] == 2 * (1000 + ("i + 1" in second))
    assert Launch(cell["both"], without=frozenset({"fuse_loops"})).ir("tasks").count("parallel") == 2


@pytest.mark.parametrize(("launches", "is_tried"), [(3, False), (40, True)])
def test_the_tuner_tries_a_block_for_many_launches_and_prints_its_line(launches, is_tried):
    def set_up():
        _, add = counter()
        return lambda: [add(1) for _ in range(launches)]

    def patch(sandbox):
        with sandbox.repeats({}) as guard:
            return patch_for(sandbox.workload, Trial(sandbox, guard, {"fuse": "on"}), {"fuse": "on"})

    lab = Experiment(set_up)
    space = Space(lab.perform(survey, ["cpu"]), {}, lab.as_written)
    assert ({"fuse": "on"} in space.configurations()) == is_tried
    assert lab.perform(patch).code.endswith("\nwith ti.fused():")


@pytest.mark.parametrize(
    ("second", "is_fused"),
    [
        ("for i in y: y[i] += scale[None] * x[i] + by", True),
        ("for I in ti.grouped(x): y[I] = y[I] + x[I] * scale[None] + by", True),
        ("for i in range(1, n - 1): y[i] += scale[None] * x[i] + by", True),
        ("for i in y: y[i] += scale[None] * x[i + 1] + by - 2", False),
    ],
)
def test_launches_fuse_where_no_iteration_needs_another(small, run_cell, second, is_fused):
    cell = run_cell(f"""
    n = 1000
    x, y, scale = ti.field(ti.i32, n), ti.field(ti.i32, n), ti.field(ti.i32, ())
    scale[None] = 2
    @ti.kernel
    def first(by: ti.i32):
        for i in x:
            x[i] += i + by
    @ti.kernel
    def second(by: ti.i32):
        {second}
    def step():
        with ti.fused() as block:
            first(1), second(10), second(100)
        return block.notes
    notes = step()
    """)
    assert cell["notes"][0].startswith("3 launches, from one of `first`, run as one kernel") == is_fused
    assert cell["y"][7] == 142
    assert (cell["y"][0] == 0) == ("n - 1" in second)
    counts = counters.count(cell["step"], source="simulated")
    assert counts.launches == {"first": 1, "second": 2}
    assert {(each.kernel, each.field) for each in counts.tallies if each.field} == {
        ("first", "x"),
        *(("second", name) for name in ("x", "y", "scale")),
    }
