"""The values of a sparse field, without an array of its whole shape."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from labkit.lang.fields.field import Field, ScalarField
from labkit.layouts.active_cells import active_cells, inside
from labkit.profiling.decoding import decoded
from labkit.profiling.pages import occupied_bytes

# Reading a cell with its position takes this many times its own bytes. A whole array takes a compilation.
_POSITION_COST = 16
_WORTH_COMPILING_BYTES = 1 << 24


@dataclass(frozen=True)
class Scattered:
    """The non-zeros of an array. Under a hash node, `positions` may lie outside `shape`.

    The last axis of both is the component.
    """

    shape: tuple[int, ...]
    positions: NDArray[np.int64]
    values: NDArray[Any]

    def split(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """The whole array, and the values outside it."""
        array, fits = np.zeros(self.shape, self.values.dtype), inside(self.positions, self.shape)
        array[tuple(self.positions[fits].T)] = self.values[fits]
        return array, self.values[~fits]


Values = NDArray[Any] | Scattered


def values_of(field: Field) -> Values:
    """A copy, whose last axis is the component."""
    scalars = field.scalar_fields()
    shape = (*field.shape, len(scalars))
    if all(map(_suits_an_array, scalars)):
        return field.to_numpy().reshape(shape)
    positions, values = zip(*(_non_zeros(scalar, at) for at, scalar in enumerate(scalars)), strict=True)
    return Scattered(shape, np.concatenate(positions), np.concatenate(values))


def _suits_an_array(scalar: ScalarField) -> bool:
    placement = scalar.placement
    if not placement.is_sparse or placement.unbounded:
        return not placement.is_sparse
    held = occupied_bytes(scalar.storage)
    return held > _WORTH_COMPILING_BYTES and placement.cells * scalar.dtype.nbytes <= _POSITION_COST * held


def _non_zeros(scalar: ScalarField, component: int) -> tuple[NDArray[np.int64], NDArray[Any]]:
    placement = scalar.placement
    cells, stored = active_cells(scalar.storage.for_reading(), placement), placement.element_type
    values = scalar.storage.for_reading().view(stored.numpy)[cells.addresses // stored.nbytes]
    if placement.packing:
        values = decoded(placement, values, cells.positions)
    kept = np.flatnonzero(values)
    components = np.full(len(kept), component, cells.positions.dtype)
    return np.column_stack([cells.positions.take(kept, axis=0), components]), values[kept]


def side_by_side(a: Values, b: Values) -> tuple[NDArray[Any], NDArray[Any]]:
    """Two arrays that hold the same cells in the same order. Cells that are zero in both may be missing."""
    if not isinstance(a, Scattered):
        return side_by_side(b, a)[::-1] if isinstance(b, Scattered) else (a, b)
    if not isinstance(b, Scattered):
        array, outside = a.split()
        if not len(outside):
            return array, b
        return np.append(array, outside), np.append(b, np.zeros(len(outside), b.dtype))
    if np.array_equal(a.positions, b.positions):
        return a.values, b.values
    numbers = numbered(np.concatenate([a.positions, b.positions]))
    first, second = (np.zeros(numbers.max(initial=-1) + 1, each.values.dtype) for each in (a, b))
    first[numbers[: len(a.values)]], second[numbers[len(a.values) :]] = a.values, b.values
    return first, second


def numbered(positions: NDArray[np.int64]) -> NDArray[np.int64]:
    """A number for each row, from 0 and without gaps, which equal rows share."""
    numbers, bound = np.zeros(len(positions), np.int64), 1
    for column in positions.T:
        low = int(column.min(initial=0))
        span = int(column.max(initial=0)) - low + 1
        if math.log2(bound * span) > 62:
            numbers, column, low = pd.factorize(numbers)[0], pd.factorize(column)[0], 0
            bound = span = len(positions)
        numbers, bound = numbers * span + column - low, bound * span
    return np.asarray(pd.factorize(numbers)[0], np.int64)
