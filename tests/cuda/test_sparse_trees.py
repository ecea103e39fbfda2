"""What sparse trees cost on a GPU: launches, serial stores and memory."""

import gc

import numpy as np
import pytest

import labkit as ti
from labkit.compiler.ir import ops
from labkit.compiler.ir.int_info import constant
from labkit.compiler.pipeline import stages
from labkit.compiler.schedule.gpu_target import GpuTarget
from labkit.profiling import Experiment
from labkit.runtime import workspace
from labkit.runtime.storage import memory

MIB = 1 << 20


@pytest.fixture(autouse=True)
def own_trees():
    """`ti.deactivate_all_snodes` would also visit the trees that other tests have left."""
    with workspace.using(sparse_trees=workspace.Registry()):
        yield


def two_levels():
    x = ti.field(ti.i32)
    top = ti.root.pointer(ti.i, 4)
    inner = top.pointer(ti.i, 4)
    inner.dense(ti.i, 4).place(x)
    return x, top, inner


@ti.kernel
def put(x: ti.template(), at: ti.i32):
    x[at] = 1


@ti.kernel
def count(x: ti.template()) -> ti.i32:
    cells = 0
    for _ in x:
        cells += 1
    return cells


def launches(emulator, call, *args):
    emulator.launches.clear()
    call(*args)
    return len(emulator.launches)


def test_a_stencil_on_an_unchanged_tree_is_one_launch(emulator):
    u, v = ti.field(ti.f32), ti.field(ti.f32)
    ti.root.pointer(ti.ij, 4).pointer(ti.ij, 4).dense(ti.ij, 4).place(u, v)
    u[5, 5] = 1

    @ti.kernel
    def blur(to: ti.template(), of: ti.template()):
        for i, j in of:
            to[i, j] = of[i - 1, j] + of[i + 1, j]

    assert [launches(emulator, blur, *pair) for pair in ((v, u), (u, v), (v, u))] == [5, 1, 1]
    u[40, 41] = 3
    assert [launches(emulator, blur, v, u) for _ in range(2)] == [5, 1]
    assert (v[41, 41], v[6, 5]) == (3, 3)


def test_lists_follow_the_cpu_a_restore_and_a_deactivation(cuda):
    x, _, inner = two_levels()
    put(x, 0)
    outdated = [part.copy() for part in x.storage.contents()]
    assert count(x) == 4
    ti.init(arch=ti.cpu)
    put(x, 20)
    ti.init(arch=ti.cuda)
    assert count(x) == 8
    x.storage.restore(outdated)
    assert count(x) == 4
    inner.deactivate_all()
    assert count(x) == 0


def test_a_refresh_that_was_skipped_on_the_gpu_is_made_later(cuda):
    x, *_ = two_levels()

    @ti.kernel
    def double(returns: ti.i32):
        if returns:
            return
        for i in x:
            x[i] *= 2

    put(x, 0)
    double(1)
    assert count(x) == 4
    put(x, 20)
    with pytest.raises(IndexError):
        put(x, 64)
        double(0)
        ti.sync()
    assert count(x) == 8


def test_a_kernel_lists_the_cells_that_it_has_just_activated(cuda):
    x, *_ = two_levels()

    @ti.kernel
    def spread():
        for _ in ti.static(range(2)):
            for i in x:
                x[i + 4] = 1

    put(x, 0)
    assert count(x) == 4
    spread()
    assert count(x) == 12


TREES = {
    "pointer": lambda: ti.root.pointer(ti.i, 64).bitmasked(ti.i, 64),
    "bitmasked": lambda: ti.root.bitmasked(ti.i, 4096),
    "hash": lambda: ti.root.hash(ti.i, 4096),
    "below dense": lambda: ti.root.dense(ti.i, 4).pointer(ti.i, 1024),
}


@pytest.mark.parametrize("make", TREES.values(), ids=TREES)
def test_deactivating_a_whole_tree_is_one_launch_that_leaves_it_as_new(emulator, make):
    x = ti.field(ti.i32)
    make().place(x)
    new = [part.copy() for part in x.storage.contents()]
    for at in (0, 70, 4095):
        put(x, at)
    assert count(x) == 3
    x.storage.for_reading()
    emulator.counts.clear()
    assert launches(emulator, ti.deactivate_all_snodes) == 1 and not emulator.counts
    assert x.storage.used_bytes == sum(map(len, new))
    assert not any(x.storage.for_reading()[part].any() for part in x.storage.copies.parts(ever=True))
    assert count(x) == 0
    put(x, 71)
    assert (count(x), x[70], x[71]) == (1, 0, 1)


def test_deactivating_a_node_keeps_the_rest_of_its_tree(cuda):
    x, kept = ti.field(ti.i32), ti.field(ti.i32)
    top = ti.root.dense(ti.i, 4)
    top.place(kept)
    top.pointer(ti.i, 4).place(x)
    x[3], kept[1] = 1, 2
    top.deactivate_all()
    assert (x[3], kept[1]) == (0, 2)


