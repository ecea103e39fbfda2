"""Names for memory that hold across kernels."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from labkit.lang.fields import companions
from labkit.lang.fields.field import ScalarField
from labkit.lang.fields.ndarray import Ndarray
from labkit.layouts.tree import Leaf
from labkit.types.span import Span

Key = Hashable
"""The `Leaf` of a scalar field, or the position of an array argument, or what `keys_of` makes of that."""


class Touch(NamedTuple):
    """One access, and whether its place has a derivative."""

    key: Key
    name: str
    span: Span | None
    is_paired: bool = False

    @property
    def where(self) -> str:
        return self.span.where if self.span else "a kernel"


def keys_of(key: Key, given: Sequence[Any]) -> list[Key]:
    """What a key stands for in one call."""
    return keys_of_array(given[key]) if type(key) is int else [key]


def keys_of_array(array: Any) -> list[Key]:
    if isinstance(array, Ndarray):
        return [scalar.leaf for scalar in array.cells.scalar_fields()]
    while getattr(array, "base", None) is not None:
        array = array.base
    return [("array", id(array))]


def field_of(key: Key) -> ScalarField | None:
    return companions.placed.get(key) if isinstance(key, Leaf) else None


def has_companion(field: ScalarField | None, kind: companions.Kind) -> bool:
    return field is not None and kind in field.companions and field.companions[kind].is_placed


def quoted(field: ScalarField | None) -> str:
    return f"`{field.name}`" if field is not None and field.name else "a field"
