"""The memory of SNode trees."""

import gc
import itertools
import mmap
import sys
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from labkit.base import virtual_memory
from labkit.base.errors import TaichiRuntimeError
from labkit.compiler.ir.places import HEADER_BYTES, PADDING_BYTES
from labkit.layouts.heap import DEVICE_HEAP_BYTES, LEAST_DEVICE_HEAP_BYTES, UNIT_BYTES, Heap, Record
from labkit.runtime import config, pending, workspace
from labkit.runtime.cuda import stream
from labkit.runtime.storage import free_memory
from labkit.runtime.storage.device_copy import DeviceCopy, ShortenedCopy, SparseCopy
from labkit.runtime.storage.scratch_pool import ScratchPool

_PAGE = 4096
# Large blocks start at different cache lines of a page. Otherwise the same cell of every field
# would compete for one cache set, and a load would wait for stores to addresses 4096 bytes apart.
_STAGGER = 64 * 17
_large_blocks = itertools.count()
_live: "weakref.WeakSet[HostBlock]" = weakref.WeakSet()
# What stays free for Python and for LLVM, which aborts the process when it gets no memory.
_RESERVE_BYTES = 64 << 20
# Asking the system is slow, so small requests are added up first.
_MOST_UNCHECKED_BYTES = 8 << 20
_unchecked_bytes = 0
_DEVICE_SHARE = 8  # A new sparse tree sets aside at most an eighth of a GPU's free memory.
LAUNCHES_PER_LOOK = 32

moves_to_device = 0
"""Counts moves to the GPU. While it stands still, a CPU program's trees are where it left them."""


class HostBlock:
    """Zeroed bytes that start on a cache line, with `PADDING_BYTES` on both sides.

    In a block with a `heap`, a page takes memory only once it is written. On Windows it must be committed
    before that, which kernels do as the heap grows, and Python by asking for `committed` bytes.
    """

    def __init__(self, nbytes: int, heap: Heap | None = None) -> None:
        large = nbytes >= 16 * _PAGE
        if large and not heap:
            require(nbytes, "a field")
        alignment, shift = (_PAGE, next(_large_blocks) * _STAGGER % _PAGE) if large else (64, 0)
        before = PADDING_BYTES + HEADER_BYTES * bool(heap)
        size = before + nbytes + PADDING_BYTES + alignment
        whole = _reserved(size, heap) if heap else np.zeros(size, np.uint8)
        start = before + (shift - whole.ctypes.data - before) % alignment
        self.bytes: NDArray[np.uint8] = whole[start : start + nbytes]
        self.address: int = whole.ctypes.data + start
        if large and not heap:
            _live.add(self)
        self._needs_commit = bool(heap) and virtual_memory.NEEDS_COMMIT
        if heap:
            self._commit(-before, heap.start * UNIT_BYTES)

    def committed(self, part: slice) -> NDArray[np.uint8]:
        """Some of the bytes, which may lie beyond what the heap has used so far."""
        self._commit(part.start, part.stop)
        return self.bytes[part]

    def _commit(self, start: int, stop: int) -> None:
        nbytes = stop - start + PADDING_BYTES
        if self._needs_commit and not virtual_memory.commit(self.address + start, nbytes):
            reason = "Windows has no more memory to commit"
            raise MemoryError(f"cannot allocate {_show_size(nbytes)} for a sparse tree: {reason}")


def _scratch_block(nbytes: int) -> tuple[HostBlock, int]:
    block = HostBlock(nbytes)
    return block, block.address


host_scratch = ScratchPool(_scratch_block)


