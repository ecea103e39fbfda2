"""The memory of SNode trees."""

import itertools
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

import numpy as np
import psutil
from numpy.typing import NDArray

from labkit.compiler.ir.places import PADDING_BYTES
from labkit.runtime import config, observer
from labkit.runtime.cuda import stream
from labkit.runtime.cuda.device import Allocation
from labkit.types.errors import TaichiRuntimeError

_PAGE = 4096
# Large blocks start at different cache lines of a page. Otherwise the same cell of every field
# would compete for one cache set, and a load would wait for stores to addresses 4096 bytes apart.
_STAGGER = 64 * 17
_large_blocks = itertools.count()
_live: "weakref.WeakSet[Block]" = weakref.WeakSet()

departures = 0
"""Counts moves to the GPU. While it stands still, a CPU program's trees are where it left them."""


class Block:
    """Zeroed bytes that start on a cache line, with `PADDING_BYTES` on both sides."""

    def __init__(self, nbytes: int) -> None:
        large = nbytes >= 16 * _PAGE
        if large:
            _refuse_if_impossible(nbytes)
        alignment, shift = (_PAGE, next(_large_blocks) * _STAGGER % _PAGE) if large else (64, 0)
        whole = np.zeros(nbytes + 2 * PADDING_BYTES + alignment, np.uint8)
        start = PADDING_BYTES + (shift - whole.ctypes.data - PADDING_BYTES) % alignment
        self.bytes: NDArray[np.uint8] = whole[start : start + nbytes]
        self.address: int = whole.ctypes.data + start
        if large:
            _live.add(self)


def _refuse_if_impossible(nbytes: int) -> None:
    # The system grants more than it has, and kills the process when the pages are touched.
    in_use, total = sum(block.bytes.nbytes for block in _live), psutil.virtual_memory().total
    if in_use + nbytes > total:
        raise MemoryError(
            f"cannot allocate {nbytes / 2**30:,.1f} GiB: the machine has {total / 2**30:.1f} GiB,"
            f" of which other fields take {in_use / 2**30:.1f} GiB"
        )


class Copies:
    """A tree's bytes on the host, on the GPU, or on both. Each copy is made when it is first needed."""

    def __init__(self, nbytes: int, *, start_on_device: bool) -> None:
        self.nbytes = nbytes
        self.host_is_current, self.device_is_current = not start_on_device, start_on_device
        _ = self._device if start_on_device else self._host  # So that a lack of memory shows now.

    @cached_property
    def _host(self) -> Block:
        return Block(self.nbytes)

    @cached_property
    def _stream(self) -> stream.Stream:
        return stream.current()

    @cached_property
    def _device(self) -> Allocation:
        return self._stream.zeroed(self.nbytes)

    def on_host(self, *, writes: bool) -> Block:
        if not self.host_is_current or (writes and self.device_is_current):
            with self._stream.lock:
                if not self.host_is_current:
                    self._stream.read(self._device.ptr, self._host.bytes)
                self.host_is_current = True
                self.device_is_current &= not writes
        return self._host

    def on_device(self, *, writes: bool) -> int:
        global departures
        if not self.device_is_current or (writes and self.host_is_current):
            with self._stream.lock:
                if not self.device_is_current:
                    self._stream.write(self._device.ptr, self._host.bytes)
                departures += 1
                self.device_is_current = True
                self.host_is_current &= not writes
        return self._device.ptr

    def read(self, part: slice) -> NDArray[np.uint8]:
        """Some bytes, on the host."""
        if self.host_is_current or self._is_most(part):
            return self.on_host(writes=False).bytes[part]
        fetched = np.empty(part.stop - part.start, np.uint8)
        self._stream.read(self._device.ptr + part.start, fetched)
        return fetched

    def write(self, part: slice, values: NDArray[np.uint8]) -> None:
        """Set some bytes in each current copy."""
        if self.host_is_current:
            self._host.bytes[part] = values
        if self.device_is_current:
            self._stream.write(self._device.ptr + part.start, values)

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
        self._stream.write(self._device.ptr + part.start, edited)

    def _is_most(self, part: slice) -> bool:
        """Then the whole tree moves, so that a field's other components need no transfer of their own."""
        return bool(2 * (part.stop - part.start) > self.nbytes > _PAGE)


class Storage:
    """The memory of one tree, which follows its users between the host and the GPU.

    It starts where the current back end runs, and is freed with its last reference, or by `free`.
    """

    def __init__(self, nbytes: int) -> None:
        self.nbytes = nbytes
        self._copies: Copies | None = Copies(nbytes, start_on_device=config.current().backend == "cuda")
        self._why_freed = ""
        if watcher := observer.active.get():
            watcher.allocated(self)

    @property
    def alive(self) -> bool:
        return self._copies is not None

    @property
    def copies(self) -> Copies:
        if self._copies is None:
            raise TaichiRuntimeError(f"this field has no memory any more, because {self._why_freed}")
        return self._copies

    def address(self) -> int:
        """Where the current back end finds the tree."""
        if config.current().backend == "cuda":
            return self.copies.on_device(writes=False)
        return self.copies.on_host(writes=False).address

    def announce_write(self) -> Copies:
        copies = self.copies
        if watcher := observer.active.get():
            watcher.before_write(self)
        return copies

    def for_reading(self) -> NDArray[np.uint8]:
        """All the bytes, on the host."""
        return self.copies.on_host(writes=False).bytes

    def for_writing(self) -> NDArray[np.uint8]:
        """All the bytes, on the host, to be written at once. Do not keep the array."""
        return self.announce_write().on_host(writes=True).bytes

    def restore(self, saved: NDArray[np.uint8]) -> None:
        """Put back a copy of `for_reading`, wherever the tree now is, and unseen by any observer."""
        self.copies.write(slice(0, self.nbytes), saved)

    def free(self, why: str) -> None:
        """`why` completes "because ..." in the error that later uses raise."""
        self._copies, self._why_freed = None, why
