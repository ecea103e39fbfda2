"""What the panel keeps of a field: its trees, their activity and a small picture."""

import hashlib
import math
import weakref
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labkit.lang.fields.field import Field
from labkit.layouts.active_cells import inside
from labkit.layouts.tree import Leaf, Node, TreeLayout
from labkit.profiling.results.activity import Activity, Window, describe_activity, project, shown_axes
from labkit.profiling.verdicts.large_fields import LargeField
from labkit.profiling.verdicts.pieces import Result, side_by_side, take
from labkit.profiling.verdicts.scattered import Scattered, numbered

_THUMBNAIL_SIDE = 128
_CELLS_DRAWN = 128
_MOST_CELLS_PER_VALUE = 64
_MOST_PEAKS = 1 << 18
_SMALL_CELLS, _LARGE_CELLS = 1 << 16, 1 << 26

_shared: "weakref.WeakValueDictionary[object, NDArray[Any]]" = weakref.WeakValueDictionary()


@dataclass(frozen=True, slots=True)
class FieldRecord:
    """`components` has the tree and the leaf of each scalar component. `picture` is from after one step.

    A picture with a `window` is of a field that is nearly empty, or has cells outside its shape. Each pixel
    then has the largest of the values that fall on it. `activity` has the sparse nodes of the field's trees.
    A reordered attribute of a mesh has the `slots` of its first ids, and the `ids` in its first slots.
    """

    name: str
    shape: tuple[int, ...]
    components: tuple[tuple[TreeLayout, Leaf], ...]
    picture: NDArray[np.float32] | None
    window: Window | None
    activity: Mapping[Node, Activity]
    slots: tuple[int, ...] = ()
    ids: tuple[int, ...] = ()


def describe_field(
    name: str,
    field: Field,
    values: Result | None = None,
    activity: Mapping[Node, Activity] | None = None,
    cells: int = _CELLS_DRAWN,
) -> FieldRecord:
    """A field's record, with a picture if `values` are given. `cells` limits the `slots` and `ids`."""
    shape, picture, window = tuple(field.shape), None, None
    if values is not None:
        small, window = _sample(values)
        picture = shared(small)
    components = tuple((scalar.tree_layout, scalar.leaf) for scalar in field.scalar_fields())
    numbering = field.scalar_fields()[0].numbering
    tables = (numbering.order.slots, numbering.order.ids) if numbering else ()
    firsts = (tuple(table[:cells].tolist()) for table in tables)
    return FieldRecord(name, shape, components, picture, window, activity or {}, *firsts)


def shared(array: NDArray[Any]) -> NDArray[Any]:
    """An equal array that another record holds, or else this one. Most configurations have the same."""
    return _shared.setdefault((array.shape, array.dtype, hashlib.sha256(array.tobytes()).digest()), array)


def describe_now(fields: Mapping[str, Field]) -> list[FieldRecord]:
    """Records without pictures, and with the present activity of the fields' trees."""
    trees = {each.storage: each.tree_layout for field in fields.values() for each in field.scalar_fields()}
    activity = {node: each for tree in trees.items() for node, each in describe_activity(*tree).items()}
    return [describe_field(name, field, activity=activity) for name, field in fields.items()]


def _sample(values: Result) -> tuple[NDArray[np.float32], Window | None]:
    if isinstance(values, LargeField) and values.is_mostly_empty:
        if (run := values.active_values // _MOST_PEAKS) > 1:
            return _largest(_peaks(values, run))
        values = values.whole()
    if isinstance(values, Scattered):
        most = np.clip(_MOST_CELLS_PER_VALUE * len(values.values), _SMALL_CELLS, _LARGE_CELLS).item()
        if math.prod(values.shape) > most or not inside(values.positions, values.shape).all():
            return _largest(values)
        values, _ = values.split()
    return _thumbnail(values), None


def _peaks(field: LargeField, run: int) -> Scattered:
    """The largest of each `run` of active values, which is enough for a picture."""
    positions, values = [np.empty((0, len(field.shape)), np.int64)], [np.empty(0, field.dtype)]
    for piece, _, locate in side_by_side(field, field):
        assert locate is not None
        rows = np.pad(piece, (0, -len(piece) % run)).reshape(-1, run)
        numbers = abs(rows).argmax(axis=1) + run * np.arange(len(rows))
        numbers = numbers[rows.flat[numbers] != 0]
        positions.append(locate(numbers))
        values.append(piece[numbers])
    return Scattered(field.shape, np.concatenate(positions), np.concatenate(values))


def _largest(field: Scattered) -> tuple[NDArray[np.float32], Window]:
    """A picture of a nearly empty field, with the largest value in each pixel, and its window."""
    shape, positions, values = field.shape[:-1], field.positions[:, :-1], field.values.astype(np.float64)
    pixels, size, window = project(positions, shape, shown_axes(shape))
    with np.errstate(all="ignore"):
        if field.shape[-1] > 1:
            cells = numbered(positions)
            values = np.sqrt(np.bincount(cells, np.square(values)))[cells]
        highest, lowest = np.full((2, math.prod(size)), np.nan)
        np.fmax.at(highest, pixels, values)
        np.fmin.at(lowest, pixels, values)
        return np.asarray(np.where(highest >= -lowest, highest, lowest), np.float32).reshape(size), window


def _thumbnail(values: Result) -> NDArray[np.float32]:
    """Evenly spaced cells of a field, as an array of at most two axes.

    Further axes are cut in the middle, and a vector or matrix stands as its norm.
    """
    shape, components = values.shape[:-1], values.shape[-1]
    shown = shown_axes(shape)
    most = _THUMBNAIL_SIDE if len(shown) == 2 else 4 * _THUMBNAIL_SIDE
    along = [range(0, n, -(-n // most)) if axis in shown else [n // 2] for axis, n in enumerate(shape)]
    positions = np.stack(np.meshgrid(*along, range(components), indexing="ij"), axis=-1)
    small = take(values, positions.reshape(-1, len(values.shape))).astype(np.float64)
    small = small.reshape(*(len(along[axis]) for axis in shown), components)
    with np.errstate(all="ignore"):
        return np.asarray(np.linalg.norm(small, axis=-1) if components > 1 else small[..., 0], np.float32)
