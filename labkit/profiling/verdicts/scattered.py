"""The values of a sparse field, without an array of its whole shape."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from labkit.lang.fields.field import Field, ScalarField
from labkit.layouts.active_cells import active_cells, inside
from labkit.layouts.placement import Placement
from labkit.profiling.sandbox.pages import occupied_bytes
from labkit.profiling.verdicts.appending import ListOrders, list_node
from labkit.profiling.verdicts.decoding import decoded
from labkit.runtime.storage.memory import Storage, require

# Reading a cell with its position takes this many times its own bytes. A whole array takes a compilation.
_POSITION_COST = 16
_WORTH_COMPILING_BYTES = 1 << 24
_PURPOSE = "the values of a field"


@dataclass(frozen=True)
class Lists:
    """The elements of a dynamic node, list by list. `columns` has each scalar that is placed under it.

    A row of `owners` names the list of an element. `own` are the columns of one field.
    """

    owners: NDArray[np.int64]
    columns: tuple[NDArray[Any], ...]
    own: tuple[int, ...]
    is_unordered: bool


@dataclass(frozen=True)
class Scattered:
    """The non-zeros of an array. Under a hash node, `positions` may lie outside `shape`.

    The last axis of both is the component.
    """

    shape: tuple[int, ...]
    positions: NDArray[np.int64]
    values: NDArray[Any]
    lists: Lists | None = None

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.values.dtype

    def split(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """The whole array, and the values outside it."""
        require(math.prod(self.shape) * self.dtype.itemsize, _PURPOSE)
        array, fits = np.zeros(self.shape, self.values.dtype), inside(self.positions, self.shape)
        kept = slice(None) if fits.all() else fits  # Selecting rows costs more than all the rest.
        array[tuple(self.positions[kept].T)] = self.values[kept]
        return array, self.values[~fits]


Values = NDArray[Any] | Scattered


def values_of(field: Field, orders: ListOrders | None = None) -> Values:
    """Copies a field's values, with the component as the last axis. With `orders`, lists are kept too."""
    scalars = field.scalar_fields()
    shape = (*field.shape, len(scalars))
    is_array = all(map(suits_an_array, scalars))
    require(array_bytes(field) if is_array else _POSITION_COST * active_bytes(field), _PURPOSE)
    lists = _lists(scalars, orders) if orders else None
    if not lists and is_array:
        return field.to_numpy().reshape(shape)
    positions, values = zip(*(_non_zeros(scalar, at) for at, scalar in enumerate(scalars)), strict=True)
    return Scattered(shape, np.concatenate(positions), np.concatenate(values), lists)


def array_bytes(field: Field) -> int:
    """The size of the array that `to_numpy` returns."""
    return math.prod(field.shape) * sum(scalar.dtype.nbytes for scalar in field.scalar_fields())


def active_bytes(field: Field) -> int:
    """An upper bound on the size of the values of the active cells."""
    if not all(scalar.placement.is_sparse for scalar in field.scalar_fields()):
        return array_bytes(field)
    return sum(map(occupied_bytes, {scalar.storage for scalar in field.scalar_fields()}))


def suits_an_array(scalar: ScalarField) -> bool:
    """Whether an array of the whole shape is the cheaper way to hold its values."""
    placement = scalar.placement
    if not placement.is_sparse or placement.unbounded:
        return not placement.is_sparse
    held = occupied_bytes(scalar.storage)
    return held > _WORTH_COMPILING_BYTES and placement.cells * scalar.dtype.nbytes <= _POSITION_COST * held


def _active(storage: Storage, placement: Placement) -> tuple[NDArray[np.int64], NDArray[Any]]:
    """The position and the value of each active cell."""
    memory, stored = storage.for_reading(), placement.element_type
    positions, addresses = active_cells(memory, placement)
    values = memory.view(stored.numpy)[addresses // stored.nbytes]
    return positions, decoded(placement, values, positions) if placement.packing else values


def _non_zeros(scalar: ScalarField, component: int) -> tuple[NDArray[np.int64], NDArray[Any]]:
    positions, values = _active(scalar.storage, scalar.placement)
    kept = np.flatnonzero(values)
    components = np.full(len(kept), component, positions.dtype)
    return np.column_stack([positions.take(kept, axis=0), components]), values[kept]


def _lists(scalars: Sequence[ScalarField], orders: ListOrders) -> Lists | None:
    first = scalars[0]
    axis, node = first.placement.list_axis, list_node(first.placement)
    if axis is None or node is None:
        return None
    members = {leaf: each for leaf, each in first.tree_layout.placements.items() if list_node(each) is node}
    if (
        any(each.leaf not in members for each in scalars)
        or len({each.shape for each in members.values()}) > 1
    ):
        return None
    positions, columns = zip(*(_active(first.storage, each) for each in members.values()), strict=True)
    owners = np.delete(positions[0], axis, axis=1)
    order = np.lexsort((positions[0][:, axis], *owners.T))
    own = tuple(list(members).index(each.leaf) for each in scalars)
    is_unordered = orders.is_unordered(first.storage, node)
    return Lists(owners[order], tuple(each[order] for each in columns), own, is_unordered)


def numbered(positions: NDArray[np.int64]) -> NDArray[np.int64]:
    """Numbers the distinct rows from 0, and returns each row's number."""
    numbers, bound = np.zeros(len(positions), np.int64), 1
    for column in positions.T:
        low = int(column.min(initial=0))
        span = int(column.max(initial=0)) - low + 1
        if math.log2(bound * span) > 62:
            numbers, column, low = pd.factorize(numbers)[0], pd.factorize(column)[0], 0
            bound = span = len(positions)
        numbers, bound = numbers * span + column - low, bound * span
    return np.asarray(pd.factorize(numbers)[0], np.int64)
