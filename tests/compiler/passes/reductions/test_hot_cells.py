"""An f16 stops at 2048 as an f32 does at 2**24, so most of these tests use that, and stay short."""

import signal
import sys

import numpy as np
import pytest

import labkit as ti
from labkit.compiler.recipes import CudaRecipe
from labkit.compiler.schedule.gpu_target import GpuTarget
from labkit.profiling import counters
from tests.compiler.stages import Launch, options

STAGE = "hot cells sampled"
COUNT = 24_000
Array = ti.types.ndarray()


@pytest.fixture(params=["threads", "cuda"])
def everywhere(request):
    if request.param == "cuda":
        request.getfixturevalue("cuda")
    with options(threads=8):
        yield


@ti.kernel
def count(bins: Array, n: int, period: int, term: float):
    for i in range(n):
        bins[i % period] += term


@pytest.mark.parametrize("threads", [1, 2])
def test_forty_million_ones_add_up_in_an_array_and_in_a_large_field(threads):
    n, field, array = 40_000_000, ti.field(float, 2**20), np.zeros(4, np.float32)

    @ti.kernel
    def count_in_field(stride: int):
        for i in range(n):
            field[i * stride] += 1.0

    with options(threads=threads):
        count(array, n, 1, 1.0)
        count_in_field(0)
    assert (array[0], field[0]) == (n, n)


@pytest.mark.parametrize("period", [1, 8])
def test_terms_that_round_the_same_way_do_not_drift(everywhere, period):
    """Summed as written, a million tenths are 1% too large."""
    n, bins = 1_000_000, np.zeros(2 * period, np.float32)
    count(bins[::-2], n, period, 0.1)
    np.testing.assert_allclose(bins[1::2], n / period / 10, rtol=1e-4)


