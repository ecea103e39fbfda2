"""Copies between arrays, which go by id, and a field that is stored in patch order."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labkit.base.scalars import DataType, Number
from labkit.layouts.meshes.patches import Order
from labkit.layouts.placement import Placement
from labkit.runtime.cuda import copies
from labkit.runtime.cuda.arrays import DeviceArray
from labkit.runtime.storage.memory import Storage
from labkit.runtime.transfers import dense


@dataclass(frozen=True)
class ReorderedTransfer:
    """Has the functions of `stored`, the module that copies the field's cells as they lie."""

    stored: Any
    order: Order
    dtype: DataType

    def read_field(self, storage: Storage, layout: Placement, out: NDArray[Any]) -> None:
        by_slot = np.empty(out.shape, out.dtype)
        self.stored.read_field(storage, layout, by_slot)
        out[...] = by_slot[self.order.slots]

    def write_field(self, storage: Storage, layout: Placement, values: NDArray[Any]) -> None:
        self.stored.write_field(storage, layout, values[self.order.ids] if values.ndim else values)

    def read_cell(self, storage: Storage, layout: Placement, index: tuple[int]) -> Any:
        return self.stored.read_cell(storage, layout, (int(self.order.slots[index]),))

    def write_cell(self, storage: Storage, layout: Placement, index: tuple[int], value: Number) -> None:
        self.stored.write_cell(storage, layout, (int(self.order.slots[index]),), value)

    def to_array(self, storage: Storage, layout: Placement, array: DeviceArray) -> None:
        by_id, values = self._staging()
        self.read_field(storage, layout, values)
        dense.write_field(*by_id, values)
        copies.to_array(*by_id, array)

    def from_array(self, storage: Storage, layout: Placement, array: DeviceArray) -> None:
        by_id, values = self._staging()
        copies.from_array(*by_id, array)
        dense.read_field(*by_id, values)
        self.write_field(storage, layout, values)

    def _staging(self) -> tuple[tuple[Storage, Placement], NDArray[Any]]:
        """A plain field and an array, through which values pass between the GPU and the host."""
        values = np.empty(len(self.order.ids), self.dtype.numpy)
        return (Storage(values.nbytes), Placement.plain(self.dtype, values.shape)), values
