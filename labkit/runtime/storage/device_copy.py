"""A tree's bytes on the GPU, named by where they lie on the host."""

import numpy as np
from numpy.typing import NDArray

from labkit.layouts.heap import UNIT_BYTES, Heap, Record
from labkit.runtime.cuda.clear_tree import clear_tree
from labkit.runtime.cuda.stream import Stream


class DeviceCopy:
    def __init__(self, stream: Stream, nbytes: int) -> None:
        self.nbytes, self._stream, self._allocation = nbytes, stream, stream.zeroed(nbytes)
        self.ptr = self._allocation.ptr

    def holds(self, part: slice) -> bool:
        return True

    def read(self, part: slice, target: NDArray[np.uint8]) -> None:
        self._stream.read(self.ptr + part.start, target)

    def write(self, part: slice, values: NDArray[np.uint8]) -> None:
        self._stream.write(self.ptr + part.start, values)


class SparseCopy(DeviceCopy):
    """A sparse tree. It tells the stream when its lists of active cells may have been outdated."""

    def __init__(self, stream: Stream, held: Heap) -> None:
        super().__init__(stream, held.nbytes)
        self.held = held
        stream.listed.pop(self.ptr, None)  # An earlier tree may have had this address.

    def write(self, part: slice, values: NDArray[np.uint8]) -> None:
        with self._stream.lock:
            if part.start < self.held.batches.start * UNIT_BYTES:  # The records tell which lists are valid.
                self._stream.listed.pop(self.ptr, None)
            super().write(part, values)

    def clear(self) -> None:
        """Queue one launch that leaves the tree as it was new."""
        clear_tree(self._stream, self.ptr, self.held)


class ShortenedCopy(SparseCopy):
    """A sparse tree with only the start of its `whole` heap. The marks follow the part that is `held`.

    Two words of the tree's record, which are zero on the host, tell kernels how much is withheld.
    So the same kernels serve a copy of any size.
    """

    def __init__(self, stream: Stream, whole: Heap, held: Heap) -> None:
        super().__init__(stream, held)
        self._whole = whole
        self._told_at = 4 * whole.record_word(0, Record.WITHHELD_UNITS)
        self._told = np.array([whole.end - held.end, whole.quota - held.quota], np.int32).view(np.uint8)
        self._tell()

    def holds(self, part: slice) -> bool:
        is_marks = self._moved(part) is not part
        return bool(self._moved(part).stop <= (self.nbytes if is_marks else self.held.end * UNIT_BYTES))

    def read(self, part: slice, target: NDArray[np.uint8]) -> None:
        super().read(self._moved(part), target)
        if part.start <= self._told_at < part.stop:
            target[self._told_at - part.start :][: len(self._told)] = 0

    def write(self, part: slice, values: NDArray[np.uint8]) -> None:
        super().write(self._moved(part), values)
        if part.start <= self._told_at < part.stop:
            self._tell()

    def _tell(self) -> None:
        self._stream.write(self.ptr + self._told_at, self._told)

    def _moved(self, part: slice) -> slice:
        shift = (self._whole.end - self.held.end) * UNIT_BYTES
        is_marks = part.start >= self._whole.end * UNIT_BYTES
        return slice(part.start - shift, part.stop - shift) if is_marks else part