def test_a_long_sum_into_few_cells_does_not_depend_on_what_they_held(everywhere):
    array, field = np.full((2, 3), 2**25, np.float32), ti.field(ti.f16, 50, offset=-7)
    field.fill(4096)

    @ti.kernel
    def add(array: Array, n: int):
        for i in range(n):
            array[i % 2, i % 3] += 1
        for i in range(COUNT):
            field[i % 50 - 7] += 1

    add(array, 60_000)
    assert np.all(array == 2**25 + 10_000) and np.all(field.to_numpy() == 4096 + COUNT // 50)


def test_a_short_sum_rounds_as_written():
    rng = np.random.default_rng(0)
    keys, terms = rng.integers(0, 1000, 100_000, np.int32), rng.random(100_000, np.float32)
    got, want = np.zeros((2, 1000), np.float32)

    @ti.kernel
    def scatter(sums: Array, keys: Array, terms: Array):
        for i in keys:
            sums[keys[i]] += terms[i]

    assert "cold_path" in Launch(scatter, got, keys, terms, threads=1, fast_math=False).ir(STAGE)
    np.add.at(want, keys, terms)
    np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("is_sparse", [False, True])
def test_every_cell_of_a_stencil_keeps_its_terms(everywhere, is_sparse):
    mass, momentum = ti.field(ti.f16), ti.Vector.field(2, ti.f16)
    blocks = (ti.root.pointer if is_sparse else ti.root.dense)(ti.ij, 64)
    blocks.dense(ti.ij, 8).place(mass, momentum, offset=(-8, -8))

    @ti.kernel
    def scatter(step: int):
        for p in range(COUNT):
            corner = ti.Vector([-1, 5]) + p * step
            for a, b in ti.static(ti.ndrange(2, 2)):
                if corner.x + a < 100:
                    mass[corner.x + a, corner.y + b] += 1
            momentum[corner + 2] -= ti.Vector([1, 2])

    scatter(0)
    masses = mass.to_numpy()
    assert np.all(masses[7:9, 13:15] == COUNT) and np.count_nonzero(masses) == 4
    assert list(momentum[1, 7]) == [-COUNT, -2 * COUNT]


def test_inner_loops_and_jumps_keep_their_terms(everywhere):
    @ti.kernel
    def scatter(bins: Array, rounds: int):
        for i in range(2):
            for j in range(rounds):
                bins[i * j // COUNT] += 1
            left = rounds
            while left > 0:
                left -= 1
                if left % 2:
                    bins[1 + left // COUNT] += 2
                    continue
                bins[2 + left // COUNT] += 2

    scatter(bins := np.zeros(3, np.float16), COUNT // 2)
    assert bins.tolist() == [COUNT] * 3


def test_a_loop_may_read_other_cells_but_sees_its_own_sums(everywhere):
    steps = ti.field(ti.f16, (2, 100_000))
    steps[0, 0] = 1

    @ti.kernel
    def advance(t: int):
        for i in range(COUNT):
            steps[t + 1, i // COUNT * t] += steps[t, i // COUNT * t]

    @ti.kernel
    def number(last: Array, numbers: Array):
        for i in numbers:
            numbers[i] = ti.atomic_add(last[i // COUNT], 1)

    advance(0)
    number(np.zeros(1, np.float16), numbers := np.zeros(2000, np.float16))
    assert steps[1, 0] == COUNT and sorted(numbers) == list(range(2000))


def test_one_array_under_two_names_gets_both_sums(everywhere):
    @ti.kernel
    def count_twice(a: Array, b: Array, step: int):
        for i in range(COUNT):
            a[1 + i * step] += 1
            b[i * step] += 1

    bins = np.zeros(2, np.float16)
    count_twice(bins, bins[1:], 0)
    assert bins.tolist() == [0, 2 * COUNT]


def test_only_loops_that_can_have_a_hot_cell_are_sampled_and_each_once():
    x, keys = ti.field(float, (1000, 1000)), ti.field(int, 100_000)

    @ti.kernel
    def scatter(form: ti.template()):
        if ti.static(form == "stencil"):
            for i, j in ti.ndrange(999, 999):
                x[i + 1, j] += 1
                x[i, j + 1] += 1
        else:
            ti.loop_config(serialize=form == "serial")
            for p in range(100 if ti.static(form == "short") else 100_000):
                for k in ti.static(range(5)):
                    if keys[p] + k < 1000:
                        x[keys[p] + k, 0] += 1

    tests = {
        form: Launch(scatter, form, threads=1).ir(STAGE).count("cold_path")
        for form in ("stencil", "serial", "short", "long")
    }
    assert tests == {"stencil": 0, "serial": 0, "short": 0, "long": 1}


def test_a_particle_scatter_keeps_its_narrow_vectors_and_its_registers(needs_nvrtc):
    x, grid = ti.Vector.field(2, float, 100_000), ti.Vector.field(4, float, (128, 128))

    @ti.kernel
    def scatter():
        for p in x:
            for o in ti.static(ti.grouped(ti.ndrange(3, 3))):
                grid[int(x[p]) + o] += ti.Vector([*(x[p] - o) ** 2, *(x[p] * o)])

    launch = Launch(scatter)
    usual = launch.fast_path().partition("cold_path")[0]
    assert "f32x4 = read @grid" in usual and "f64" not in usual
    recipe = launch.program.executable.recipe
    resources = CudaRecipe(recipe.kernel, recipe.options, GpuTarget()).compile().cubin.resources
    assert [each.spilled_bytes for each in resources.values()] == [0, 0]


def test_a_failure_loses_nothing_that_a_hot_cell_held(everywhere):
    bins = ti.ndarray(float, 2)

    @ti.kernel
    def fail_late(bins: Array, pole: int):
        for i in range(200_000):
            bins[i % 2] += (i - pole) // (i - pole)

    bins.fill(1e6)
    with pytest.raises(ZeroDivisionError):
        fail_late(bins, 199_000)
        count(bins, 100_000, 2, 1e6)  # On a GPU, this is queued and then skipped.
        ti.sync()
    before = bins.to_numpy()
    assert np.all((before >= 1e6) & (before <= 1.1e6))
    fail_late(bins, -1)
    np.testing.assert_array_equal(bins.to_numpy(), before + 100_000)


@pytest.mark.skipif(sys.platform == "win32", reason="needs interval timers")
def test_an_interrupt_loses_nothing_that_a_hot_cell_held():
    bins = np.full(1, 1e6, np.float32)
    count(bins, 0, 1, 0.0)
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.02)
        with pytest.raises(KeyboardInterrupt):
            count(bins, 2**31 - 1, 1, 0.0)
    finally:
        signal.signal(signal.SIGALRM, previous)
    assert bins[0] == 1e6


def test_the_counters_see_the_updates_alone():
    bins = np.zeros(4, np.float32)
    fields = counters.count(lambda: count(bins, 100_000, 2, 1.0), threads=1).fields
    assert fields.set_index("field").stores.to_dict() == {"bins": 100_000}
