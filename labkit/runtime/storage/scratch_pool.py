"""The scratch memory that all kernels of a back end share. Launches take turns, so one area serves them all.

The area is as large as the neediest kernel makes it, and is freed when no kernel needs so much any more.
"""

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import NamedTuple


class Extent(NamedTuple):
    """The bytes `below` an origin, which hold anything, and those `above` it, which are zero when idle."""

    below: int
    above: int

    def union(self, other: "Extent") -> "Extent":
        return Extent(max(self.below, other.below), max(self.above, other.above))


class Area(NamedTuple):
    """The pool's current allocation. `memory` keeps the bytes around the address `origin` alive."""

    memory: object
    origin: int
    extent: Extent


class ScratchPool:
    """A launch takes the area, and gives it back only if it completes.

    So after an error, an interrupt, or a fork in the middle of a launch, the next one starts on new zeros.
    `allocate` gives zeroed memory and its address. Nothing here locks, because a finalizer can run anywhere.
    """

    def __init__(self, allocate: Callable[[int], tuple[object, int]]) -> None:
        self._allocate = allocate
        self._idle: list[Area] = []  # At most one.
        self._needs: dict[int, Extent] = {}

    @property
    def nbytes(self) -> int:
        return sum(sum(area.extent) for area in self._idle[:])

    def register(self, user: object, offsets: Sequence[int], zeroed_bytes: int) -> Extent:
        """Returns what `user` must take for buffers at these offsets. The pool shrinks when it is dropped."""
        need = self._needs[id(user)] = Extent(-min([0, *offsets]), zeroed_bytes)
        weakref.finalize(user, self._unregister, id(user)).atexit = False
        return need

    def take(self, need: Extent) -> Area:
        try:
            area = self._idle.pop()
        except IndexError:
            return self._new_area(need)
        extent = area.extent
        if need.below <= extent.below and need.above <= extent.above:
            return area
        del area  # The old area and the new need not fit in memory together.
        return self._new_area(extent.union(need))

    def give_back(self, area: Area) -> None:
        self._idle = [area]

    def discard(self) -> None:
        """Free the area, because a launch that has given it back turns out to have failed."""
        self._idle = []

    def _new_area(self, extent: Extent) -> Area:
        memory, address = self._allocate(sum(extent))
        return Area(memory, address + extent.below, extent)

    def _unregister(self, user: int) -> None:
        del self._needs[user]
        needed = functools.reduce(Extent.union, self._needs.copy().values(), Extent(0, 0))
        if self.nbytes > sum(needed):
            self.discard()
