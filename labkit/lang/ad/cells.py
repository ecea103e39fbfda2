"""Reads, writes and copies cells on behalf of autodiff, without notifying the open tape or forward mode."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from labkit.lang.core import differentiation
from labkit.lang.fields.component import DerivativeKind
from labkit.lang.fields.field import ScalarField
from labkit.lang.frontend.intrinsics import grouped, ndrange, static
from labkit.lang.kernels.annotations import Array, Template
from labkit.lang.kernels.kernel import Kernel
from labkit.runtime.storage.resident import ResidentArray

Index = tuple[int, ...] | None
"""One cell, or with None all."""


class Cells(NamedTuple):
    """Some cells of a scalar field, whose values are read and written as a flat array of f64.

    `where` is an `Index`, an array with a row for each cell, or a list with a range for each axis.
    """

    field: ScalarField
    where: Index | NDArray[np.int64] | list[range]

    def of(self, kind: DerivativeKind) -> "Cells":
        return Cells(self.field.derivative_fields[kind], self.where)

    @classmethod
    def numbered(cls, field: ScalarField, numbers: NDArray[np.int64]) -> "Cells":
        """The cells with these distinct `numbers`."""
        if len(numbers) == math.prod(field.shape):
            return cls(field, None)
        indices = np.stack(np.unravel_index(numbers, field.shape), axis=1) + field.placement.origin
        return cls(field, tuple(indices[0].tolist()) if len(indices) == 1 else indices)

    def numbers(self) -> NDArray[np.int64]:
        """The position of each cell in row-major order."""
        shape, where = self.field.shape, self.where
        if where is None:
            return np.arange(math.prod(shape))
        rows = np.array([where], np.int64) if isinstance(where, tuple) else _rows(where)
        steps = np.array([math.prod(shape[axis + 1 :]) for axis in range(len(shape))], np.int64)
        return (rows - np.array(self.field.placement.origin, np.int64)) @ steps

    def get(self) -> NDArray[np.float64]:
        with differentiation.under(None):
            if self.where is None:
                return np.ravel(self.field.to_numpy(np.float64))
            if isinstance(self.where, tuple):
                return np.array([self.field.read(self.where)], np.float64)
            values = np.empty(len(rows := _rows(self.where)))
            _gather(self.field, rows, values)
            return values

    def set(self, values: ArrayLike) -> None:
        """Write the values. As in `from_numpy`, a zero activates no cell."""
        values = np.ravel(values)
        with differentiation.under(None):
            if self.where is None and len(values) == 1 and not values.any():
                self.field.fill(0)
            elif self.where is None:
                shape = self.field.shape
                self.field.from_numpy(np.broadcast_to(values, math.prod(shape)).reshape(shape))
            elif isinstance(self.where, list) and not values.any():
                _clear(self.field, np.array([(axis.start, axis.stop) for axis in self.where], np.int32))
            elif not isinstance(self.where, tuple):
                _scatter(self.field, rows := _rows(self.where), np.full(len(rows), values, np.float64))
            elif values.any() or self.field.read(self.where):
                self.field[self.where] = values.item()


def _rows(where: NDArray[np.int64] | list[range]) -> NDArray[np.int64]:
    if isinstance(where, np.ndarray):
        return where
    return np.stack(np.meshgrid(*where, indexing="ij"), axis=-1).reshape(-1, len(where))


@Kernel
def _clear(field: Template, box: Array) -> None:
    for index in grouped(
        ndrange(*[(box[axis, 0], box[axis, 1]) for axis in static(range(len(field.shape)))])
    ):
        if field[index] != 0:
            field[index] = 0


@Kernel
def _gather(field: Template, cells: Array, values: Array) -> None:
    for k in values:
        values[k] = field[[cells[k, axis] for axis in static(range(len(field.shape)))]]


@Kernel
def _scatter(field: Template, cells: Array, values: Array) -> None:
    for k in values:
        index = [cells[k, axis] for axis in static(range(len(field.shape)))]
        if values[k] != 0 or field[index] != 0:
            field[index] = values[k]


def copy_in_kernel(target: ScalarField, source: ScalarField) -> None:
    origins = zip(target.placement.origin, source.placement.origin, strict=True)
    _copy(target, source, tuple(to - start for to, start in origins))


@Kernel
def _copy(target: Template, source: Template, shift: Template) -> None:
    for index in grouped(source):
        target[[index[axis] + shift[axis] for axis in static(range(len(shift)))]] = source[index]


def scratch(*shape: int, dtype: Any = np.float64) -> ResidentArray:
    """A zeroed array for a kernel's results, which stays on the kernel's device."""
    return ResidentArray.zeros(shape, dtype)


def fetch(array: ResidentArray, stop: int = 1, start: int = 0) -> NDArray[Any]:
    """Copy a range of a `scratch` array to the host."""
    return array.read(start, stop)
