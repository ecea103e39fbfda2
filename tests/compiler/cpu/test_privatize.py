import numpy as np
import pytest

import labkit as ti
from tests.compiler.stages import Launch, options

COUNT = 200_000


def histogram(bins, dtype=ti.i32):
    keys, counts = ti.field(ti.i32, COUNT), ti.field(dtype, bins)
    values = np.random.default_rng(0).integers(0, bins, COUNT).astype(np.int32)
    keys.from_numpy(values)

    @ti.kernel
    def count_all():
        for i in keys:
            counts[keys[i]] += 1

    @ti.kernel
    def count_some(n: int):
        for i in range(n):
            counts[keys[i]] += 1

    return values, keys, counts, count_all, count_some


@pytest.mark.parametrize(("bins", "copied"), [(100, True), (5_000_000, False)])
def test_threads_get_copies_only_where_the_updates_outweigh_the_merge(bins, copied):
    values, _, counts, count_all, _ = histogram(bins)
    for launches in (1, 2):
        launch = Launch(count_all)
        np.testing.assert_array_equal(counts.to_numpy(), launches * np.bincount(values, minlength=bins))
    assert ("atomic add contended=False" in launch.ir("threads and private copies")) == copied
    assert ("its own copy of `counts`" in launch.notes, "stays atomic" in launch.notes) == (
        copied,
        not copied,
    )


@pytest.mark.parametrize("n", [0, 50, COUNT])
def test_a_loop_of_unknown_length_is_right_in_both_its_versions(n):
    values, _, counts, _, count_some = histogram(100_000)
    assert Launch(count_some, n).ir("threads and private copies").count("task:") == 3
    np.testing.assert_array_equal(counts.to_numpy(), np.bincount(values[:n], minlength=100_000))


def test_a_launch_that_raised_leaves_nothing_in_the_copies():
    counts = ti.field(ti.i32, 10)

    @ti.kernel
    def count(zero_at: int):
        for i in range(COUNT):
            counts[i % 10] += (i - zero_at) // (i - zero_at)

    with options(threads=2):
        with pytest.raises(ZeroDivisionError):
            count(COUNT // 3)
        counts.fill(0)
        count(-1)
    assert counts.to_numpy().tolist() == [COUNT // 10] * 10


@pytest.mark.parametrize("threads", [1, 2])
def test_long_float_sums_into_few_cells_do_not_stall(threads):
    sums = ti.field(ti.f32, 2)

    @ti.kernel
    def add_ones():
        for i in range(80_000_000):
            sums[i & 1] += 1.0

    with options(threads=threads):
        add_ones()
    assert sums.to_numpy().tolist() == [4e7, 4e7]


def test_a_tiny_loop_stays_on_the_calling_thread_without_atomics():
    x = ti.field(ti.i32, 4)

    @ti.kernel
    def count():
        for i in range(64):
            x[i % 3] += 1

    launch = Launch(count)
    assert "chunks" not in launch.ir("vectorized")
    assert "atomicrmw" not in launch.listings["LLVM IR"]
    assert x.to_numpy().tolist() == [22, 21, 21, 0]


SPARSE_GRIDS = {
    "pointer": lambda: ti.root.pointer(ti.ij, 32).dense(ti.ij, (8, 6)),
    "bitmasked": lambda: ti.root.pointer(ti.ij, 32).bitmasked(ti.ij, (8, 6)),
    "dynamic": lambda: ti.root.dense(ti.i, 256).dynamic(ti.j, 192, chunk_size=16),
}


@pytest.mark.parametrize(("grid", "n"), [("pointer", 10), *((grid, COUNT) for grid in SPARSE_GRIDS)])
def test_copies_of_sparse_fields_give_the_same_values_and_active_cells(grid, n):
    cells = np.random.default_rng(0).integers(-20, 70, (COUNT, 2)).astype(np.int32)

    def scatter_twice(**changes):
        mass, other, seen = (
            ti.field(ti.f32),
            ti.field(ti.f32),
            ti.field(ti.i32, (256, 192), offset=(-20, -20)),
        )
        for field in (mass, other):
            SPARSE_GRIDS[grid]().place(field, offset=(-20, -20))

        @ti.kernel
        def scatter(at: ti.types.ndarray(ti.math.ivec2), n: int):
            for p in range(n):
                mass[at[p]] += 1
                other[at[p] + 100] += 2
            for cell in ti.grouped(mass):
                seen[cell] += 1

        launches = [Launch(scatter, cells, n, **changes) for _ in range(2)]
        return launches[0].notes, [field.to_numpy() for field in (mass, other, seen)]

    notes, copied = scatter_twice()
    assert "its own copy of `mass`" in notes
    np.testing.assert_array_equal(copied, scatter_twice(without=frozenset({"demote_atomics"}))[1])
    assert copied[0].sum() == 2 * n


def test_three_fields_are_added_to_as_one_padded_vector():
    values, keys, *_ = histogram(1000)
    sums = ti.Vector.field(3, ti.i32, 1000)

    @ti.kernel
    def add():
        for i in keys:
            sums[keys[i]] += ti.Vector([1, 2, 3])

    fast = Launch(add).fast_path()
    assert "i32x4 = read @sums" in fast and "i32x2 = read @sums" not in fast
    np.testing.assert_array_equal(sums.to_numpy(), np.outer(np.bincount(values), [1, 2, 3]))


@pytest.mark.parametrize(("threads", "alone"), [(2, True), (8, False)])
def test_a_loop_of_little_but_atomics_runs_on_one_thread_unless_there_are_many(threads, alone):
    values, _, counts, count_all, _ = histogram(5_000_000, ti.f32)
    launch = Launch(count_all, threads=threads)
    assert ("on one thread" in launch.notes, "cmpxchg" not in launch.listings["LLVM IR"]) == (alone, alone)
    np.testing.assert_array_equal(counts.to_numpy(), np.bincount(values, minlength=5_000_000))
