"""Reads and writes single cells from Python, each with all its components.

Set-up code does so millions of times. So whatever follows from the layout is worked out once, in a `Cells`.
"""

import functools
import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from labkit.base.scalars import Number
from labkit.layouts.placement import Placement
from labkit.runtime.storage.memory import Storage
from labkit.runtime.transfers import dense, field_kernels
from labkit.runtime.transfers.field_kernels import Fields, run

Index = tuple[int, ...]


class Cells:
    """The cells of some scalar fields of one shape. `read` and `write` take an index that is in range.

    `plain_index(key)` gives such an index if a subscript has only Python's integers, and otherwise None.
    """

    def __init__(self, layout: Placement) -> None:
        self.layout, self.plain_index = layout, _plain_index_for(len(layout.shape))(*layout.limits)

    def read(self, index: Index) -> Sequence[Any]:
        raise NotImplementedError

    def write(self, index: Index, values: Sequence[Number]) -> None:
        raise NotImplementedError


def cells_of(fields: Fields) -> Cells:
    """It holds on to the fields' memory, so keep it only for as long as they stay there."""
    storage, layout = fields[0]
    if all(_is_component(at, fields[0], each) for at, each in enumerate(fields)):
        return _Adjacent(storage, layout, len(fields))
    return _Apart(fields) if fields[1:] else _ByKernel(storage, layout)


def _is_component(position: int, first: tuple[Storage, Placement], field: tuple[Storage, Placement]) -> bool:
    """Whether a field is plain, and each of its cells lies `position` numbers after the first field's."""
    (storage, start), layout = first, field[1]
    if field[0] is not storage or layout.packing or layout.is_sparse:
        return False
    is_next = layout.first_byte == start.first_byte + position * start.dtype.nbytes
    return is_next and (layout.digits, layout.limits) == (start.digits, start.limits)


class _Adjacent(Cells):
    """Plain fields whose components lie side by side."""

    def __init__(self, storage: Storage, layout: Placement, count: int) -> None:
        super().__init__(layout)
        self._storage, self._form = storage, struct.Struct(f"{count}{layout.dtype.numpy.char}")
        self._offset = _offset_function(layout)

    def read(self, index: Index) -> Sequence[Any]:
        copies, at = self._storage.copies, self._offset(index)
        if copies.host_is_current:
            return self._form.unpack_from(copies.host_view, at)
        return self._form.unpack(copies.read(slice(at, at + self._form.size)).data)

    def write(self, index: Index, values: Sequence[Number]) -> None:
        copies, at = self._storage.announce_write(), self._offset(index)
        if copies.device_is_current:
            copies.write(slice(at, at + self._form.size), np.frombuffer(self._form.pack(*values), np.uint8))
        else:
            self._form.pack_into(copies.host_view, at, *values)


class _ByKernel(Cells):
    """One field that is sparse or quantized."""

    def __init__(self, storage: Storage, layout: Placement) -> None:
        super().__init__(layout)
        self._fields = [(storage, layout)]
        self._kind = float if layout.dtype.is_float else bool if layout.dtype.bits == 1 else int

    def read(self, index: Index) -> Sequence[Any]:
        return (self._kind(run(field_kernels.read_cell, self._fields, index, writes=False)[0]),)

    def write(self, index: Index, values: Sequence[Number]) -> None:
        write_word(self._fields, values, index)


class _Apart(Cells):
    """Components that are reached one by one."""

    def __init__(self, fields: Fields) -> None:
        super().__init__(fields[0][1])
        self._parts = [cells_of([field]) for field in fields]

    def read(self, index: Index) -> Sequence[Any]:
        return [part.read(index)[0] for part in self._parts]

    def write(self, index: Index, values: Sequence[Number]) -> None:
        for part, value in zip(self._parts, values, strict=True):
            part.write(index, (value,))


def write_word(fields: Fields, values: Sequence[Number], index: Index) -> None:
    """Write one cell of each field by one kernel, as the members of a quantized word need."""
    run(field_kernels.write_cell, fields, (*index, *values))


def _offset_function(layout: Placement) -> Callable[[Index], int]:
    """From an index to bytes from the start of the tree."""
    if (strides := dense.strides_of(layout)) is None:
        size = layout.dtype.nbytes
        return lambda index: layout.element_offset(index) * size
    start = layout.first_byte - sum(low * stride for low, stride in zip(layout.origin, strides, strict=True))
    return _offset_for(len(strides))(start, *strides)  # type: ignore[no-any-return]


# A loop over the axes would cost more than all the rest of an access, so these two are written out for each
# number of axes. Each gives a function of a layout's numbers, which gives the function for that layout.


@functools.cache
def _offset_for(ndim: int) -> Any:
    strides = "".join(f", stride{axis}" for axis in range(ndim))
    terms = "".join(f" + index[{axis}] * stride{axis}" for axis in range(ndim))
    return eval(f"lambda start{strides}: lambda index: start{terms}")


@functools.cache
def _plain_index_for(ndim: int) -> Any:
    def inside(at: str, axis: int) -> str:
        return f"type({at}) is int and limits{axis}[0] <= {at} <= limits{axis}[1]"

    tests = [f"type(key) is tuple and len(key) == {ndim}", *(inside(f"key[{a}]", a) for a in range(ndim))]
    alone = {0: "() if key is None else ", 1: f"(key,) if {inside('key', 0)} else "}.get(ndim, "")
    limits = ", ".join(f"limits{axis}" for axis in range(ndim))
    return eval(f"lambda {limits}: lambda key: {alone}key if {' and '.join(tests)} else None")