def _reserved(nbytes: int, heap: Heap) -> NDArray[np.uint8]:
    if (root := heap.start * UNIT_BYTES) > _MOST_UNCHECKED_BYTES and root > (total := free_memory.capacity()):
        raise MemoryError(
            f"cannot allocate {_show_size(root)} for a sparse tree: there are {_show_size(total)} in all"
        )
    try:
        pages = virtual_memory.reserve(nbytes)
    except OSError as error:
        raise MemoryError(
            f"cannot reserve {nbytes / 2**30:,.1f} GiB for a sparse tree: {error.strerror}"
        ) from None
    # Large pages speed up a large heap, but would waste most of a small one.
    grown, end = (
        units * UNIT_BYTES // mmap.PAGESIZE * mmap.PAGESIZE for units in (heap.start + 32768, heap.end)
    )
    if sys.platform == "linux" and grown < end:
        with suppress(OSError):
            pages.madvise(mmap.MADV_HUGEPAGE, grown, end - grown)
    return np.frombuffer(pages, np.uint8)


def heap_limit() -> int:
    """The most that the blocks of one new sparse tree may take."""
    settings = config.current()
    if settings.sparse_tree_bytes is not None:
        return settings.sparse_tree_bytes
    return DEVICE_HEAP_BYTES if settings.on_gpu else min(free_memory.capacity() // 2, 1 << 35)


def require(nbytes: int, purpose: str) -> None:
    """Raises `MemoryError` unless so many bytes are free. Call it before allocating them.

    The system itself grants more than it has, and kills the process when the pages are written.
    """
    global _unchecked_bytes
    _unchecked_bytes += nbytes
    if _unchecked_bytes <= _MOST_UNCHECKED_BYTES:
        return
    if _shortfall(nbytes):
        gc.collect()  # Dropped fields may be waiting in reference cycles.
        if shortfall := _shortfall(nbytes):
            raise MemoryError(f"cannot allocate {_show_size(nbytes)} for {purpose}: {shortfall}")
    _unchecked_bytes = 0


def _shortfall(nbytes: int) -> str:
    """A message naming the limit that `nbytes` more would exceed, or an empty string."""
    fields = [block.bytes for block in list(_live)]
    for place, free, lazy in sorted(free_memory.limits(), key=lambda room: room.free):
        free -= _RESERVE_BYTES
        if lazy and nbytes + sum(each.nbytes for each in fields) > free:
            free -= free_memory.untouched_bytes(fields)
        if nbytes > free:
            return f"only {_show_size(max(free, 0))} are free {place}"
    return ""


def _show_size(nbytes: int) -> str:
    return f"{nbytes / 2**30:,.1f} GiB" if nbytes >= 2**30 else f"{nbytes / 2**20:,.1f} MiB"


class Copies:
    """A tree's bytes on the host, on the GPU, or on both. Each copy is made when it is first needed."""

    def __init__(self, nbytes: int, heap: Heap | None, *, start_on_device: bool) -> None:
        self.nbytes, self._heap, self._most_units = nbytes, heap, 0
        self._asked_bytes = config.current().sparse_tree_bytes
        self.host_is_current, self.device_is_current = not start_on_device, start_on_device
        self._is_lent = False
        self.is_pinned = False  # The user has its address on the device.
        self._grown_quota = self._activating_launches = 0
        _ = self._device if start_on_device else self._host  # So that a lack of memory shows now.

    @cached_property
    def _host(self) -> HostBlock:
        return HostBlock(self.nbytes, self._heap)

    @cached_property
    def host_view(self) -> memoryview:
        """To read while the host's copy is current, and to write while the device's is not."""
        return self._host.bytes.data

    @cached_property
    def _stream(self) -> stream.Stream:
        return stream.current()

    @cached_property
    def _device(self) -> DeviceCopy:
        if self._heap is None:
            return DeviceCopy(self._stream, self.nbytes)
        if held := self._heap_for_device():
            return ShortenedCopy(self._stream, self._heap, held)
        return SparseCopy(self._stream, self._heap)

    @cached_property
    def _first_device_bytes(self) -> int:
        share = self._stream.device.free_bytes() // _DEVICE_SHARE
        return min(max(share, LEAST_DEVICE_HEAP_BYTES), DEVICE_HEAP_BYTES)

    def _heap_for_device(self) -> Heap | None:
        """What a GPU holds of the heap, or None for all of it."""
        if self._heap is None:
            return None
        asked = self._asked_bytes or 0, config.current().sparse_tree_bytes or 0
        quota = self._heap.quota_within(max(self._first_device_bytes, *asked))
        quota = max(quota, 2 * self._most_units, self._grown_quota)
        return self._heap.shortened(quota) if quota < self._heap.quota else None

    def _upload(self) -> None:
        parts, held = self.parts(ever=True), self._heap_for_device()
        if self._device.nbytes < (held.nbytes if held else self.nbytes):
            del self._device  # The tree has grown, or its limit has been raised.
        for part in parts:
            self._device.write(part, self._host.bytes[part])

    def make_room_on_device(self) -> None:
        """Call before a launch that may activate cells. Doubles the GPU's part of a heap that is half full.

        Looking waits for the GPU. So while such launches are queued, it looks at growing intervals only.
        """
        if self.is_pinned or not (self.device_is_current and isinstance(self._device, ShortenedCopy)):
            return
        launches, self._activating_launches = self._activating_launches, self._activating_launches + 1
        is_due = launches.bit_count() == 1 or (launches and not launches % LAUNCHES_PER_LOOK)
        if not is_due and self._stream.unsettled:
            return
        self.parts()
        if 2 * self._most_units <= self._device.held.quota:
            return
        if self._stream.device.free_bytes() > 2 * self._device.nbytes:
            self._grown_quota = 2 * self._device.held.quota
            self.on_host(writes=True)  # The launch moves it back, into a larger copy.

    def clear_on_device(self) -> None:
        """Deactivate every cell of a sparse tree."""
        with self._stream.lock:
            self.on_device(writes=True)
            assert isinstance(self._device, SparseCopy)
            self._device.clear()

    def parts(self, *, ever: bool = False) -> list[slice]:
        """The bytes that are in use, or with `ever`, that have been in either copy. The rest are zeros."""
        if self._heap is None:
            return [slice(0, self.nbytes)]
        word = 4 * self._heap.record_word(0, Record.USED_UNITS)
        units = int(self.read(slice(word, word + 4)).view(np.uint32)[0])
        self._most_units = max(self._most_units, units)
        parts = self._heap.parts_in_use(self._most_units if ever else units)
        if self.host_is_current:
            for part in parts:
                self._host.committed(part)
        return [part for part in parts if part.start < part.stop]

    def on_host(self, *, writes: bool) -> HostBlock:
        if not self.host_is_current or (writes and self.device_is_current):
            with self._stream.lock:
                if not self.host_is_current:
                    for part in self.parts(ever=True):
                        self._device.read(part, self._host.committed(part))
                self._is_lent &= not writes
                self.host_is_current = not self._is_lent
                self.device_is_current &= not writes
        return self._host

    def on_device(self, *, writes: bool) -> int:
        global moves_to_device
        if not self.device_is_current or (writes and self.host_is_current):
            with self._stream.lock:
                if not self.device_is_current:
                    self._upload()
                moves_to_device += 1
                self.device_is_current = True
                self.host_is_current &= not writes
        return self._device.ptr

    def lend_on_device(self) -> tuple[object, int]:
        """The owner and the address of the device's copy, which another library may write at any time.

        So the host's copy never counts as current again, until a CPU kernel writes to it.
        """
        address, self._is_lent = self.on_device(writes=True), True
        return self._device, address

    def read(self, part: slice) -> NDArray[np.uint8]:
        """Some bytes, on the host."""
        if self.host_is_current or self._is_most(part):
            return self.on_host(writes=False).bytes[part]
        fetched = np.empty(part.stop - part.start, np.uint8)
        self._device.read(part, fetched)
        return fetched

    def write(self, part: slice, values: NDArray[np.uint8]) -> None:
        """Set some bytes in each current copy."""
        if self.device_is_current and not self._device.holds(part):
            self.on_host(writes=True)
        if self.host_is_current:
            self._host.committed(part)[:] = values
        if self.device_is_current:
            self._device.write(part, values)

    @contextmanager
    def edit(self, part: slice, *, overwrites: bool) -> Iterator[NDArray[np.uint8]]:
        """Some bytes to change, wherever the tree is. They hold anything if the caller `overwrites` them."""
        size = part.stop - part.start
        if not self.device_is_current or (self._is_most(part) and not overwrites):
            yield self.on_host(writes=True).bytes[part]
            return
        edited = np.empty(size, np.uint8) if overwrites and not self.host_is_current else self.read(part)
        try:
            yield edited
        except BaseException:
            self.device_is_current = not self.host_is_current
            raise
        self._device.write(part, edited)

    def _is_most(self, part: slice) -> bool:
        """Whether a part is so large that the whole tree should move, with the field's other components."""
        return not self._is_lent and 2 * (part.stop - part.start) > self.nbytes > _PAGE


class Storage:
    """The memory of one tree, which follows its users between the host and the GPU.

    It starts where the current back end runs, and is freed with its last reference, or by `free`.
    """

    def __init__(self, nbytes: int, heap: Heap | None = None) -> None:
        self.nbytes, self.heap = nbytes, heap
        self._copies: Copies | None = Copies(nbytes, heap, start_on_device=config.current().on_gpu)
        self._why_freed = ""
        if hook := workspace.current().hook:
            hook.allocated(self)

    @property
    def alive(self) -> bool:
        return self._copies is not None

    @property
    def copies(self) -> Copies:
        """The memory, after any launches that a `ti.fused` block has recorded."""
        if pending.launches:
            pending.run()
        return self.allocation

    @property
    def allocation(self) -> Copies:
        """The memory, for a caller that will not look at its contents."""
        if self._copies is None:
            raise TaichiRuntimeError(f"this field has no memory any more, because {self._why_freed}")
        return self._copies

    def address(self) -> int:
        """Where the current back end finds the tree."""
        if config.current().on_gpu:
            self.copies.is_pinned = True
            return self.copies.on_device(writes=False)
        return self.copies.on_host(writes=False).address

    def announce_launch(self) -> None:
        """One of labkit's own kernels is about to write. Unlike Python, it needs no earlier launch to end."""
        if not self.alive or workspace.current().hook:
            self.announce_write()

    def announce_write(self) -> Copies:
        copies = self.copies
        if hook := workspace.current().hook:
            hook.before_write(self)
        return copies

    @property
    def used_bytes(self) -> int:
        """The bytes in use, which for a sparse tree is less than `nbytes`."""
        return sum(part.stop - part.start for part in self.copies.parts())

    def for_reading(self) -> NDArray[np.uint8]:
        """All the bytes, on the host."""
        return self.copies.on_host(writes=False).bytes

    def contents(self) -> list[NDArray[np.uint8]]:
        """Views of the bytes that are in use, on the host."""
        return [self.for_reading()[part] for part in self.copies.parts()]

    def restore(self, saved: list[NDArray[np.uint8]]) -> None:
        """Put back a copy of `contents`, wherever the tree now is, and unseen by the launch hook."""
        starts = [part.start for part in self.heap.parts_in_use(0)] if self.heap else [0]
        sizes = {part.start: part.stop - part.start for part in self.copies.parts(ever=True)}
        for start, kept in itertools.zip_longest(starts, saved, fillvalue=np.empty(0, np.uint8)):
            grown = sizes.get(start, 0) - len(kept)
            values = np.pad(kept, (0, grown)) if grown > 0 else kept
            if len(values):
                self.copies.write(slice(start, start + len(values)), values)

    def free(self, why: str) -> None:
        """`why` completes "because ..." in the error that later uses raise."""
        self._copies, self._why_freed = None, why
