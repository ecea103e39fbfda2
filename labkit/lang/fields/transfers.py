"""Chooses how values get from Python into a field and back. The callers have checked and converted them.

NumPy reaches a dense field directly. A sparse or quantized one takes a kernel, and as compiling that is
most of the cost, scalar fields that lie together share one. `parts` has an entry for each of `scalars`.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labkit.base.scalars import Number
from labkit.lang.core import differentiation
from labkit.lang.fields.component import Component
from labkit.lang.fields.reordering import ReorderedTransfer
from labkit.lang.values import batched_writes
from labkit.runtime.cuda import copies
from labkit.runtime.cuda.arrays import DeviceArray
from labkit.runtime.transfers import dense, field_kernels, sparse

Scalars = Sequence[Component]
Members = list[tuple[Component, Any]]

_MOST_IN_A_KERNEL = 16  # Each brings an array and its strides, and a GPU takes few parameters.


def read_cell(scalar: Component, index: tuple[int, ...]) -> Any:
    return _through_host(scalar).read_cell(scalar.storage, scalar.placement, index)


def to_numpy(scalars: Scalars, parts: Sequence[NDArray[Any]]) -> None:
    groups: dict[Hashable, Members] = {}
    for scalar, part in zip(scalars, parts, strict=True):
        if not scalar.numbering and (group := _group(scalar)):
            groups.setdefault(group, []).append((scalar, part))
        else:
            _through_host(scalar).read_field(scalar.storage, scalar.placement, part)
    for members in groups.values():
        for fields, arrays in _batches(members):
            field_kernels.to_numpy(fields, arrays)


def to_device(scalars: Scalars, parts: Sequence[DeviceArray]) -> None:
    for scalar, part in zip(scalars, parts, strict=True):
        _through_device(scalar).to_array(scalar.storage, scalar.placement, part)


def announce(field: Any, index: tuple[int, ...] | None, values: Any) -> None:
    """Tell a tape of a write, before any of its batch is made, and only once all of those are certain."""
    if (listener := differentiation.listener()) is not None:
        with batched_writes.together():
            batched_writes.add(listener, _call_all, partial(listener.writing, field, index, values))


def _call_all(functions: list[Callable[[], None]]) -> None:
    for function in functions:
        function()


def write_cell(scalars: Scalars, parts: Sequence[Number], index: tuple[int, ...]) -> None:
    if not scalars[0].slot:
        for scalar, part in zip(scalars, parts, strict=True):
            _write_alone(_through_host(scalar).write_cell, scalar, part, index)
        return
    with batched_writes.together():
        for scalar, part in zip(scalars, parts, strict=True):
            stored = (int(scalar.numbering.order.slots[index]),) if scalar.numbering else index
            _write_with(_group(scalar), field_kernels.write_cell, scalar, part, stored)


@batched_writes.together()
def fill(scalars: Scalars, parts: Sequence[Number]) -> None:
    for scalar, part in zip(scalars, parts, strict=True):
        if group := _group(scalar):
            _write_with(group, field_kernels.fill, scalar, part)
        else:
            _write_alone(_through_host(scalar).write_field, scalar, np.array(part, scalar.dtype.numpy))


@batched_writes.together()
def from_numpy(scalars: Scalars, parts: Sequence[NDArray[Any]]) -> None:
    for scalar, part in zip(scalars, parts, strict=True):
        if group := _group(scalar):
            stored = part[scalar.numbering.order.ids] if scalar.numbering else part
            _write_with(group, field_kernels.from_arrays, scalar, stored)
        else:
            _write_alone(_through_host(scalar).write_field, scalar, part)


@batched_writes.together()
def from_device(scalars: Scalars, parts: Sequence[DeviceArray]) -> None:
    """Not for a quantized attribute that is stored in patch order."""
    for scalar, part in zip(scalars, parts, strict=True):
        if not scalar.numbering and (group := _group(scalar)):
            _write_with(group, field_kernels.from_arrays, scalar, part)
        else:
            _write_alone(_through_device(scalar).from_array, scalar, part)


@batched_writes.together()
def copy_sparse(scalars: Scalars, sources: Scalars) -> None:
    for scalar, source in zip(scalars, sources, strict=True):
        group = _group(scalar) if scalar.slot else scalar
        _write_with(group, field_kernels.copy, scalar, (source.storage, source.placement))


def _group(scalar: Component) -> Hashable:
    """Equal for the members of a word, and for sparse fields that have the same cells. None if dense."""
    leaf = scalar.leaf
    if leaf.slot:
        return scalar.node, leaf.slot.pack, scalar.dtype
    return (scalar.node, leaf.shape, leaf.origin, leaf.unbounded) if scalar.placement.is_sparse else None


def _batches(members: Members) -> Iterator[tuple[field_kernels.Fields, list[Any]]]:
    """The fields and the parts for each launch. A word is never divided."""
    size = len(members) if members[0][0].slot else _MOST_IN_A_KERNEL
    for start in range(0, len(members), size):
        batch = members[start : start + size]
        yield [(scalar.storage, scalar.placement) for scalar, _ in batch], [part for _, part in batch]


def _write_alone(write: Callable[..., None], scalar: Component, part: Any, *index: tuple[int, ...]) -> None:
    """Write a part, at an index or everywhere."""
    storage, placement = scalar.storage, scalar.placement  # These may raise, so they do not wait.
    batched_writes.when_checked(partial(write, storage, placement, *index, part))


def _write_with(
    group: Hashable, write: Callable[..., None], scalar: Component, part: Any, *index: tuple[int, ...]
) -> None:
    """Write a part, at an index or everywhere, together with the others of its group."""

    def write_all(members: Members) -> None:
        for fields, parts in _batches(members):
            write(fields, parts, *index)

    batched_writes.add((group, write, index), write_all, (scalar, part))


def _through_host(scalar: Component) -> Any:
    stored = sparse if scalar.slot or scalar.placement.is_sparse else dense
    return ReorderedTransfer(stored, scalar.numbering.order, scalar.dtype) if scalar.numbering else stored


def _through_device(scalar: Component) -> Any:
    return _through_host(scalar) if scalar.slot or scalar.placement.is_sparse or scalar.numbering else copies
