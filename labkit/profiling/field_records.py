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
from labkit.profiling.activity import Activity, Window, describe_activity, project, shown_axes
from labkit.profiling.scattered import Scattered, Values, numbered

_THUMBNAIL_SIDE = 128
_CELLS_DRAWN = 128
_MOST_CELLS_PER_VALUE = 64
_SMALL_CELLS, _LARGE_CELLS = 1 << 16, 1 << 26

# Configurations with the same result share their pictures.
_pictures: "weakref.WeakValueDictionary[object, NDArray[np.float32]]" = weakref.WeakValueDictionary()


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
    values: Values | None = None,
    activity: Mapping[Node, Activity] | None = None,
    cells: int = _CELLS_DRAWN,
) -> FieldRecord:
    """It gets a picture if its `values` are given. Of a reordered attribute, it knows so many `cells`."""
    shape, picture, window = tuple(field.shape), None, None
    if values is not None:
        small, window = _sample(values)
        picture = _pictures.setdefault((small.shape, hashlib.sha256(small.tobytes()).digest()), small)
    components = tuple((scalar.tree_layout, scalar.leaf) for scalar in field.scalar_fields())
    numbering = field.scalar_fields()[0].numbering
    tables = (numbering.order.slots, numbering.order.ids) if numbering else ()
    firsts = (tuple(table[:cells].tolist()) for table in tables)
    return FieldRecord(name, shape, components, picture, window, activity or {}, *firsts)


def describe_now(fields: Mapping[str, Field]) -> list[FieldRecord]:
    """Without pictures, and with the present activity of their trees."""
    trees = {each.storage: each.tree_layout for field in fields.values() for each in field.scalar_fields()}
    activity = {node: each for tree in trees.items() for node, each in describe_activity(*tree).items()}
    return [describe_field(name, field, activity=activity) for name, field in fields.items()]


def _sample(values: Values) -> tuple[NDArray[np.float32], Window | None]:
    *shape, components = values.shape
    if isinstance(values, Scattered):
        most = np.clip(_MOST_CELLS_PER_VALUE * len(values.values), _SMALL_CELLS, _LARGE_CELLS).item()
        if math.prod(values.shape) > most or not inside(values.positions, values.shape).all():
            return _largest(values)
        values, _ = values.split()
    return _thumbnail(values if components > 1 else values[..., 0], len(shape)), None


def _largest(field: Scattered) -> tuple[NDArray[np.float32], Window]:
    """Evenly spaced cells would miss most of what there is. The window counts from the field's origin."""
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


def _thumbnail(values: NDArray[Any], ndim: int) -> NDArray[np.float32]:
    """Evenly spaced cells of a field of `ndim` axes, as an array of at most two.

    Further axes are cut in the middle, and a vector or matrix stands as its norm.
    """
    shape = values.shape[:ndim]
    shown = shown_axes(shape)
    most = _THUMBNAIL_SIDE if len(shown) == 2 else 4 * _THUMBNAIL_SIDE
    cut = [slice(None, None, -(-n // most)) if axis in shown else n // 2 for axis, n in enumerate(shape)]
    with np.errstate(all="ignore"):
        small = np.array(values[tuple(cut)], np.float64)
        if components := tuple(range(len(shown), small.ndim)):
            small = np.sqrt(np.square(small).sum(axis=components))
        return np.asarray(small, np.float32)
