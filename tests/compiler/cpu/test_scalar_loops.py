import re

import numpy as np
import pytest

import labkit as ti
from labkit.compiler.schedule.cpu_target import host
from tests.compiler.stages import Launch
from tests.compiler.targets import AARCH64, AVX2

N = 60
VALUES = np.random.default_rng(0).integers(-9, 9, N).astype(np.int32)
TIGHT = "scalar loops tightened"


def first_loop(launch):
    """The body of the first innermost `for`."""
    lines = launch.ir(TIGHT).splitlines()
    starts = [at for at, line in enumerate(lines) if line.lstrip().startswith("for ")]
    depth = lambda line: len(line) - len(line.lstrip())  # noqa: E731
    start = max(starts, key=lambda at: (depth(lines[at]), -at))
    end = next((at for at in range(start + 1, len(lines)) if depth(lines[at]) <= depth(lines[start])), None)
    return "\n".join(lines[start + 1 : end])


def test_a_stored_cell_reaches_the_next_iteration_in_a_local():
    x = ti.field(ti.i32, N)

    @ti.kernel
    def looks_back():
        ti.loop_config(serialize=True)
        for i in range(1, N):
            x[i] = x[i] + x[i - 1]

    @ti.kernel
    def adds_ahead():
        ti.loop_config(serialize=True)
        for i in range(N - 1):
            x[i + 1] += x[i]

    @ti.kernel
    def runs_backwards():
        ti.loop_config(serialize=True)
        for k in range(1, N):
            x[N - 1 - k] += x[N - k]

    sums = VALUES.cumsum()
    for kernel, want in (
        (looks_back, sums),
        (adds_ahead, sums),
        (runs_backwards, VALUES[::-1].cumsum()[::-1]),
    ):
        x.from_numpy(VALUES)
        assert first_loop(Launch(kernel)).count("read @x") == 1
        np.testing.assert_array_equal(x.to_numpy(), want)


def test_a_cell_that_may_not_have_been_stored_is_loaded_again():
    x = ti.field(ti.i32, N)
    x.from_numpy(VALUES)

    @ti.kernel
    def sometimes():
        ti.loop_config(serialize=True)
        for i in range(1, N):
            if x[i] > 0:
                x[i] += x[i - 1]

    assert "carried" not in Launch(sometimes).ir("cells carried")
    want = VALUES.copy()
    for i in range(1, N):
        want[i] += want[i - 1] * (want[i] > 0)
    np.testing.assert_array_equal(x.to_numpy(), want)


@pytest.mark.parametrize(("begin", "end", "shift"), [(0, N, 0), (-5, N + 5, 3), (7, 3, 0), (0, 9, 2**31 - 4)])
def test_bounds_tests_leave_the_middle_of_a_loop(begin, end, shift):
    @ti.kernel
    def horner(a: ti.types.ndarray(), begin: int, end: int, shift: int) -> int:
        total = 0
        ti.loop_config(serialize=True)
        for i in range(begin, end):
            total = (total * 3 + a[i] - a[i + shift]) % 1009
        return total

    launch = Launch(horner, VALUES, begin, end, shift)
    assert re.findall(r"read @a %\w+, (\S+)", first_loop(launch)) == ["1_u1", "1_u1"]
    total, cells = 0, dict(enumerate(VALUES.tolist()))
    for i in range(begin, end):
        total = (total * 3 + cells.get(i, 0) - cells.get(i + shift, 0)) % 1009
    assert launch.result == total


def test_a_write_past_the_end_still_raises_at_its_index():
    @ti.kernel
    def fill(a: ti.types.ndarray(), n: int):
        ti.loop_config(serialize=True)
        for i in range(n):
            a[i] = a[i - 1] + 1

    a = np.zeros(5, np.int32)
    with pytest.raises(IndexError, match=r"index \[5\]"):
        fill(a, 9)
    np.testing.assert_array_equal(a, [1, 2, 3, 4, 5])


def test_small_branches_on_data_become_selects():
    x, kept, dropped = ti.field(ti.i32, N), ti.field(ti.i32), ti.field(ti.i32)
    ti.root.dense(ti.i, N).place(kept, dropped)
    x.from_numpy(VALUES)

    @ti.kernel
    def partition() -> int:
        total = 0
        ti.loop_config(serialize=True)
        for i in range(N):
            if x[i] >= 0:
                total = total * 2 % 101 + x[x[i]]
            if x[i] > 2:
                kept[i] = total
            else:
                dropped[N - 1 - i] = total
        return total

    assert "if " not in first_loop(Launch(partition))
    total, want = 0, np.zeros((2, N), int)
    for i, value in enumerate(VALUES):
        total = total * 2 % 101 + VALUES[value] if value >= 0 else total
        want[(0, i) if value > 2 else (1, N - 1 - i)] = total
    np.testing.assert_array_equal([kept.to_numpy(), dropped.to_numpy()], want)


def test_an_independent_inner_loop_of_serial_code_takes_lanes():
    best = ti.field(ti.i32, (N + 1, 100))

    @ti.kernel
    def knapsack(weights: ti.types.ndarray()):
        ti.loop_config(serialize=True)
        for item in range(N):
            w = abs(weights[item]) + 3
            for room in range(100):
                taken = best[item, room - w] + item if room >= w else 0
                best[item + 1, room] = max(best[item, room], taken)

    assert "because the outer one is serial" in Launch(knapsack, VALUES).notes
    row = np.zeros(100, int)
    for item, w in enumerate(abs(VALUES) + 3):
        row[w:] = np.maximum(row[w:], row[:-w] + item)
    np.testing.assert_array_equal(best.to_numpy()[N], row)


@pytest.mark.parametrize("fast_math", [True, False])
def test_subnormal_results_are_flushed_in_kernels_alone(fast_math, capsys):
    ti.init(fast_math=fast_math)
    x = ti.field(ti.f32, 1 << 18)
    x.from_numpy(np.full(x.shape, 1e-40))
    assert x[0] == x.to_numpy()[0] == np.float32(1e-40)

    @ti.kernel
    def shrink(by: float):
        for i in x:
            x[i] = (x[i] + 1e-30) * by

    shrink(1e-10)
    flushes = fast_math and host().is_x86
    assert (x.to_numpy() == 0).all() == flushes and (x.to_numpy() > 0).all() != flushes
    assert np.float32(1e-30) * np.float32(1e-10) > 0


@pytest.mark.parametrize("target", [AVX2, AARCH64], ids=["avx2", "aarch64"])
def test_a_subnormal_operand_is_never_read_as_zero(target):
    @ti.kernel
    def grow(a: ti.types.ndarray()) -> ti.f32:
        return a[0] * 2.0**100

    launch = Launch(grow, np.array([2.0**-140], np.float32), target=target)
    assert launch.result == 2.0**-40
    code = "\n".join(launch.listings.values())
    assert "fpcr" not in code.lower() and ("ldmxcsr" in code) == target.is_x86
