"""Reads and writes a dense, unquantized scalar field through NumPy views, and so compiles nothing."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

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


def strides_of(layout: Placement) -> list[int] | None:
    """The bytes between neighbours along each axis. None if they vary, as in blocks and in Z-order."""
    digits = [digit for level in layout.digits for digit in level]
    strides = {digit.axis: digit.stride * layout.dtype.nbytes for digit in digits if not digit.morton_mask}
    return (
        [strides.get(axis, 0) for axis in range(len(layout.shape))] if len(strides) == len(digits) else None
    )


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
    if (strides := strides_of(layout)) is not None:
        yield ..., np.lib.stride_tricks.as_strided(cells, layout.shape, strides), ...
        return
    longest = int(np.argmax(layout.shape))
    thickness = max(_CELLS_PER_SLAB * layout.shape[longest] // layout.cells, 1)
    for start in range(0, layout.shape[longest], thickness):
        where = [slice(0, size) for size in layout.shape]
        where[longest] = slice(start, min(start + thickness, layout.shape[longest]))
        offsets = sum(layout.axis_offset(axis, at) for axis, at in enumerate(np.ogrid[tuple(where)]))
        yield tuple(where), cells, offsets
