"""Keys that identify a field or an array across kernels."""

from collections.abc import Hashable, Sequence
from typing import Any

from labkit.lang.fields.arrays import as_launch_array
from labkit.lang.fields.component import DerivativeKind, placed_fields
from labkit.lang.fields.field import ScalarField
from labkit.lang.fields.ndarray import Ndarray
from labkit.layouts.tree import Leaf
from labkit.runtime import tensors

Key = Hashable
"""The `Leaf` of a scalar field, or the position of an array argument, or what `keys_of` makes of that."""


def keys_of(key: Key, given: Sequence[Any]) -> list[Key]:
    """The keys of the memory that a kernel's key names in one call, whose arrays are `given`."""
    return keys_of_array(given[key]) if type(key) is int else [key]


def keys_of_array(array: Any) -> list[Key]:
    if isinstance(array, Ndarray):
        return [scalar.leaf for scalar in array.cells.scalar_fields()]
    while getattr(array, "base", None) is not None:
        array = array.base
    return [("tensor", tensors.storage_address(array)) if tensors.is_tensor(array) else ("array", id(array))]


def is_foreign_floats(array: Any) -> bool:
    """Whether this is an array of floats other than an ndarray, which Python can change without notice."""
    if isinstance(array, Ndarray):
        return False
    return as_launch_array("array", array, on_gpu=True).dtype.kind == "f"


def is_watched(key: Key) -> bool:
    """Whether a mode is notified of every change to this memory: only dense, plain primal fields."""
    field = field_of(key)
    return field is not None and not (field.role or field.slot or field.placement.is_sparse)


def field_of(key: Key) -> ScalarField | None:
    return placed_fields.get(key) if isinstance(key, Leaf) else None


def has_derivative(field: ScalarField | None, kind: DerivativeKind) -> bool:
    return field is not None and kind in field.derivative_fields and field.derivative_fields[kind].is_placed


def quoted(field: ScalarField | None) -> str:
    return f"`{field.name}`" if field is not None and field.name else "a field"
