"""The memory of SNode trees."""

import itertools
import weakref

import numpy as np
import psutil
from numpy.typing import NDArray

from labkit.compiler.ir.places import PADDING_BYTES
from labkit.runtime import observer
from labkit.types.errors import TaichiRuntimeError

_PAGE = 4096
# Large blocks start at different cache lines of a page. Otherwise the same cell of every field
# would compete for one cache set, and a load would wait for stores to addresses 4096 bytes apart.
_STAGGER = 64 * 17
_large_blocks = itertools.count()
_live: "weakref.WeakSet[Block]" = weakref.WeakSet()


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


class Storage:
    """The memory of one tree. It is freed with its last reference, or by `free`."""

    def __init__(self, nbytes: int) -> None:
        self.nbytes = nbytes
        self._block: Block | None = Block(nbytes)
        self._why_freed = ""
        if watcher := observer.active.get():
            watcher.allocated(self)

    @property
    def alive(self) -> bool:
        return self._block is not None

    @property
    def block(self) -> Block:
        if self._block is None:
            raise TaichiRuntimeError(f"this field has no memory any more, because {self._why_freed}")
        return self._block

    def for_reading(self) -> NDArray[np.uint8]:
        return self.block.bytes

    def for_writing(self) -> NDArray[np.uint8]:
        """The bytes, to be written at once. Do not keep the array."""
        block = self.block
        if watcher := observer.active.get():
            watcher.before_write(self)
        return block.bytes

    def free(self, why: str) -> None:
        """`why` completes "because ..." in the error that later uses raise."""
        self._block, self._why_freed = None, why
