import numpy as np
import pytest

import labkit as ti
from labkit.compiler.schedule import cost_model
from tests.compiler.stages import Launch

N = 1000
REFILLED = "go on to their next work"
LENGTHS = np.random.default_rng(0).geometric(0.2, N).astype(np.int32)
TABLE = np.random.default_rng(1).integers(0, 64, 64).astype(np.int32)


def walked(start, steps):
    for _ in range(steps):
        for _ in range(8):
            start = TABLE[(start * 5 + 1) % 64]
    return start


@pytest.fixture
def scene():
    lengths, table, out = ti.field(ti.i32, N), ti.field(ti.i32, 64), ti.field(ti.i32, N)
    lengths.from_numpy(LENGTHS)
    table.from_numpy(TABLE)

    @ti.func
    def hop(at):
        for _ in ti.static(range(8)):
            at = table[(at * 5 + 1) % 64]
        return at

    return lengths, table, out, hop


def test_lanes_are_refilled_however_the_loop_is_spelt(scene):
    lengths, _, out, hop = scene

    @ti.kernel
    def with_while():
        for i in out:
            at, left = i, lengths[i]
            while left > 0:
                at, left = hop(at), left - 1
            out[i] = at

    @ti.kernel
    def with_break(n: int):
        for i in range(n):
            at, length = i, lengths[i]
            for step in range(100):
                if step == length:
                    break
                at = hop(at)
            out[i] = at

    @ti.func
    def walk(at, left):
        while True:
            if left == 0:
                return at
            at, left = hop(at), left - 1
        return -1

    @ti.kernel
    def in_a_branch():
        for i in out:
            if lengths[i] < 0:
                continue
            if lengths[i] > 0:
                out[i] = walk(i, lengths[i])

    for kernel, *args in ((with_while,), (with_break, N), (in_a_branch,)):
        out.fill(-1)
        assert REFILLED in Launch(kernel, *args, vector_loop="outer").notes
        np.testing.assert_array_equal(out.to_numpy(), [walked(i, n) for i, n in enumerate(LENGTHS)])


@pytest.mark.parametrize("choices", [{}, {"lanes": 4}, {"block_dim": 100}, {"threads": 1}])
def test_a_nest_is_refilled_at_every_level_and_draws_the_same_numbers(scene, choices):
    lengths, _, out, hop = scene

    @ti.kernel
    def samples() -> int:
        total = 0
        for i in out:
            light = 0
            for sample in range(lengths[i] % 5):
                at = i + sample
                while ti.random() < 0.7:
                    at = hop(at)
                light += at * (sample + 1)
            out[i] = light
            total += light
        return total

    results = []
    for without in (frozenset(), frozenset({"refill_lanes"})):
        ti.init(random_seed=3)
        launch = Launch(samples, without=without, **choices)
        assert (REFILLED in launch.notes) == (not without)
        results.append([launch.result, *out.to_numpy()])
    assert results[0] == results[1] and results[0][0] > 0


def test_a_load_that_all_lanes_share_is_not_given_up(scene):
    lengths, table, out, hop = scene

    @ti.kernel
    def search():
        for i in out:
            at = lengths[i]
            for k in range(64):
                at = hop(at + table[k])
                if at < 9:
                    break
            out[i] = at

    assert REFILLED not in Launch(search, vector_loop="outer").notes


def test_refilling_keeps_more_lanes_busy(monkeypatch):
    from labkit.profiling import Experiment

    monkeypatch.setattr(cost_model, "CHUNKS_PER_WORKER", 1)

    def setup():
        lengths, out = ti.field(ti.i32, N), ti.field(ti.f32, N)
        lengths.from_numpy(LENGTHS * 8)

        @ti.kernel
        def orbit():
            for i in out:
                x, left = 0.5, lengths[i]
                while left > 0:
                    x, left = ti.sin(x) + ti.cos(x * 3) + ti.exp(-x * x), left - 1
                out[i] = x

        return orbit

    lab = Experiment(setup)
    refilled, waiting = lab.sweep(without=["none", "refill_lanes"]).lane_use
    assert refilled > 2 * waiting


def test_each_lane_has_its_own_stack():
    out = ti.field(ti.i32, 200)

    @ti.kernel
    def count_leaves():
        for i in out:
            stack = ti.Vector.zero(ti.i32, 100)
            stack[0], top, leaves = i % 11, 1, 0
            while top > 0:
                top -= 1
                n = stack[top]
                if n < 2:
                    leaves += n
                else:
                    stack[top], stack[top + 1] = n - 1, n - 2
                    top += 2
            out[i] = leaves

    assert Launch(count_leaves).plans[0].lanes > 1
    fibonacci = np.array([0, 1, 1, 2, 3, 5, 8, 13, 21, 34, 55])
    np.testing.assert_array_equal(out.to_numpy(), fibonacci[np.arange(200) % 11])
