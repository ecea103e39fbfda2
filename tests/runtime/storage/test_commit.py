"""On Windows, a sparse tree reserves its heap, and commits it as it grows."""

import ctypes
import gc
import struct
import sys

import numpy as np
import pytest

import labkit as ti
from labkit.base import virtual_memory
from labkit.runtime.storage.memory import Storage

MIB = 1 << 20
COMMITTED, RESERVED = 0x1000, 0x2000
windows_only = pytest.mark.skipif(sys.platform != "win32", reason="other systems commit nothing")


def sparse_tree():
    """Its blocks have 4 KiB, and its heap has room for over a GiB of them."""
    x = ti.field(ti.i32)
    blocks = ti.root.pointer(ti.i, 1 << 18)
    blocks.dense(ti.i, 1024).place(x)

    @ti.kernel
    def grow(count: ti.i32):
        for i in range(count):
            x[i * 1024 + 1023] = 1

    @ti.kernel
    def total() -> ti.i32:
        result = 0
        for i in x:
            result += x[i]
        return result

    return x, blocks, grow, total


def bytes_in_state(state, address, nbytes):
    found, stop, answer = 0, address + nbytes, ctypes.create_string_buffer(48)
    while address < stop:
        assert ctypes.windll.kernel32.VirtualQuery(ctypes.c_void_p(address), answer, ctypes.c_size_t(48))
        base, size, own_state = struct.unpack_from("<Q16xQI", answer)
        found += (min(base + size, stop) - address) * (own_state == state)
        address = base + size
    return found


def test_each_back_end_runs_code_that_commits(backend, monkeypatch):
    monkeypatch.setattr(virtual_memory, "NEEDS_COMMIT", True)
    ti.init(device_memory_GB=0.01)
    x = ti.field(ti.i32)
    blocks = ti.root.pointer(ti.i, 8)
    blocks.dense(ti.i, 4).place(x)

    @ti.kernel
    def fill(count: ti.i32) -> ti.i32:
        for i in range(count):
            x[i] = 1
        active = 0
        for _ in x:
            active += 1
        return active

    assert fill(30) == 32
    blocks.deactivate_all()
    assert fill(5) == 8


@windows_only
def test_a_heap_is_committed_as_it_grows():
    x, _, grow, total = sparse_tree()
    for count in (1, 8192):
        grow(count)
        assert total() == count
        committed = bytes_in_state(COMMITTED, x.storage.address(), x.storage.nbytes)
        assert count * 4096 < committed < count * 4096 + 4 * MIB < x.storage.nbytes / 16


@windows_only
def test_a_new_tree_takes_the_contents_of_a_grown_one():
    x, _, grow, _ = sparse_tree()
    grow(4096)
    copy = Storage(x.storage.nbytes, x.storage.heap)
    copy.restore(x.storage.contents())
    assert all(map(np.array_equal, copy.contents(), x.storage.contents()))


@windows_only
def test_a_reservation_lasts_as_long_as_its_views():
    view = np.frombuffer(virtual_memory.reserve(1 << 34), np.uint8)[MIB:]
    address, nbytes = view.ctypes.data, view.nbytes
    gc.collect()
    assert bytes_in_state(RESERVED, address, nbytes) == nbytes
    del view
    assert bytes_in_state(RESERVED, address, nbytes) < nbytes


@windows_only
def test_a_refused_commit_is_a_memory_error_and_the_tree_recovers(monkeypatch):
    from labkit.runtime.cpu.support import support

    signature = ctypes.CFUNCTYPE(
        ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_uint, ctypes.c_uint
    )
    refusing = False
    allocate = signature(
        lambda at, nbytes, *_: at if not refusing and virtual_memory.commit(at, nbytes) else 0
    )
    monkeypatch.setitem(support().addresses, "VirtualAlloc", ctypes.cast(allocate, ctypes.c_void_p).value)
    _, blocks, grow, total = sparse_tree()
    grow(1)
    refusing = True
    with pytest.raises(MemoryError, match="no more memory to commit"):
        grow(4096)
    refusing = False
    blocks.deactivate_all()
    grow(4096)
    assert total() == 4096
