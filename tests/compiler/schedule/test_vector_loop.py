import inspect

import numpy as np
import pytest

import labkit as ti
from benchmarks.tiles import SPELLINGS, product
from tests.compiler.stages import Launch

N = 70
VALUES = np.random.default_rng(0).integers(0, 9, (N, N)).astype(np.int32)
AHEAD = "the lanes run ahead"
INNER = "the lanes run along this inner loop"


@pytest.mark.parametrize(("order", "inner"), [("ij", True), ("ji", False)])
def test_lanes_run_along_whichever_loop_follows_memory(order, inner):
    a, sums = ti.field(ti.i32, (N, N), order=order), ti.field(ti.i32, N)
    a.from_numpy(VALUES)

    @ti.kernel
    def row_sums():
        for i in sums:
            s = 5
            for j in range(N):
                if a[i, j] > 3:
                    s -= 2 * a[i, j]
            sums[i] = s

    launch = Launch(row_sums)
    assert (INNER in launch.notes) == inner
    assert "gather," not in launch.notes
    np.testing.assert_array_equal(sums.to_numpy(), 5 - 2 * (VALUES * (VALUES > 3)).sum(axis=1))


def test_an_inner_loop_that_depends_on_its_last_iteration_stays_serial():
    a, b = ti.field(ti.i32, (N, N)), ti.field(ti.i32, (N, N))
    a.from_numpy(VALUES)

    @ti.kernel
    def scan_through_a_local():
        for i in range(N):
            s = 0
            for j in range(N):
                s += a[i, j]
                b[i, j] = s

    @ti.kernel
    def scan_through_memory():
        for i in range(N):
            for j in range(1, N):
                a[i, j] += a[i, j - 1]

    for kernel, result in ((scan_through_a_local, b), (scan_through_memory, a)):
        assert INNER not in Launch(kernel).notes
        np.testing.assert_array_equal(result.to_numpy(), VALUES.cumsum(axis=1))


def test_lanes_run_ahead_in_trial_division():
    @ti.kernel
    def count_primes(n: int) -> int:
        count = 0
        for i in range(2, n):
            prime = 1
            for k in range(2, i):
                if i % k == 0:
                    prime = 0
                    break
            count += prime
        return count

    launch = Launch(count_primes, 1000)
    assert AHEAD in launch.notes
    assert launch.result == 168


def test_lanes_that_would_wait_and_work_one_by_one_are_not_used():
    parent, root = ti.field(ti.i32, N), ti.field(ti.i32, N)
    parent.from_numpy(np.arange(N, dtype=np.int32) - 3)

    @ti.kernel
    def find_roots():
        for i in root:
            k = i
            while parent[k] >= 0:
                k = parent[k]
            root[i] = k

    assert "not vectorized" in Launch(find_roots).notes
    np.testing.assert_array_equal(root.to_numpy(), np.arange(N) % 3)


@pytest.mark.parametrize(("begin", "end"), [(0, N), (3, 35), (5, 20), (-40, 2 * N), (50, 10)])
@pytest.mark.parametrize("dtype", [ti.i32, ti.i64])
def test_a_search_finds_the_first_hit_wherever_it_is(begin, end, dtype):
    a, found = ti.field(ti.i32, (N, N)), ti.field(ti.i32, N)
    a.from_numpy(np.triu(np.ones((N, N), np.int32), 1))

    @ti.kernel
    def first_in_each_row(begin: dtype, end: dtype):
        for i in found:
            found[i] = -1
            for j in range(begin, end):
                if a[i, j] > 0:
                    found[i] = j
                    break

    assert AHEAD in Launch(first_in_each_row, begin, end).notes
    firsts = np.maximum(np.arange(N) + 1, begin)
    np.testing.assert_array_equal(found.to_numpy(), np.where(firsts < min(end, N), firsts, -1))


def test_a_search_raises_only_for_an_iteration_that_it_reaches():
    divisors = ti.field(ti.i32, (N, N))
    divisors.fill(7)

    @ti.kernel
    def search() -> int:
        total = 0
        for i in range(N):
            for j in range(N):
                if 100 % divisors[i, j] == 0:
                    total += j
                    break
        return total

    divisors[3, 20], divisors[3, 21] = 5, 0
    launch = Launch(search)
    assert (AHEAD in launch.notes, launch.result) == (True, 20)
    divisors[3, 19] = 0
    with pytest.raises(ZeroDivisionError):
        search()


def test_lanes_run_along_lists_of_neighbours():
    starts = np.r_[0, np.arange(N).cumsum()].astype(np.int32)
    others = np.random.default_rng(0).integers(-2, N + 2, starts[-1]).astype(np.int32)
    start, other = ti.field(ti.i32, N + 1), ti.field(ti.i32, len(others))
    x, sums = ti.field(ti.i32, N), ti.field(ti.i32, N)
    for field, values in ((start, starts), (other, others), (x, VALUES[0])):
        field.from_numpy(values)

    @ti.kernel
    def add_neighbours():
        for i in sums:
            s = 0
            for k in range(start[i], start[i + 1]):
                s += x[other[k]]
            sums[i] = s

    assert INNER in Launch(add_neighbours).notes
    terms = np.pad(VALUES[0], 2)[others + 2]
    assert sums.to_numpy().tolist() == [part.sum() for part in np.split(terms, starts[1:-1])]


@pytest.mark.parametrize("size", [16, 40])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_product_that_is_tiled_by_hand_neither_gathers_nor_needs_atomics(spelling, size):
    n = 2 * size + 5 * (spelling == "clipped")
    kernel = product(spelling, n, size)
    a, b, c = (inspect.getclosurevars(kernel.__wrapped__).nonlocals[name] for name in "abc")

    notes = Launch(kernel).notes

    assert INNER in notes
    assert not any(word in notes for word in ("gather,", "scatter,", "atomic", "own copy"))
    np.testing.assert_allclose(c.to_numpy(), a.to_numpy() @ b.to_numpy(), rtol=1e-5)


@pytest.mark.parametrize("start", [-(2**31), -7, 2**31 - 3, 2**31 - 1])
def test_a_range_from_a_variable_keeps_its_trips_at_the_ends_of_the_type(start, backend):
    starts, counts = ti.field(ti.i32, 1), ti.Vector.field(3, ti.i64, 1)
    starts[0] = start

    @ti.kernel
    def count(limit: int):
        for p in starts:
            x, small = starts[p], starts[p] % 100
            for i in range(x, x + 5):
                counts[p][0] += i
            for i in range(small, min(small + 5, limit)):
                counts[p][1] += i
            for i in range(small, min(limit, small + 50)):
                if i == 60:
                    break
                counts[p][2] += i

    for limit in (-(2**31), 50, 95, 2**31 - 1):
        counts.fill(0)
        count(limit)
        small, wrapped = start % 100, (start + 5 + 2**31) % 2**32 - 2**31
        ends = wrapped, min(small + 5, limit), min(limit, small + 50, 60 if small <= 60 else 200)
        expected = [sum(range(begin, end)) for begin, end in zip((start, small, small), ends, strict=True)]
        assert counts[0].to_numpy().tolist() == expected
