"""As `transfer` and `cuda/copies`, for a sparse or quantized scalar field, which only kernels reach."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from labkit.base.scalars import Number
from labkit.layouts.placement import Placement
from labkit.runtime.cuda.arrays import DeviceArray
from labkit.runtime.storage.memory import Storage
from labkit.runtime.transfers import field_kernels


def read_cell(storage: Storage, layout: Placement, index: tuple[int, ...]) -> Any:
    (value,) = field_kernels.read_cell([(storage, layout)], index)
    return np.array(value, layout.dtype.numpy).item()


def write_cell(storage: Storage, layout: Placement, index: tuple[int, ...], value: Number) -> None:
    field_kernels.write_cell([(storage, layout)], [value], index)


def read_field(storage: Storage, layout: Placement, out: NDArray[Any]) -> None:
    """Fill `out`, which has the field's shape and type."""
    field_kernels.to_numpy([(storage, layout)], [out])


def write_field(storage: Storage, layout: Placement, values: NDArray[Any]) -> None:
    """A single value fills the active cells. An array activates the cells whose value is not zero."""
    if values.ndim == 0:
        field_kernels.fill([(storage, layout)], [values.item()])
    else:
        from_array(storage, layout, np.require(values, layout.dtype.numpy))


def to_array(storage: Storage, layout: Placement, array: DeviceArray) -> None:
    field_kernels.to_device([(storage, layout)], [array])


def from_array(storage: Storage, layout: Placement, array: DeviceArray | NDArray[Any]) -> None:
    field_kernels.from_arrays([(storage, layout)], [array])
