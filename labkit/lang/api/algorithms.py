"""`ti.algorithms`."""

from typing import Any

import numpy as np

from labkit.base.errors import TaichiIndexError, TaichiRuntimeTypeError
from labkit.base.scalars import i32
from labkit.lang.core.unavailable import missing_attribute
from labkit.lang.fields.field import Field, ScalarField
from labkit.lang.fields.ndarray import ndarray
from labkit.lang.kernels.annotations import Array, Index, Template
from labkit.lang.kernels.kernel import Kernel
from labkit.lang.values import batched_writes
from labkit.runtime import config


def parallel_sort(keys: Field, values: Field | None = None) -> None:
    """Sort a field in place, and move `values` alike. Equal keys keep their order, and NaN comes last."""
    fields = [keys] if values is None or values is keys else [keys, values]
    if not isinstance(keys, ScalarField) or not isinstance(fields[-1], Field):
        raise TaichiRuntimeTypeError("`parallel_sort` takes a scalar field of keys, and a field of values")
    if len(keys.shape) != 1 or fields[-1].shape != keys.shape:
        shapes = " and ".join(str(field.shape) for field in fields)
        raise TaichiIndexError(f"`parallel_sort` takes fields of one axis and one length, not of {shapes}")
    parts = dict.fromkeys(scalar for field in fields for scalar in field.scalar_fields())
    # The device moves one part at a time, but floats that share an exponent must move together.
    if config.current().backend == "cuda" and not any(part.quant for part in parts):
        _sort_on_device(keys, list(parts))
        return
    order = np.argsort(keys.to_numpy(), kind="stable")
    with batched_writes.together():
        for part in parts:
            part.from_numpy(part.to_numpy()[order])


def _sort_on_device(keys: ScalarField, parts: list[ScalarField]) -> None:
    """A bitonic network in which every comparison points the same way, so it works for any length."""
    (count,) = keys.shape
    order, sorted_keys = ndarray(i32, count), ndarray(keys.dtype, count)
    _number(order)
    _gather(keys, keys.placement.origin[0], order, sorted_keys)
    for level in range((count - 1).bit_length()):
        for mask in ((2 << level) - 1, *(1 << bit for bit in reversed(range(level)))):
            _exchange(sorted_keys, order, mask)
    for part in parts:
        moved, (first,) = ndarray(part.dtype, count), part.placement.origin
        _gather(part, first, order, moved)
        _copy_back(moved, part, first)


@Kernel
def _number(order: Array) -> None:
    for i in order:
        order[i] = i


@Kernel
def _exchange(keys: Array, order: Array, mask: Index) -> None:
    for i in keys:
        j = i ^ mask
        if i < j < keys.shape[0]:
            a, b = keys[i], keys[j]
            is_tie = a == b or (a != a and b != b)
            if order[i] > order[j] if is_tie else a > b or a != a:
                keys[i], keys[j] = b, a
                order[i], order[j] = order[j], order[i]


@Kernel
def _gather(source: Template, first: Index, order: Array, target: Array) -> None:
    for i in order:
        target[i] = source[first + order[i]]


@Kernel
def _copy_back(source: Array, target: Template, first: Index) -> None:
    for i in source:
        if source[i] != 0 or target[first + i] != 0:  # As with `from_numpy`, a zero activates no cell.
            target[first + i] = source[i]


def __getattr__(name: str) -> Any:
    raise missing_attribute("ti.algorithms", name)
