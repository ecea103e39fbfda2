"""Checks the fields that the user names, and finds which of their cells hold particles."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from labkit.base.scalars import i32, u32
from labkit.lang.core.diagnostics import hinted
from labkit.lang.fields.field import Field, ScalarField
from labkit.lang.fields.ndarray import Ndarray, ndarray
from labkit.lang.frontend.intrinsics import atomic_add
from labkit.lang.kernels.annotations import Array, Index, Template
from labkit.lang.kernels.kernel import Kernel
from labkit.lang.particles.radix import sort_by_key
from labkit.lang.values.functions import cast

MOST_CELLS = 1 << 30


def as_field(given: Any) -> Field:
    if not isinstance(given, Field | Ndarray):
        problem = f"particles are held in fields or in `ti.ndarray`s, not in `{type(given).__name__}`"
        raise TypeError(hinted(problem, "pass each field by itself, as in `x, *others`"))
    return given.cells if isinstance(given, Ndarray) else given


def scalars_of(given: Sequence[Any]) -> list[ScalarField]:
    """Each component once, with its gradient and its dual if they have been placed."""
    fields = [as_field(each) for each in given]
    if not fields:
        raise TypeError("there are no fields to reorder")
    named = [scalar for field in fields for scalar in field.scalar_fields()]
    derivatives = [each for own in named for each in own.derivative_fields.values() if each.is_placed]
    scalars = list(dict.fromkeys(named + derivatives))
    extents = dict.fromkeys((each.placement.shape, each.placement.origin) for each in scalars)
    (shape, origin), *others = extents
    if others or len(shape) != 1:
        found = " and ".join(f"{shape}" + (f" from {low}" if any(low) else "") for shape, low in extents)
        raise ValueError(f"particle fields must have one axis, one length and one offset, not {found}")
    if abs(origin[0]) + shape[0] > MOST_CELLS:
        raise ValueError(f"particle fields may have indices up to {MOST_CELLS:,}, which these exceed")
    if any(each.numbering for each in scalars):
        raise ValueError("an attribute of a mesh that is stored in patch order cannot be reordered")
    return scalars


@dataclass(frozen=True)
class ParticleSet:
    """`count` particles in the cells from `first` on. If a field is sparse, `active` lists their cells."""

    scalars: Sequence[ScalarField]
    first: int
    count: int
    active: Ndarray | None = None

    @classmethod
    def of(cls, scalars: Sequence[ScalarField], count: int | None) -> "ParticleSet":
        (length,), (first,) = scalars[0].placement.shape, scalars[0].placement.origin
        count = length if count is None else operator.index(count)
        if not 0 <= count <= length:
            raise ValueError(f"`count` must be from 0 to the fields' length of {length:,}, not {count:,}")
        sparse = list({each.node: each for each in scalars if each.placement.is_sparse}.values())
        if not sparse:
            return cls(scalars, first, count)
        active, *others = (_active_cells(each, first, count) for each in sparse)
        found = active.shape[0] if active else 0
        for other in others:
            if (other.shape[0] if other else 0) != found or (found and _differences(active, other)):
                problem = "sparse particle fields must have the same active cells, and these do not"
                raise ValueError(hinted(problem, "place them under one sparse node"))
        return cls(scalars, first, found, active)


def _active_cells(scalar: ScalarField, first: int, length: int) -> Ndarray | None:
    found = _count_active(scalar, first, length)
    if not found:
        return None
    offsets, indices = ndarray(u32, found), ndarray(i32, found)
    _list_active(scalar, first, length, offsets, indices)
    return sort_by_key(offsets, indices, length - 1)[1]


@Kernel
def _count_active(scalar: Template, first: Index, length: Index) -> Index:
    found = 0
    for i in scalar:
        if first <= i < first + length:
            found += 1
    return found


@Kernel
def _list_active(scalar: Template, first: Index, length: Index, offsets: Array, indices: Array) -> None:
    found = 0
    for i in scalar:
        if first <= i < first + length:
            k = atomic_add(found, 1)
            offsets[k], indices[k] = cast(i - first, u32), cast(i, i32)


@Kernel
def _differences(these: Array, those: Array) -> Index:
    found = 0
    for k in these:
        if these[k] != those[k]:
            found += 1
    return found
