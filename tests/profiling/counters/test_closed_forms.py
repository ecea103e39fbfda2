"""The cache model against counts that can be worked out on paper."""

import numpy as np
import pytest

import labkit as ti
from labkit.profiling import one_at_a_time
from labkit.profiling.counters import TOY, Caches, count, machine_caches

LINE = 64
CACHES = Caches(LINE, [(2048, 4), (16384, 8), (12 * 160 * LINE, 12)])  # The last has 160 sets.
MISSES = ["l1_misses", "l2_misses", "llc_misses"]


def counted(step, caches=CACHES, threads=1, **options):
    return count(step, caches=caches, threads=threads, **options).step


@ti.kernel
def write_every(x: ti.template(), stride: int):
    for i in range(x.shape[0] // stride):
        x[i * stride] = i


@ti.kernel
def total(x: ti.template()) -> float:
    result = 0.0
    for i in x:
        result += x[i]
    return result


@pytest.mark.parametrize("stride", [1, 2, 3, 4, 8, 16, 32, 64])
def test_a_strided_sweep_misses_once_for_each_line_that_it_touches(stride):
    n = 3 << 16
    x = ti.field(ti.i32, n)

    got = counted(lambda: write_every(x, stride))

    lines = n // max(stride, 16)
    assert (got.loads, got.stores, got.atomics) == (0, n // stride, 0)
    assert list(got[MISSES]) == [lines] * 3
    assert got.dram_bytes == 2 * lines * LINE  # Each is fetched, and written back.
    assert got.line_use == pytest.approx(1 / min(stride, 16))


@pytest.mark.parametrize("level", range(3))
@pytest.mark.parametrize("fits", [True, False])
@pytest.mark.parametrize("caches", [CACHES, machine_caches()], ids=["small", "machine"])
def test_a_working_set_misses_in_every_level_that_it_overflows(caches, level, fits):
    if level >= len(caches.levels) or caches.levels[level].nbytes > 64 << 20:
        pytest.skip("the machine's level is absent or too large for a quick test")
    lines = caches.levels[level].nbytes // caches.line_bytes * (3 if fits else 6) // 4
    x = ti.field(ti.f32, lines * caches.line_bytes // 4)

    got = count(lambda: total(x), caches=caches, threads=1).fields.set_index("field").loc["x"]

    for column, (nbytes, _) in zip(MISSES, (*caches.levels[:2], caches.levels[-1]), strict=True):
        assert got[column] == (lines if lines * caches.line_bytes > nbytes else 0)
    assert got.dram_bytes == got.llc_misses * caches.line_bytes


@pytest.mark.parametrize(("order", "cells_per_miss"), [("ij", 16), ("ji", 1)])
def test_a_walk_across_memory_misses_at_every_cell(order, cells_per_miss):
    n = 256
    x = ti.field(ti.f32, (n, n), order=order)

    @ti.kernel
    def walk():
        for i, j in ti.ndrange(n, n):
            x[i, j] = i

    got = counted(walk)

    assert got.l1_misses == n * n // cells_per_miss
    assert got.line_use == cells_per_miss / 16


@pytest.mark.parametrize(("layout", "used"), [(ti.Layout.AOS, 1 / 4), (ti.Layout.SOA, 1)])
def test_a_sweep_of_one_component_fetches_the_others_only_from_aos(layout, used):
    n = 1 << 16
    particles = ti.Vector.field(4, ti.f32, n, layout=layout)

    @ti.kernel
    def lift():
        for i in particles:
            particles[i].z += 1

    got = counted(lift)

    assert (got.loads, got.stores, got.atomics) == (n, n, 0)
    assert (got.l1_misses, got.line_use) == (n * 4 / used / LINE, used)


@pytest.mark.parametrize(("rows", "padding", "misses"), [(4, 0, 0), (5, 0, 5 * 10), (5, 16, 0), (32, 16, 0)])
def test_lines_that_share_a_set_conflict_once_they_outnumber_its_ways(rows, padding, misses):
    x = ti.field(ti.i32, (rows, CACHES.sets[0] * 16 + padding))

    @ti.kernel
    def first_column():
        ti.loop_config(serialize=True)
        for k in range(rows * 10):
            x[k % rows, k // rows] = k

    assert counted(first_column).l1_misses == misses


@pytest.mark.parametrize("dtype", [ti.u8, ti.i16, ti.i32, ti.i64])
@pytest.mark.parametrize("line", [16, 64, 128])
def test_every_size_of_element_and_line(dtype, line):
    x = ti.field(dtype, 4096)

    got = counted(lambda: write_every(x, 1), Caches(line, [(4 * line, 2)]))

    assert got.l1_misses == got.llc_misses == 4096 * dtype.nbytes // line
    assert got.line_use == 1 and got.isna().l2_misses


def test_cold_caches_miss_where_warm_ones_do_not():
    x = ti.field(ti.i32, 32)

    warm, cold = (counted(lambda: write_every(x, 1), TOY, warm=warm) for warm in (True, False))

    assert (warm.l1_misses, warm.dram_bytes) == (0, 0) and warm.isna().line_use
    assert (cold.l1_misses, cold.dram_bytes, cold.line_use) == (8, 128, 1)


def test_the_whole_step_warms_the_caches_and_the_writer_pays_for_write_backs():
    small, large = ti.field(ti.i32, 256), ti.field(ti.f32, 1 << 16)

    def step():
        write_every(small, 1)
        total(large)
        total(large)

    got = count(step, caches=CACHES, threads=1).fields.set_index("field")

    assert counted(lambda: write_every(small, 1)).l1_misses == 0
    assert (got.llc_misses.small, got.dram_bytes.small) == (16, 2 * 16 * LINE)
    assert (got.loads.large, got.dram_bytes.large) == (1 << 16, 4 << 16)  # Per launch.


@pytest.mark.parametrize("threads", [2, 4, 64])
@pytest.mark.parametrize("apart", [1, 16])
def test_threads_that_write_to_one_line_take_it_from_each_other(threads, apart):
    share = 1 << 14
    last = ti.field(ti.i32, threads * apart)

    @ti.kernel
    def note_progress():
        ti.loop_config(block_dim=share)
        for i in range(threads * share):
            ti.atomic_max(last[i // share * apart], i)

    got = counted(note_progress, threads=threads)

    turns = threads * share // 64
    assert got.atomics == threads * share
    assert got.invalidations == got.l1_misses == (turns if apart == 1 else 0)
    assert got.dram_bytes == 0


def test_threads_that_only_read_keep_their_copies():
    table, out = ti.field(ti.f32, 64), ti.field(ti.f32, 1 << 16)

    @ti.kernel
    def look_up():
        for i in out:
            out[i] = table[i % 64]

    got = count(look_up, caches=CACHES, threads=3).fields.set_index("field")

    assert (got.l1_misses.table, got.invalidations.sum(), got.l1_misses.out) == (0, 0, 1 << 12)


def test_arrays_count_with_their_strides_and_views_share_lines():
    @ti.kernel
    def copy(source: ti.types.ndarray(), target: ti.types.ndarray()):
        for i in target:
            target[i] = source[i]

    whole, other = np.zeros(1 << 16, np.float32), np.zeros(1 << 15, np.float32)
    with one_at_a_time():
        interleaved = counted(lambda: copy(whole[::2], whole[1::2]))
    backwards = counted(lambda: copy(whole[::-2], other))
    temporaries = counted(lambda: copy(np.ones(64, np.float32), np.ones(64, np.float32)))

    assert (interleaved.l1_misses, interleaved.line_use) == (1 << 12, 1)
    assert (backwards.l1_misses, backwards.line_use) == (3 << 11, pytest.approx(2 / 3))
    assert temporaries.l1_misses == 0
