"""A child that is forked while other threads use labkit can use it too."""

import gc
import multiprocessing
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from llvmlite.binding import ffi

import labkit as ti
from labkit.base import locks
from labkit.compiler.native_lock import native_lock
from labkit.lang.functions.source import Source
from labkit.runtime import config
from labkit.runtime.gc_pause import collection_paused

pytestmark = [
    pytest.mark.skipif(sys.platform == "win32", reason="needs fork"),
    pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning"),
]


def in_child(function):
    """What the function returns in a forked child."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    process = context.Process(target=lambda: theirs.send(function()), daemon=True)
    process.start()
    theirs.close()
    try:
        assert ours.poll(60), "the child hangs"
        return ours.recv()
    finally:
        process.kill()
        process.join()


@contextmanager
def in_thread(work, stop):
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop()
        thread.join()


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(locks, "_locks", [(lock, min(wait, 0.01)) for lock, wait in locks._locks])


def compile_and_run():
    x = ti.field(ti.i32, 100)

    @ti.kernel
    def total() -> int:
        result = 0
        for i in x:
            x[i] = i + int(ti.random())
            result += x[i]
        return result

    with config.using(config.Config(offline_cache=False)):
        return total(), gc.isenabled()


def test_a_child_finds_free_what_another_thread_held(impatient):
    held, done = threading.Event(), threading.Event()
    ours = [lock for lock, wait in locks._locks if wait != locks.FOREVER]
    ours += [Source.definition.lock] if sys.version_info < (3, 12) else []

    def hold():
        with collection_paused():
            for lock in ours:
                lock.acquire()
            held.set()
            done.wait()
            for lock in ours:
                lock.release()

    with in_thread(hold, done.set):
        held.wait()
        assert in_child(compile_and_run) == (4950, True)


@pytest.mark.parametrize("lock", [native_lock, ffi.lib._lock], ids=["ours", "llvmlite's"])
def test_a_fork_waits_for_a_native_compiler(lock):
    held, finished = threading.Event(), []

    def hold():
        with lock:
            held.set()
            time.sleep(0.05)
            finished.append(True)

    with in_thread(hold, lambda: None):
        held.wait()
        assert in_child(lambda: (finished, compile_and_run())) == ([True], (4950, True))


def test_the_thread_that_forks_keeps_its_locks():
    def release():
        native_lock.release()  # It raises unless this thread holds it.
        return True

    with native_lock:
        assert in_child(release)


def test_a_child_sees_no_half_of_another_threads_launch():
    x, done = ti.field(ti.i32, 1 << 20), threading.Event()

    @ti.kernel
    def bump():
        for i in x:
            x[i] += 1

    def keep_launching():
        while not done.is_set():
            bump()

    def spread():
        bump()
        return int(x.to_numpy().max() - x.to_numpy().min())

    bump()
    with in_thread(keep_launching, done.set):
        assert [in_child(spread) for _ in range(3)] == [0, 0, 0]


def test_an_endless_kernel_costs_the_child_only_the_sparse_trees_that_it_changes(impatient):
    flag, sparse = ti.field(ti.i32, ()), ti.field(ti.i32)
    ti.root.pointer(ti.i, 4).dense(ti.i, 4).place(sparse)

    @ti.kernel
    def wait():
        sparse[3] = 7
        flag[None] = 1
        while flag[None] == 1:
            pass

    def use():
        with pytest.raises(ti.TaichiRuntimeError, match="forked while `wait` was changing it"):
            sparse[3]
        return flag[None], compile_and_run()

    with in_thread(wait, lambda: flag.__setitem__(None, 2)):
        while flag[None] == 0:
            time.sleep(0.01)
        assert in_child(use) == (1, (4950, True))
    assert sparse[3] == 7


def test_another_threads_tape_is_closed_in_the_child():
    x, loss = (ti.field(ti.f32, (), needs_grad=True) for _ in range(2))
    opened, done = threading.Event(), threading.Event()

    @ti.kernel
    def triple():
        loss[None] += 3 * x[None]

    def differentiate(meanwhile=lambda: None):
        with ti.ad.Tape(loss):
            triple()
            meanwhile()
        return x.grad[None]

    with in_thread(lambda: differentiate(lambda: (opened.set(), done.wait())), done.set):
        opened.wait()
        assert in_child(differentiate) == 3


def test_every_lock_of_the_package_survives_a_fork():
    package = Path(ti.__file__).parent
    makers = [path.name for path in package.rglob("*.py") if "Lock()" in path.read_text(encoding="utf-8")]
    assert makers == ["locks.py"], "use `new_lock`"
