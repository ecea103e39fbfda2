"""Moves values between Python and a field's components. The callers have checked and converted them.

This is the language's side of `runtime.transfers`. It groups the components that can share a kernel, since
compiling is most of the cost, and it reorders mesh attributes, which Python sees by id and which may be
stored in patch order. `parts` has an entry for each of `scalars`.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from labkit.base.errors import TaichiRuntimeError
from labkit.base.scalars import Number
from labkit.lang.core import differentiation
from labkit.lang.fields.component import Component
from labkit.lang.values import batched_writes
from labkit.runtime.cuda import stream
from labkit.runtime.cuda.arrays import DeviceArray, download, view_like
from labkit.runtime.transfers import access, cells
from labkit.runtime.transfers.field_kernels import Fields

Scalars = Sequence[Component]
Members = list[tuple[Component, Any]]

_MOST_IN_A_KERNEL = 16  # Each brings an array and its strides, and a GPU takes few parameters.


def cells_of(scalars: Scalars) -> cells.Cells:
    """Single cells, by the indices that Python uses."""
    if len({scalar.placement.limits for scalar in scalars}) > 1:
        raise TaichiRuntimeError("the components of a field must have one shape and one offset")
    stored = cells.cells_of([(scalar.storage, scalar.placement) for scalar in scalars])
    return _ById(stored, scalars[0].numbering.order.slots) if scalars[0].numbering else stored


class _ById(cells.Cells):
    def __init__(self, stored: cells.Cells, slots: Any) -> None:
        super().__init__(stored.layout)
        self._stored, self._slots = stored, slots

    def read(self, index: cells.Index) -> Sequence[Any]:
        return self._stored.read((self._slots.item(index),))

    def write(self, index: cells.Index, values: Sequence[Number]) -> None:
        self._stored.write((self._slots.item(index),), values)


def to_arrays(scalars: Scalars, parts: Sequence[Any]) -> None:
    """Fill NumPy arrays, or `DeviceArray`s if no component is reordered."""
    groups: dict[Hashable, Members] = {}
    for scalar, part in zip(scalars, parts, strict=True):
        if scalar.numbering:
            access.to_arrays([(scalar.storage, scalar.placement)], [by_slot := np.empty_like(part)])
            part[...] = by_slot[scalar.numbering.order.slots]
        elif group := _group(scalar):
            groups.setdefault(group, []).append((scalar, part))
        else:
            access.to_arrays([(scalar.storage, scalar.placement)], [part])
    for members in groups.values():
        for fields, arrays in _batches(members):
            access.to_arrays(fields, arrays)


def to_device(scalars: Scalars, array: DeviceArray) -> None:
    """Fill a contiguous array, whose last axes are the components'."""
    if not scalars[0].numbering:
        return to_arrays(scalars, array.components(len(scalars[0].placement.shape)))
    on_host = np.empty((array.shape[0], len(scalars)), array.dtype)
    to_arrays(scalars, list(on_host.T))
    stream.current().device.wait_for_other_streams()
    stream.current().write(array.address, on_host)


def notify_write(field: Any, index: tuple[int, ...] | None, values: Any) -> None:
    """Notify a tape of a write, after its whole batch has been checked and before any of it is made."""
    if (listener := differentiation.listener()) is not None:
        with batched_writes.together():
            batched_writes.add(listener, _call_all, partial(listener.writing, field, index, values))


def _call_all(functions: list[Callable[[], None]]) -> None:
    for function in functions:
        function()


@batched_writes.together()
def write_words(scalars: Scalars, parts: Sequence[Number], index: tuple[int, ...]) -> None:
    """Write one cell of quantized components, with the others of their words that the batch has."""
    stored = (scalars[0].numbering.order.slots.item(index),) if scalars[0].numbering else index
    for scalar, part in zip(scalars, parts, strict=True):
        _write(_group(scalar), cells.write_word, scalar, part, stored)


@batched_writes.together()
def fill(scalars: Scalars, parts: Sequence[Number]) -> None:
    for scalar, part in zip(scalars, parts, strict=True):
        _write(_group(scalar), access.fill, scalar, part)


@batched_writes.together()
def from_arrays(scalars: Scalars, parts: Sequence[Any]) -> None:
    """Copy from NumPy arrays, or from `DeviceArray`s if no component is reordered."""
    for scalar, part in zip(scalars, parts, strict=True):
        stored = part[scalar.numbering.order.ids] if scalar.numbering else part
        _write(_group(scalar), access.from_arrays, scalar, stored)


def from_device(scalars: Scalars, array: DeviceArray) -> None:
    if not scalars[0].numbering:
        return from_arrays(scalars, array.components(len(scalars[0].placement.shape)))
    on_host = view_like(array, download(stream.current(), array))
    from_arrays(scalars, list(on_host.reshape(len(on_host), len(scalars)).T))


@batched_writes.together()
def copy_sparse(scalars: Scalars, sources: Scalars) -> None:
    for scalar, source in zip(scalars, sources, strict=True):
        group = _group(scalar) if scalar.slot else (scalar,)
        _write(group, access.copy_sparse, scalar, (source.storage, source.placement))


def copy_in_fused_block(scalars: Scalars, sources: Scalars) -> bool:
    """Copy by kernels that the block records. Returns False outside one, or if the fields differ."""
    if not access.is_recording():
        return False
    pairs = list(zip(scalars, sources, strict=True))
    are_alike = all((a.dtype, a.placement.limits) == (b.dtype, b.placement.limits) for a, b in pairs)
    are_plain = all(_group(each) is None and not each.numbering for each in (*scalars, *sources))
    if not (are_alike and are_plain and len({*scalars, *sources}) == 2 * len(pairs)):
        return False
    for scalar, source in pairs:
        access.copy_dense((scalar.storage, scalar.placement), (source.storage, source.placement))
    return True


def _group(scalar: Component) -> Hashable:
    """Equal for the members of a word, and for sparse fields that have the same cells. None if dense."""
    leaf = scalar.leaf
    if leaf.slot:
        return scalar.node, leaf.slot.pack, scalar.dtype
    return (scalar.node, leaf.shape, leaf.origin, leaf.unbounded) if scalar.placement.is_sparse else None


def _batches(members: Members) -> Iterator[tuple[Fields, list[Any]]]:
    """The fields and the parts for each launch. A word is never divided."""
    size = len(members) if members[0][0].slot else _MOST_IN_A_KERNEL
    for start in range(0, len(members), size):
        batch = members[start : start + size]
        yield [(scalar.storage, scalar.placement) for scalar, _ in batch], [part for _, part in batch]


def _write(
    group: Hashable, write: Callable[..., None], scalar: Component, part: Any, *index: tuple[int, ...]
) -> None:
    """Write a part, at an index or everywhere. Parts of the same `group` are written by one call."""
    if group is None:
        fields = [(scalar.storage, scalar.placement)]  # These may raise, so they do not wait.
        batched_writes.when_checked(write, fields, [part], *index)
    else:
        batched_writes.add((group, write, index), partial(_write_group, write, index), (scalar, part))


def _write_group(write: Callable[..., None], index: Sequence[object], members: Members) -> None:
    for fields, parts in _batches(members):
        write(fields, parts, *index)