def test_deactivating_is_skipped_after_a_failure(cuda):
    x, top, _ = two_levels()
    put(x, 0)
    with pytest.raises(IndexError):
        put(x, 64)
        top.deactivate_all()
        ti.sync()
    assert x[0] == 1


def serial_stores(region):
    """The most stores that one thread makes for one block, by the constant bounds of its loops."""
    total = 0
    for op in region.ops:
        inside = sum(map(serial_stores, op.regions)) + isinstance(op, ops.Write)
        total += inside * ((constant(op.args[1]) or 1) if isinstance(op, ops.For) else 1)
    return total


def test_many_threads_empty_a_large_block(cuda, program_of):
    x, y = ti.field(ti.i32), ti.field(ti.i32)
    top = ti.root.pointer(ti.i, 4)
    top.dense(ti.i, 1 << 18).place(x)
    top.pointer(ti.i, 1 << 12).dense(ti.i, 2048).place(y)

    @ti.kernel
    def drop(cell: ti.i32):
        ti.deactivate(top, cell)

    last_x, last_y = (1 << 18) - 1, (1 << 23) - 1
    x[0] = x[last_x] = y[last_y] = x[1 << 18] = y[1 << 23] = 1
    program = program_of(drop, 0)
    *_, (_, lowered) = stages(program.kernel, program.config.options, GpuTarget())
    assert max(serial_stores(task.body) for task in lowered.body.ops) < 1000
    for _ in range(2):
        used = x.storage.used_bytes
        x[1] = y[last_y - 1] = 2
        assert (x[0], x[last_x], y[last_y], x[1 << 18], y[1 << 23]) == (0, 0, 0, 1, 1)
        assert x.storage.used_bytes == used  # Both blocks are reused.
        x[0] = x[last_x] = y[last_y] = 1
        drop(0)


def huge():
    x = ti.field(ti.i32)
    ti.root.pointer(ti.i, 1 << 16).dense(ti.i, 1 << 14).place(x)
    return x


@ti.kernel
def activate(x: ti.template(), begin: ti.i32, end: ti.i32):
    for block in range(begin, end):
        x[block << 14] = block + 1


def leave_free(emulator, monkeypatch, nbytes):
    gc.collect()
    monkeypatch.setattr(emulator, "capacity", emulator.allocated_bytes() + nbytes)


def test_a_small_gpu_holds_many_trees(emulator, monkeypatch):
    leave_free(emulator, monkeypatch, 3 << 30)
    fields = [huge() for _ in range(10)]
    assert all(x.storage.alive for x in fields) and emulator.free_bytes() > 700 * MIB


def test_a_tree_takes_what_device_memory_gb_says_at_once(emulator, monkeypatch):
    leave_free(emulator, monkeypatch, 1 << 30)
    ti.init(arch=ti.cuda, device_memory_GB=0.5)
    assert (x := huge()).storage.alive and emulator.free_bytes() < 513 * MIB, x


def test_a_tree_grows_between_launches_and_after_running_out(emulator, monkeypatch):
    monkeypatch.setattr(memory, "DEVICE_HEAP_BYTES", MIB)  # 16 blocks.
    ti.init(arch=ti.cpu)
    x = huge()
    activate(x, 0, 1)
    ti.init(arch=ti.cuda)
    with pytest.raises(MemoryError, match="on a GPU"):
        activate(x, 0, 20)
        ti.sync()
    activate(x, 0, 20)
    for block in range(20, 150):
        activate(x, block, block + 1)
    np.testing.assert_array_equal([x[block << 14] for block in range(150)], np.arange(150) + 1)


def test_a_tree_whose_address_is_known_stays_in_place(emulator, monkeypatch):
    monkeypatch.setattr(memory, "DEVICE_HEAP_BYTES", MIB)
    ti.init(arch=ti.cpu)
    x, dense = ti.field(ti.i32), ti.field(ti.i32)
    top = ti.root.dense(ti.i, 1)
    top.place(dense)
    top.pointer(ti.i, 1024).dense(ti.i, 1 << 14).place(x)
    x[0] = 1
    ti.init(arch=ti.cuda)
    address = ti.get_addr(dense, 0)
    for end in (12, 13):
        activate(x, 0, end)
        ti.sync()
    assert ti.get_addr(dense, 0) == address


def test_the_lab_undoes_and_compares_a_step_that_empties_a_tree(cuda):
    ti.init(arch=ti.cpu)
    x, top, _ = two_levels()
    x[0] = x[20] = x[63] = 7
    found = ti.field(ti.i32, ())

    def step():
        found[None] = count(x)
        top.deactivate_all()
        put(x, 40)

    results = Experiment(lambda: step, counters="off").sweep(arch=["cuda", "cpu"])
    assert results.error.isna().all() and results.matches.all()
    assert (found[None], count(x)) == (12, 4)  # As after one step.
