"""`ti.fused` on CUDA."""

import os
import signal
from contextlib import nullcontext
from unittest import mock

import numpy as np
import pytest

import labkit as ti
from labkit.profiling import Experiment, counters
from labkit.runtime import config, pending
from tests.fuzz.sequences import outcome, random_sequence, small_thresholds
from tests.runtime.small_kernels import counter


def repeat(step, turns=3, *, fused=True):
    for turn in range(turns):
        with ti.fused() if fused else nullcontext() as block:
            step(turn)
    return block


@pytest.mark.parametrize("seed", [1])
def test_a_random_sequence_ends_as_on_the_cpu_without_a_block(cuda, seed):
    source = random_sequence(seed)
    found = outcome(source, seed, fused=True)[0]
    with config.using(config.Config()):
        assert found == outcome(source, seed, fused=False)[0], source


def test_a_repeated_sequence_is_one_graph_whatever_its_arguments(emulator):
    x = ti.field(ti.f64, 3)

    @ti.kernel
    def add(small: ti.i8, flag: ti.u1, half: ti.f16, single: ti.f32):
        for i in x:
            x[i] += small + 1000 * flag + half + single + 0 * ti.random(ti.i32)

    with mock.patch.object(emulator, "launch", wraps=emulator.launch) as single:
        block = repeat(lambda turn: [add(-k, turn % 2, turn / 2, turn / 4) for k in range(5)], turns=4)
    assert (single.call_count, emulator.counts["captures"], emulator.counts["replays"]) == (5, 1, 3)
    assert x[2] == -40 + 10000 + 15 + 7.5
    assert block.notes == ["5 launches, from one of `add`, run as a CUDA graph when they are repeated"]


def test_a_graph_serves_loops_whose_bounds_vary(emulator):
    x = ti.field(ti.i32, 4000)

    @ti.kernel
    def mark(end: ti.i32):
        ti.loop_config(block_dim=32, unroll=1)
        for i in range(end):
            x[i] += 1

    ends = [1100, 1200, 1900, 4000]
    repeat(lambda turn: [mark(ends[turn]) for _ in range(4)], turns=4)
    assert emulator.counts["captures"] == 2
    np.testing.assert_array_equal(x.to_numpy(), sum(4 * (np.arange(4000) < end) for end in ends))


def test_an_error_in_a_graph_names_its_line_and_skips_what_follows(cuda):
    (x, add), where = counter(), ti.field(ti.i32, ())

    @ti.kernel
    def poke():
        x[where[None]] += 100

    def step(_):
        add(1), poke(), add(1), add(1)

    repeat(step, turns=2)
    where[None] = 8
    with pytest.raises(IndexError, match=r"x\[where\[None\]\] \+= 100"):
        repeat(step, turns=1)
        ti.sync()
    where[None] = 1
    repeat(step, turns=1)
    assert x.to_numpy()[:3].tolist() == [210, 110, 10]


def test_a_store_is_kept_if_the_launch_that_overwrites_it_may_be_skipped(cuda):
    x, where = ti.field(ti.i32, 8), ti.field(ti.i32, 1)
    where[0] = 9

    @ti.kernel
    def fail():
        where[where[0]] = 0

    with small_thresholds(), pytest.raises(IndexError):
        with ti.fused():
            x.fill(1), fail(), x.fill(2)
        ti.sync()
    assert x[0] == 1


def test_a_graph_keeps_up_lists_and_sums_as_single_launches_do(emulator):
    def run(fused):
        x, total = ti.field(ti.f32), ti.field(ti.f32, ())
        ti.root.pointer(ti.i, 16).dense(ti.i, 8).place(x)

        @ti.kernel
        def seed(at: ti.i32):
            x[at] = 1

        @ti.kernel
        def grow():
            for i in x:
                x[i] = 2 * x[i] + 1
                total[None] += x[i]

        emulator.launches.clear()
        repeat(lambda turn: (grow(), seed(9 * turn), grow(), grow()), fused=fused)
        x[100] = 5  # The lists are outdated when the next graph starts.
        repeat(lambda turn: (grow(), seed(30 + turn), grow(), grow()), turns=2, fused=fused)
        return total[None], x.to_numpy().tolist(), [name for name, *_ in emulator.launches]

    assert run(fused=True) == run(fused=False)
    assert emulator.counts["replays"] == 4


def test_python_and_the_cpu_see_what_the_gpu_has_recorded(cuda):
    x, add = counter()
    with ti.fused():
        add(1)
        assert pending.launches
        assert x[0] == 1
        add(2)
        with config.using(config.Config()):
            add(4)
        add(8)
    assert x[7] == 15


@pytest.mark.skipif(os.name == "nt", reason="SIGINT would end the process")
def test_an_interrupt_waits_until_all_launches_are_queued(emulator):
    (x, add), launch = counter(), emulator.launch

    def interrupted(*args):
        signal.raise_signal(signal.SIGINT)
        launch(*args)

    with mock.patch.object(emulator, "launch", interrupted), pytest.raises(KeyboardInterrupt):
        repeat(lambda _: (add(1), add(2), add(4)))
    assert not pending.launches
    assert x[0] == 7


def test_fused_launches_are_one_kernel_on_the_gpu_and_in_the_warp_model(emulator):
    x, add = counter(1024)

    def step():
        with ti.fused():
            add(1), add(2)

    with small_thresholds():
        step()
        assert (len(emulator.launches), x[1023]) == (1, 3)
        counts = counters.count(step, source="simulated")
    assert counts.launches == {"add": 2}
    assert len({key.program for key in counts.tasks}) == 1


def test_the_lab_times_a_fused_step_as_a_graph(emulator):
    def set_up():
        _, add = counter()
        return lambda: [add(amount) for amount in range(6)]

    lab = Experiment(set_up)
    lab.run(arch="cuda"), lab.run(arch="cuda", fuse="on")
    assert lab.results.matches.all()
    assert emulator.counts["replays"] > emulator.counts["captures"] > 0
    assert any("CUDA graph" in str(remark) for remark in lab.measurements[-1].kernels[0].remarks)
