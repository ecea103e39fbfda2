import re

import numpy as np
import pytest

import labkit as ti
from labkit.compiler.schedule.cpu_target import host
from tests.compiler.stages import Launch
from tests.compiler.targets import AVX2

RNG = np.random.default_rng(0)
WIDTH = host().vector_bytes // 4


def reads(ir):
    """The type of each read."""
    return re.findall(r": (\w+) = read ", ir)


def laplacian(lay_out, n):
    u, v = ti.field(ti.f32), ti.field(ti.f32)
    for field in (u, v):
        lay_out().place(field)
    values = RNG.integers(0, 9, (n, n)).astype(np.float32)
    v.from_numpy(values)

    @ti.kernel
    def laplace():
        for i, j in u:
            u[i, j] = 4 * v[i, j] - v[i - 1, j] - v[i + 1, j] - v[i, j - 1] - v[i, j + 1]

    launch, p = Launch(laplace, lanes=WIDTH), np.pad(values, 1)
    want = 4 * values - p[:-2, 1:-1] - p[2:, 1:-1] - p[1:-1, :-2] - p[1:-1, 2:]
    np.testing.assert_array_equal(u.to_numpy(), want)
    return launch


def test_the_interior_of_a_stencil_is_five_plain_loads_and_a_plain_store():
    fast = laplacian(lambda: ti.root.dense(ti.ij, 128), 128).fast_path()
    assert reads(fast) == [f"f32x{WIDTH}"] * 5
    assert all(line.count("1_u1") == 1 for line in fast.splitlines() if " read " in line or " write " in line)
    assert "select" not in fast


@pytest.mark.parametrize(
    "lay_out",
    [
        lambda: ti.root.dense(ti.ij, 8).dense(ti.ij, 16),
        lambda: ti.root.dense(ti.ij, 32).dense(ti.ij, 4),
        lambda: ti.root.dense(ti.ij, 128).morton(),
        lambda: ti.root.dense(ti.j, 128).dense(ti.i, 128),
    ],
    ids=["blocks of 16", "blocks of 4", "morton", "column-major"],
)
@pytest.mark.skipif(WIDTH < 8, reason="with four lanes, a window is no better than a gather")
def test_a_stencil_that_follows_its_layout_needs_no_gather(lay_out):
    launch = laplacian(lay_out, 128)
    assert "gather" not in launch.notes
    assert "scatter" not in launch.notes
    assert len(reads(launch.fast_path())) <= 12
    assert launch.fast_path().count(" write ") == 1


def test_interleaved_components_share_their_loads_and_stores():
    x = ti.Vector.field(3, ti.f32, 64)
    values = RNG.random((64, 3), np.float32)
    x.from_numpy(values)

    @ti.kernel
    def rotate():
        for p in x:
            x[p] = x[p].yzx

    ir = Launch(rotate, lanes=8, target=AVX2).fast_path()  # Four lanes would transpose four cells.
    assert reads(ir) == ["f32x8"] * 3
    assert ir.count(" write ") == 3
    np.testing.assert_array_equal(x.to_numpy(), values[:, [1, 2, 0]])


def test_a_gather_loads_neighbouring_cells_together_and_names_its_line():
    table, which, out = ti.Vector.field(4, ti.f32, 50), ti.field(ti.i32, 64), ti.field(ti.f32, 64)
    rows, picks = RNG.integers(0, 9, (50, 4)).astype(np.float32), RNG.integers(-2, 52, 64).astype(np.int32)
    table.from_numpy(rows)
    which.from_numpy(picks)

    @ti.kernel
    def look_up():
        for i in out:
            out[i] = table[which[i]].sum()

    launch = Launch(look_up, lanes=8)
    assert reads(launch.fast_path()) == ["i32x8", *["f32x4"] * 8]
    assert re.search(r"line \d+: gather, because .* `table`", launch.notes)
    np.testing.assert_array_equal(out.to_numpy(), [rows[k].sum() if 0 <= k < 50 else 0 for k in picks])


