"""Tells whether kernels have used a cell yet, which decides whether a write from Python sets an input.

Launches pay nothing for it. Only when Python writes to a field in use do the earlier launches
compute their indices again, and mark the cells.
"""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labkit.lang.ad import cells
from labkit.lang.ad.cells import Cells
from labkit.lang.ad.keys import Key, is_watched, keys_of
from labkit.lang.core.differentiation import Call
from labkit.runtime.storage.resident import ResidentArray

_MOST_MARKS = 1 << 28

UNUSED, UNKNOWN, USED = range(3)
"""What is known of a cell."""


ModeLaunch = tuple[Any, Call, int]
"""A launch under a mode: its `Derivative`, its call and its time. A plain tuple is quick to make.

The call has no tracers, and its last arrays carry the traced arguments.
"""


@dataclass
class _Marks:
    """A byte for each cell of a field, which is 1 if one of the first `launches` has used it."""

    array: ResidentArray
    launches: int = 0
    is_complete: bool = True


class Usage:
    """Which cells the launches so far have used. `changed` is the mode's table of write times."""

    def __init__(self, changed: dict[Key, int]) -> None:
        self.launches: list[ModeLaunch] = []
        self._changed = changed
        self._marks: dict[Key, _Marks] = {}
        self._noted = defaultdict[Key, dict[Any, int]](dict)

    def note(self, key: Key, index: Any, use: int) -> None:
        """Record a use outside recorded launches, of one cell or, with None, of all."""
        self._noted[key][index] = max(use, self._noted[key].get(index, use))

    def of(self, where: Cells) -> NDArray[np.int8]:
        """`UNUSED`, `UNKNOWN` or `USED` for each of the cells, or one value for all."""
        field, noted, is_one = where.field, self._noted[where.field.leaf], isinstance(where.where, tuple)
        least = max(noted.get(where.where, 0) if is_one else bool(noted), noted.get(None, 0))
        if least == USED or math.prod(field.shape) > _MOST_MARKS:
            return np.array([max(least, UNKNOWN)], np.int8)
        if field.leaf not in self._marks:
            self._marks[field.leaf] = _Marks(cells.scratch(math.prod(field.shape), dtype=np.uint8))
        marks, numbers = self._marks[field.leaf], where.numbers()
        for launch in self.launches[marks.launches :]:
            marks.is_complete &= self._mark(launch, field.leaf, marks.array)
        marks.launches = len(self.launches)
        if field.numbering:
            numbers = field.numbering.order.slots[numbers].astype(np.int64)
        first = int(numbers.min())
        is_marked = cells.fetch(marks.array, int(numbers.max()) + 1, first)[numbers - first]
        if (is_one or where.where is None) and is_marked.all():  # So what each step sets is looked up once.
            self.note(field.leaf, where.where, USED)
        return np.asarray(np.maximum(USED * is_marked, max(least, not marks.is_complete)), np.int8)

    def _mark(self, launch: ModeLaunch, leaf: Key, marks: ResidentArray) -> bool:
        """Mark the cells that a launch used. Returns False if its indices cannot be recomputed."""
        derivative, call, time = launch
        for key in derivative.differentiated:
            if leaf in (components := keys_of(key, call.given)):
                probe = derivative.probe(key)
                if probe is None:
                    return False
                read = [each for needed in probe.reads for each in keys_of(needed, call.given)]
                if not all(is_watched(each) and self._changed.get(each, 0) < time for each in read):
                    return False
                params = (*call.params, marks.shape[0], len(components), components.index(leaf))
                probe.program.launch(params, [*call.arrays, marks])
        return True
