"""Copies of large arrays, held in chunks. Equal chunks are stored once, whichever copies they are in."""

import itertools
import math
import mmap
import weakref
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from labkit.runtime.storage import memory

Box = tuple[slice, ...]
"""A range of indices along each axis."""

_BOX_ELEMENTS = 1 << 18
_LEAST_SHARED_BYTES = 1 << 16
_SAMPLED_BYTES = 251
_PURPOSE = "the lab's copy of a field or an array"

_stored: "weakref.WeakValueDictionary[object, NDArray[np.uint8]]" = weakref.WeakValueDictionary()


class Readable(Protocol):
    """An array, or something that gives one box of an array at a time."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...

    def __getitem__(self, box: Box, /) -> NDArray[Any]: ...


def boxes(shape: tuple[int, ...]) -> Iterator[Box]:
    """Covers an array, which has at least one axis, in row-major order. The last axis is cut last."""
    steps, room = [], _BOX_ELEMENTS
    for size in reversed(shape):
        steps.append(max(min(size, room), 1))
        room //= max(size, 1)
    return itertools.product(
        *(
            [slice(start, min(start + step, size)) for start in range(0, size, step)]
            for size, step in zip(shape, reversed(steps), strict=True)
        )
    )


@dataclass
class Budget:
    """How many more bytes some copies may take."""

    nbytes: float = math.inf


class Copy:
    """What an array held. One that would exceed its `budget` keeps only checksums, and is not `whole`."""

    def __init__(self, source: Readable, budget: Budget | None = None) -> None:
        self.shape, self.dtype = source.shape, source.dtype
        self._chunks: dict[tuple[int, ...], NDArray[np.uint8]] = {}
        self._checksums: dict[tuple[int, ...], int] = {}
        budget, spent = budget or Budget(), 0
        for box in boxes(self.shape):
            contents = _bytes_of(source[box])
            if not self.whole:
                self._checksums[_corner(box)] = zlib.crc32(contents.data)
                continue
            self._chunks[_corner(box)], new_bytes = _store(contents)
            spent += new_bytes
            if spent > budget.nbytes:
                self._checksums = {at: zlib.crc32(each.data) for at, each in self._chunks.items()}
                self._chunks, spent = {}, 0
        budget.nbytes -= spent

    @property
    def whole(self) -> bool:
        return not self._checksums

    def __getitem__(self, box: Box) -> NDArray[Any]:
        """`box` is one of `boxes`."""
        return self._chunks[_corner(box)].view(self.dtype).reshape([each.stop - each.start for each in box])

    def equals(self, array: NDArray[Any]) -> bool:
        """Bit for bit, so that a NaN equals itself."""
        if (array.shape, array.dtype) != (self.shape, self.dtype):
            return False
        pieces = ((_corner(box), _bytes_of(array[box])) for box in boxes(self.shape))
        if self.whole:
            return all(_are_equal(self._chunks[at], contents) for at, contents in pieces)
        return all(self._checksums[at] == zlib.crc32(contents.data) for at, contents in pieces)

    def pieces(self) -> Iterator[tuple[Box, NDArray[Any]]]:
        """There are none unless it is whole."""
        return ((box, self[box]) for box in boxes(self.shape) if self.whole)


def _corner(box: Box) -> tuple[int, ...]:
    return tuple(each.start for each in box)


def _bytes_of(array: NDArray[Any]) -> NDArray[np.uint8]:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def _words_of(contents: NDArray[np.uint8]) -> NDArray[Any]:
    return contents.view(f"u{math.gcd(len(contents), 8)}")


def _are_equal(a: NDArray[np.uint8], b: NDArray[np.uint8]) -> bool:
    return np.array_equal(_words_of(a), _words_of(b))


def _store(contents: NDArray[np.uint8]) -> tuple[NDArray[np.uint8], int]:
    """A chunk with these contents, and how many new bytes that took."""
    nbytes = len(contents)
    if nbytes < _LEAST_SHARED_BYTES:
        return contents.copy(), nbytes
    # This is much quicker than a checksum. It only finds the candidate.
    key = nbytes, int(_words_of(contents).sum()), contents[:: nbytes // _SAMPLED_BYTES | 1].tobytes()
    if (known := _stored.get(key)) is not None and _are_equal(known, contents):
        return known, 0
    memory.require(nbytes, _PURPOSE)
    try:
        # `malloc` might keep a freed chunk from the system.
        chunk = _stored[key] = np.frombuffer(mmap.mmap(-1, nbytes, access=mmap.ACCESS_COPY), np.uint8)
    except OSError as error:
        raise MemoryError(f"cannot allocate {_PURPOSE}: {error.strerror}") from None
    chunk[:] = contents
    return chunk, nbytes
