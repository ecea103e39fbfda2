"""What the lab needs to know about fields."""

import hashlib
import weakref
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labkit.lang.field import Field
from labkit.layouts.tree import Leaf, TreeLayout
from labkit.runtime.memory import Storage
from labkit.types.errors import TaichiRuntimeError

_THUMBNAIL_SIDE = 128

# Configurations with the same result share their pictures.
_pictures: "weakref.WeakValueDictionary[object, NDArray[np.float32]]" = weakref.WeakValueDictionary()


@dataclass(frozen=True, slots=True)
class FieldRecord:
    """`components` has the tree and the leaf of each scalar component. `picture` is from after one step."""

    name: str
    shape: tuple[int, ...]
    components: tuple[tuple[TreeLayout, Leaf], ...]
    picture: NDArray[np.float32] | None


def describe_field(name: str, field: Field, values: NDArray[Any] | None = None) -> FieldRecord:
    """It gets a picture if its `values` are given."""
    shape, picture = tuple(field.shape), None
    if values is not None:
        small = thumbnail(values, len(shape))
        picture = _pictures.setdefault((small.shape, hashlib.sha256(small.tobytes()).digest()), small)
    components = tuple((scalar.tree_layout, scalar.leaf) for scalar in field.scalar_fields())
    return FieldRecord(name, shape, components, picture)


def storages_of(field: Field) -> set[Storage]:
    """The trees that hold the field. Empty if it was never placed, or is destroyed."""
    try:
        storages = {scalar.storage for scalar in field.scalar_fields()}
    except TaichiRuntimeError:
        return set()
    return storages if all(storage.alive for storage in storages) else set()


def name_fields(named: Mapping[str, Field], created: Iterable[Field]) -> dict[str, Field]:
    """All the usable fields. One that no name leads to is numbered."""
    known = {id(scalar) for field in named.values() for scalar in field.scalar_fields()}
    nameless = [field for field in created if not known.issuperset(map(id, field.scalar_fields()))]
    every = {**named, **{f"field {number}": field for number, field in enumerate(nameless, 1)}}
    return {name: field for name, field in every.items() if storages_of(field)}


def thumbnail(values: NDArray[Any], ndim: int) -> NDArray[np.float32]:
    """Evenly spaced cells of a field of `ndim` axes, as an array of at most two.

    Further axes are cut in the middle, and a vector or matrix stands as its norm.
    """
    shape = values.shape[:ndim]
    shown = sorted(sorted(range(ndim), key=lambda axis: shape[axis] == 1)[:2])
    most = _THUMBNAIL_SIDE if len(shown) == 2 else 4 * _THUMBNAIL_SIDE
    cut = [slice(None, None, -(-n // most)) if axis in shown else n // 2 for axis, n in enumerate(shape)]
    with np.errstate(all="ignore"):
        small = np.array(values[tuple(cut)], np.float64)
        if components := tuple(range(len(shown), small.ndim)):
            small = np.sqrt(np.square(small).sum(axis=components))
        return np.asarray(small, np.float32)
