import multiprocessing
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import labkit as ti
from tests.compiler.stages import options

N = 300_000
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs fork")


def counter():
    x = ti.field(ti.i32, N)

    @ti.kernel
    def bump():
        for i in x:
            x[i] += 1

    return x, bump


@pytest.mark.parametrize("threads", [1, 2, 7])
@pytest.mark.parametrize("block_dim", [None, 1, 1000, 10**9])
def test_each_iteration_runs_once(threads, block_dim):
    x, bump = counter()
    with options(threads=threads, block_dim=block_dim):
        for _ in range(50):
            bump()
    assert np.all(x.to_numpy() == 50)


def test_calls_from_several_python_threads_lose_no_update():
    x, bump = counter()
    with ThreadPoolExecutor(3) as pool:
        for done in [pool.submit(bump) for _ in range(300)]:
            done.result()
    assert np.all(x.to_numpy() == 300)


@posix_only
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_kernels_run_in_a_forked_child():
    x, bump = counter()

    def child():
        bump()
        sys.exit(int(x.to_numpy().sum() != 2 * N))

    with options(threads=2):
        bump()
        process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
        process.start()
    process.join(60)
    assert process.exitcode == 0


def test_a_kernel_releases_the_gil():
    flag = ti.field(ti.i32, ())

    @ti.kernel
    def wait():
        while flag[None] == 0:
            pass

    flag[None] = 1
    wait()
    flag[None] = 0
    threading.Timer(0.05, flag.__setitem__, (None, 2)).start()
    wait()
    assert flag[None] == 2


class Alarm(Exception):
    pass


@pytest.fixture
def alarm():
    def ring(*_):
        raise Alarm

    previous = signal.signal(signal.SIGINT, ring)
    timer = threading.Timer(0.1, signal.raise_signal, [signal.SIGINT])
    yield timer.start
    timer.cancel()
    signal.signal(signal.SIGINT, previous)


@pytest.mark.parametrize(
    "shape", ["long loop", "small chunks", "endless in every iteration", "endless in the last", "printing"]
)
def test_a_signal_stops_any_endless_kernel(alarm, shape, capsys):
    x = ti.field(ti.i32, 4096)

    @ti.kernel
    def spin(go: ti.i64):
        if ti.static(shape in ("long loop", "small chunks")):
            if ti.static(shape == "small chunks"):
                ti.loop_config(block_dim=1)
            for i in range(go << 60):
                x[0] += ti.cast(i, ti.i32)
        else:
            for i in x:
                while go and (i == 4095 or ti.static(shape != "endless in the last")):
                    x[i] += 1
                    if ti.static(shape == "printing"):
                        print(i)

    with options(threads=2):
        spin(0)
        alarm()
        with pytest.raises(Alarm):
            spin(1)
        after, bump = counter()
        bump()
    assert np.all(after.to_numpy() == 1)
    assert bool(capsys.readouterr().out) == (shape == "printing")


def test_a_sleeping_worker_joins_and_the_caller_waits_for_it():
    x, gate, arrived = ti.field(ti.i32, 2), ti.field(ti.i32, ()), ti.field(ti.i32, ())

    @ti.kernel
    def straggle(team: ti.i32):
        ti.loop_config(block_dim=1, parallelize=2)
        for i in x:
            ti.atomic_add(arrived[None], 1)
            while ti.atomic_add(arrived[None], 0) < team:  # So the worker must have woken up.
                pass
            while i == 1 and ti.atomic_add(gate[None], 0) == 0:
                pass
            x[i] += 1

    with options(threads=2):
        gate[None] = 1
        straggle(0)
        for _ in range(5):
            gate[None] = arrived[None] = 0
            time.sleep(0.005)
            threading.Timer(0.02, gate.__setitem__, (None, 1)).start()
            straggle(2)
    assert x.to_numpy().tolist() == [6, 6]


def test_a_kernel_that_fails_and_then_never_ends_still_raises():
    x = ti.field(ti.i32, 4)

    @ti.kernel
    def run_away():
        i = 0
        while True:
            x[i] = 1
            i += 1

    with pytest.raises(IndexError, match=r"index \[4\]"):
        run_away()


def test_more_output_than_the_log_holds_arrives_whole(capsys):
    @ti.kernel
    def talk():
        for i in range(150_000):
            print(i)

    with options(threads=2):
        talk()
    assert sorted(map(int, capsys.readouterr().out.split())) == list(range(150_000))
