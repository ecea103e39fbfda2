"""Copies a dense scalar field to and from NumPy, without compiling anything."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labkit.layouts.placement import Placement
from labkit.runtime.memory import Storage

_CELLS_PER_SLAB = 1 << 20


def read_field(storage: Storage, layout: Placement, out: NDArray[Any]) -> None:
    """Fill `out`, which has the field's shape."""
    for where, source, selection in _slabs(storage.for_reading(), layout):
        out[where] = source[selection]


def write_field(storage: Storage, layout: Placement, values: NDArray[Any]) -> None:
    """Set the cells from `values`, which broadcasts to the field's shape."""
    values = np.broadcast_to(values, layout.shape)
    for where, target, selection in _slabs(storage.for_writing(), layout):
        target[selection] = values[where]


def elements(memory: NDArray[np.uint8], layout: Placement) -> NDArray[Any]:
    """A tree's memory as elements of the field's type, for `Placement.element_offset` to index."""
    return memory.view(layout.dtype.numpy)


def _slabs(memory: NDArray[np.uint8], layout: Placement) -> Iterator[tuple[Any, NDArray[Any], Any]]:
    """Parts of the field: a slice of its indices, and an array with the subscript that selects them."""
    if layout.cells == 0:
        return
    cells = elements(memory, layout)[layout.first_element :]
    digits = [digit for level in layout.digits for digit in level]
    if len({digit.axis for digit in digits}) == len(digits) and not any(d.morton_mask for d in digits):
        strides = {digit.axis: digit.stride * cells.itemsize for digit in digits}
        steps = [strides.get(axis, 0) for axis in range(len(layout.shape))]
        yield ..., np.lib.stride_tricks.as_strided(cells, layout.shape, steps), ...
        return
    longest = int(np.argmax(layout.shape))
    thickness = max(_CELLS_PER_SLAB * layout.shape[longest] // layout.cells, 1)
    for start in range(0, layout.shape[longest], thickness):
        where = [slice(0, size) for size in layout.shape]
        where[longest] = slice(start, min(start + thickness, layout.shape[longest]))
        offsets = sum(layout.axis_offset(axis, at) for axis, at in enumerate(np.ogrid[tuple(where)]))
        yield tuple(where), cells, offsets
