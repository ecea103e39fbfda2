"""Reads a large field in pieces, whatever its layout, so that no copy of all of it is needed."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labkit.compiler.options import Options
from labkit.lang.fields.arrays import ArrayType
from labkit.lang.fields.field import Field
from labkit.lang.frontend.intrinsics import grouped, static
from labkit.lang.functions.signatures import template
from labkit.lang.kernels.kernel import Kernel
from labkit.lang.values.matrix import Vector
from labkit.layouts.active_cells import active_cells
from labkit.profiling.sandbox.chunks import Box
from labkit.profiling.verdicts.scattered import Scattered, active_bytes, suits_an_array, values_of
from labkit.runtime import config, launch_hook

_FEWEST_TILE_CELLS, _MOST_TILE_CELLS = 32, 1 << 20


@Kernel
def _copy_tiles(x: template(), ndim: template(), corners: ArrayType(), tiles: ArrayType()):  # type: ignore[valid-type,no-untyped-def]
    for at in grouped(tiles):
        tiles[at] = x[Vector([corners[at[0], axis] + at[axis + 1] for axis in static(range(ndim))])]  # type: ignore[misc]


class LargeField:
    """A view of a field with at least one axis. As in `values_of`, one more axis is the component.

    Positions count from the field's origin. If it `is_mostly_empty`, read only its active tiles.
    """

    def __init__(self, field: Field) -> None:
        self._field, self._scalars = field, field.scalar_fields()
        self.shape = (*field.shape, len(self._scalars))
        self.dtype = np.dtype(field.dtype.numpy)
        self._config = dataclasses.replace(config.current(), backend="cpu", options=Options())
        self.is_mostly_empty = not all(map(suits_an_array, self._scalars))

    @property
    def active_values(self) -> int:
        """An upper bound on the number of active values."""
        return active_bytes(self._field) // self.dtype.itemsize

    def __getitem__(self, box: Box) -> NDArray[Any]:
        corner = np.array([[each.start for each in box[:-1]]])
        return self.tiles(corner, [each.stop - each.start for each in box[:-1]])[0, ..., box[-1]]

    def tiles(self, corners: NDArray[Any], extent: Sequence[int]) -> NDArray[Any]:
        """A box of this extent from each row of `corners`."""
        tiles = np.empty((len(self._scalars), len(corners), *extent), self.dtype)
        with launch_hook.observing(None), config.using(self._config):
            for scalar, out in zip(self._scalars, tiles, strict=True):
                indices = (corners + scalar.placement.origin).astype(np.int64)
                _copy_tiles(scalar, len(extent), indices, out)
        return np.moveaxis(tiles, 0, -1)

    def take(self, positions: NDArray[Any]) -> NDArray[Any]:
        cells = self.tiles(positions[:, :-1], [1] * (len(self.shape) - 1)).reshape(-1, self.shape[-1])
        return np.asarray(cells[np.arange(len(cells)), positions[:, -1]])

    def active_tiles(self) -> tuple[NDArray[Any], tuple[int, ...]] | None:
        """The corners and the extent of the tree's small blocks that are active. None if it has none such."""
        corners, extents = [], set()
        for scalar in self._scalars:
            placement = scalar.placement
            sizes = [math.prod(placement.cells_below(at)) for at in range(len(placement.levels))]
            depth = sum(size >= _FEWEST_TILE_CELLS for size in sizes) - 1
            if depth < 1 or sizes[depth] > _MOST_TILE_CELLS:
                return None
            corners.append(active_cells(scalar.storage.for_reading(), placement, depth).positions)
            extents.add(tuple(placement.cells_below(depth)))
        return (np.unique(np.concatenate(corners), axis=0), extents.pop()) if len(extents) == 1 else None

    def whole(self) -> NDArray[Any] | Scattered:
        return values_of(self._field)
