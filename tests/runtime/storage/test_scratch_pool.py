import gc
import multiprocessing
import signal
import sys
import threading

import numpy as np
import pytest

import labkit as ti
from labkit.profiling import counters
from labkit.runtime.cpu import executable, tracer
from labkit.runtime.cuda import stream
from labkit.runtime.storage.memory import host_scratch
from labkit.runtime.storage.scratch_pool import ScratchPool
from tests.compiler.stages import Launch, options

CELLS, COUNT = 1000, 200_000
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs fork and interval timers")


@pytest.fixture
def pool(monkeypatch):
    """A pool without the kernels of earlier tests, for loops on two threads."""
    fresh = ScratchPool(host_scratch._allocate)
    for module in (executable, tracer):
        monkeypatch.setattr(module, "host_scratch", fresh)
    with options(threads=2):
        yield fresh


def histogram(cells=CELLS):
    """Its kernel fails in iteration `pole`, and waits in the last one for as long as `gate` is 1 or 2."""
    bins, gate = ti.field(ti.f32, cells), ti.field(ti.i32, ())

    @ti.kernel
    def count(n: int, pole: int):
        for i in range(n):
            bins[i % cells] += (i - pole) // (i - pole)
            if i == n - 1 and gate[None]:
                gate[None] = 2
                while gate[None]:
                    pass

    def counts_rightly():
        bins.fill(0)
        count(5 * cells, -1)
        return bool(np.all(bins.to_numpy() == 5))

    return count, gate, counts_rightly


def test_kernels_share_the_memory_of_the_largest_until_it_is_dropped(pool):
    small, large = [histogram()[2] for _ in range(3)], histogram(20 * CELLS)[2]
    assert small[0]()
    for_one = pool.nbytes
    assert all(check() for check in small) and pool.nbytes == for_one > 2 * 4 * CELLS
    assert large() and small[0]() and pool.nbytes > 2 * 4 * 20 * CELLS
    del large
    gc.collect()
    assert small[1]() and pool.nbytes == for_one


def test_the_loops_of_one_kernel_share_their_copies(pool):
    counts = ti.field(ti.i32, CELLS)

    @ti.kernel
    def count(loops: ti.template()):
        for _ in ti.static(range(loops)):
            for i in range(COUNT):
                counts[i % CELLS] += 1

    one, three = (Launch(count, loops).program.executable.recipe.compile() for loops in (1, 3))
    assert three.scratch == [0, 0, 0] and three.zeroed_bytes == one.zeroed_bytes > 0
    assert np.all(counts.to_numpy() == 4 * COUNT // CELLS)


def test_a_failure_leaves_nothing_for_another_kernel(backend, pool):
    (count, _, _), (_, _, other_is_right) = histogram(50), histogram(50)
    assert other_is_right()
    with pytest.raises(ZeroDivisionError):
        count(500, 400)
        ti.sync()
    assert other_is_right()


def test_counted_launches_use_the_pool_too(pool):
    (first, _, _), (second, _, second_is_right) = histogram(), histogram()

    def step():
        first(5 * CELLS, -1)
        second(5 * CELLS, -1)

    assert second_is_right()
    for_one = pool.nbytes
    stores = counters.count(step, threads=2).fields.set_index("field").stores
    assert stores["bins (copies)"] > 5 * CELLS  # The updates, and then the zeros.
    assert pool.nbytes == for_one and second_is_right()


def test_kernels_on_a_gpu_share_memory(cuda):
    checks = [histogram()[2] for _ in range(3)]
    assert checks[0]()
    for_one = stream.current().scratch.nbytes
    assert all(check() for check in checks) and stream.current().scratch.nbytes == for_one > 0


@posix_only
def test_an_interrupt_leaves_nothing_for_another_kernel(pool):
    (count, gate, _), (_, _, other_is_right) = histogram(), histogram()
    count(1, -1)
    gate[None] = 1
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        with pytest.raises(KeyboardInterrupt):
            count(COUNT, -1)
    finally:
        signal.signal(signal.SIGALRM, previous)
    assert other_is_right()


@posix_only
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_fork_in_the_middle_of_a_launch_leaves_nothing_for_the_child(pool):
    (count, gate, _), (_, _, other_is_right) = histogram(), histogram()
    assert other_is_right()
    gate[None] = 1
    running = threading.Thread(target=count, args=(COUNT, -1), daemon=True)
    running.start()
    while gate[None] != 2:
        running.join(0.001)
    child = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(not other_is_right()))
    child.start()
    gate[None] = 0
    running.join(60)
    child.join(60)
    assert child.exitcode == 0 and other_is_right()
