"""Reads and writes a dense, unquantized scalar field through NumPy views, and so compiles nothing."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labkit.base.scalars import Number
from labkit.layouts.placement import Placement
from labkit.runtime.storage.memory import Storage

_CELLS_PER_SLAB = 1 << 20


def read_field(storage: Storage, layout: Placement, out: NDArray[Any]) -> None:
    """Fill `out`, which has the field's shape."""
    for where, source, selection in _slabs(storage.copies.read(_extent(layout)), layout):
        out[where] = source[selection]


def write_field(storage: Storage, layout: Placement, values: NDArray[Any]) -> None:
    """Set the cells from `values`, which broadcasts to the field's shape."""
    values, part = np.broadcast_to(values, layout.shape), _extent(layout)
    gapless = part.stop - part.start == layout.cells * layout.dtype.nbytes
    with storage.announce_write().edit(part, overwrites=gapless) as memory:
        for where, target, selection in _slabs(memory, layout):
            target[selection] = values[where]


def read_cell(storage: Storage, layout: Placement, index: tuple[int, ...]) -> Any:
    return storage.copies.read(_cell(layout, index)).view(layout.dtype.numpy).item()


def write_cell(storage: Storage, layout: Placement, index: tuple[int, ...], value: Number) -> None:
    storage.announce_write().write(_cell(layout, index), np.array([value], layout.dtype.numpy).view(np.uint8))


def _cell(layout: Placement, index: tuple[int, ...]) -> slice:
    start = layout.element_offset(index) * layout.dtype.nbytes
    return slice(start, start + layout.dtype.nbytes)


def _extent(layout: Placement) -> slice:
    """The bytes from the field's first cell to its last, or further if it is padded."""
    digits = [digit for level in layout.digits for digit in level]
    last = sum((digit.morton_mask or digit.extent - 1) * digit.stride for digit in digits)
    return slice(layout.first_byte, layout.first_byte + (last + 1) * layout.dtype.nbytes * bool(layout.cells))


def _slabs(memory: NDArray[np.uint8], layout: Placement) -> Iterator[tuple[Any, NDArray[Any], Any]]:
    """Splits the field, whose `_extent` is `memory`, into slabs with `field[where] == array[selection]`."""
    if layout.cells == 0:
        return
    cells = memory.view(layout.dtype.numpy)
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