def test_idle_lanes_neither_divide_by_zero_nor_count():
    x, count = ti.field(ti.i32, 37), ti.field(ti.i32, ())

    @ti.kernel
    def divide():
        for i in x:
            if i % 3 != 0:
                x[i] = 100 // (i % 3)
                count[None] += 1

    assert "i32x" in Launch(divide).ir("vectorized")
    assert x.to_numpy().tolist() == [100 // (i % 3) if i % 3 else 0 for i in range(37)]
    assert count[None] == 24


@pytest.mark.parametrize("read_afterwards", [False, True])
def test_lanes_that_left_a_loop_keep_only_the_locals_that_are_read_afterwards(read_afterwards):
    steps = ti.field(ti.i32, 64)

    @ti.kernel
    def double_until_large():
        for i in steps:
            z, n = i + 1, 0
            while z < 100:
                z, n = 2 * z, n + 1
            steps[i] = n + (z if ti.static(read_afterwards) else 0)

    assert Launch(double_until_large).ir("vectorized").count("select") == 1 + read_afterwards
    counts = np.ceil(np.log2(100 / np.arange(1, 65))).astype(int)
    np.testing.assert_array_equal(steps.to_numpy(), counts + read_afterwards * (np.arange(1, 65) << counts))


def test_a_loop_that_prints_keeps_its_order(capsys):
    @ti.kernel
    def talk():
        for i in range(3):
            print("a", i)
            print("b", i)

    assert "not vectorized, because it prints" in Launch(talk).notes
    assert capsys.readouterr().out.split("\n") == ["a 0", "b 0", "a 1", "b 1", "a 2", "b 2", ""]


def test_a_spin_lock_does_not_deadlock_among_lanes():
    lock, total = ti.field(ti.i32, ()), ti.field(ti.i32, 2)

    @ti.kernel
    def guarded():
        for i in range(20000):
            while ti.atomic_or(lock[None], 1) == 1:
                pass
            total[i % 2] = total[i % 2] + 1
            ti.atomic_and(lock[None], 0)

    assert "may wait" in Launch(guarded).notes
    assert total.to_numpy().tolist() == [10000, 10000]


@pytest.mark.parametrize(("without", "has_vectors"), [((), True), (("vectorize",), False)])
def test_vectorization_can_be_switched_off(without, has_vectors):
    x = ti.field(ti.f32, 100)

    @ti.kernel
    def ramp():
        for i in x:
            x[i] = i

    assert ("f32x" in Launch(ramp, without=frozenset(without)).ir("vectorized")) == has_vectors
    np.testing.assert_array_equal(x.to_numpy(), np.arange(100))


@pytest.mark.parametrize("shift", [-1, 2, 99])
def test_a_periodic_index_is_a_plain_load_away_from_the_seam(shift):
    x, y = ti.field(ti.i32, 100), ti.field(ti.i32, 100)
    x.from_numpy(np.arange(100, dtype=np.int32))

    @ti.kernel
    def rotate():
        for i in y:
            y[i] = x[(i + shift) % 100]

    launch = Launch(rotate)
    assert " mod " not in launch.fast_path() and "gather" not in launch.notes
    np.testing.assert_array_equal(y.to_numpy(), np.roll(np.arange(100), -shift))


@pytest.mark.parametrize(("shift", "own"), [(0, True), (1, False)])
@pytest.mark.parametrize("width", [64, 61])
def test_a_conditional_store_rewrites_idle_lanes_only_in_the_iterations_own_cells(shift, own, width):
    x, y = ti.field(ti.i32, (8, width)), ti.field(ti.i32)
    ti.root.dense(ti.ij, (1, 9)).dense(ti.ij, 8).place(y)
    values = np.random.default_rng(0).integers(0, 2, x.shape).astype(np.int32)
    x.from_numpy(values)
    y.fill(7)

    @ti.kernel
    def mark():
        for i, j in x:
            if j < 5 and x[i, j]:
                y[i, j + shift] = j

    assert ("write own" in Launch(mark).ir("accesses lowered")) == own
    expected = np.full(y.shape, 7)
    expected[:, shift : 5 + shift] = np.where(values[:, :5], np.arange(5), 7)
    np.testing.assert_array_equal(y.to_numpy(), expected)


@pytest.mark.parametrize(("rounds", "versions"), [(4, 2), (40, 1)])
def test_a_body_of_mostly_arithmetic_serves_its_own_tail(rounds, versions):
    x = ti.field(ti.u32, 100)

    @ti.kernel
    def scramble():
        for i in range(3, 90):
            value = x[i] + ti.u32(i)
            for _ in ti.static(range(rounds)):
                value ^= value << 3
            x[i] = value

    assert len(reads(Launch(scramble).ir("vectorized"))) == versions
    want = np.arange(100, dtype=np.uint32)
    for _ in range(rounds):
        want ^= want << 3
    np.testing.assert_array_equal(x.to_numpy(), np.r_[[0] * 3, want[3:90], [0] * 10])


def test_terms_are_transposed_before_they_are_widened():
    terms, at, sums = ti.Vector.field(4, ti.i32, 64), ti.field(ti.i32, 64), ti.Vector.field(4, ti.i64, 8)
    values, cells = RNG.integers(-(2**31), 2**31, (64, 4)), RNG.integers(0, 8, 64)
    terms.from_numpy(values.astype(np.int32))
    at.from_numpy(cells.astype(np.int32))

    @ti.kernel
    def scatter():
        for p in at:
            sums[at[p]] += ti.cast(terms[p], ti.i64) * 3

    assert reads(Launch(scatter, lanes=8).fast_path()).count("i64x4") == 8
    np.testing.assert_array_equal(sums.to_numpy(), [3 * values[cells == n].sum(axis=0) for n in range(8)])


def test_a_body_that_mostly_gathers_takes_its_rare_cases_lane_by_lane():
    n = 64
    x, sums = ti.field(ti.i32, n), ti.field(ti.i32, n)
    ends = [ti.field(ti.i32, n) for _ in range(6)]
    rng = np.random.default_rng(0)
    values, indices = rng.integers(0, 9, n, np.int32), rng.integers(-1, n, (6, n), np.int32)
    for field, array in zip((x, *ends), (values, *indices), strict=True):
        field.from_numpy(array)

    @ti.kernel
    def gather():
        for i in sums:
            for k in ti.static(range(6)):
                sums[i] += x[ends[k][i]]

    general = Launch(gather, lanes=16).ir("vectorized").partition("leave ^done")[2]
    assert "each_lane" in general
    assert general.count("read @x") == 6
    np.testing.assert_array_equal(sums.to_numpy(), np.append(values, 0)[indices].sum(axis=0))
