"""Gives buffers addresses that are the same in every run, whatever the allocator did."""

import weakref
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

_PAGE = 4096
_STAGGER_LINES = 17  # As in `runtime/storage/memory.py`, so that equal cells of two fields share no set.


class _ArrayRange(NamedTuple):
    owner: weakref.ref[NDArray[Any]]
    nbytes: int


class AddressSpace:
    """Buffers follow each other in the order of their first use, each from a new page and a whole line."""

    def __init__(self, line_bytes: int) -> None:
        self.end = 0
        self._stagger, self._placed = _STAGGER_LINES * line_bytes, 0
        self._buffers = weakref.WeakKeyDictionary[object, int]()
        self._arrays: dict[int, _ArrayRange] = {}

    def of_buffer(self, owner: object, nbytes: int) -> int:
        if owner not in self._buffers:
            self._buffers[owner] = self._place(nbytes)
        return self._buffers[owner]

    def of_array(self, array: NDArray[Any]) -> int:
        """Views keep their distances. A temporary takes the place of a dead one, as it would in the heap."""
        whole = array
        while isinstance(whole.base, np.ndarray):
            whole = whole.base
        low, high = byte_bounds(whole)
        fitting = {start: each.owner() for start, each in self._arrays.items() if each.nbytes == high - low}
        starts = [start for wanted in (whole, None) for start, owner in fitting.items() if owner is wanted]
        start = starts[0] if starts else self._place(high - low)
        self._arrays[start] = _ArrayRange(weakref.ref(whole), high - low)
        address: int = start + array.ctypes.data - low
        return address - address % array.itemsize

    def _place(self, nbytes: int) -> int:
        start = self.end + -self.end % _PAGE + self._placed * self._stagger % _PAGE
        self.end, self._placed = start + max(nbytes, 1), self._placed + 1
        return start
