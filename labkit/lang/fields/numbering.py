"""Index tables that kernels read, and the numbering of fields that are stored in a mesh's patch order."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labkit.base.scalars import i32, u16, u32
from labkit.compiler.ir.ops import Load, Op
from labkit.compiler.ir.places import TablePlace
from labkit.lang.core import tracing
from labkit.layouts.meshes.patches import Order
from labkit.layouts.placement import Placement
from labkit.runtime.storage.memory import Storage

_TYPES = {np.dtype(dtype.numpy): dtype for dtype in (i32, u16, u32)}


class Table:
    """Integers below `limit` that never change. They are no field, so no layout preset moves them."""

    def __init__(self, name: str, values: NDArray[Any], limit: int) -> None:
        values = np.ascontiguousarray(values if values.size else np.zeros(1, values.dtype))
        self.name, self.limit = name, max(limit, 1)
        self.shape: tuple[int, ...] = values.shape
        self._layout = Placement.plain(_TYPES[values.dtype], values.shape)
        self._storage = Storage(values.nbytes)
        self._storage.copies.write(slice(0, values.nbytes), values.reshape(-1).view(np.uint8))

    def place(
        self, use: str = "", *, distinct: bool = False, inverse: TablePlace | None = None
    ) -> TablePlace:
        """In the kernel that is compiling. Each `use` has a place of its own."""
        trace = tracing.current()
        if (self, use) not in trace.tables:
            buffer = trace.buffer(self._storage, self.name)
            trace.tables[self, use] = TablePlace(
                self.name, buffer, self._layout, limit=self.limit, distinct=distinct, inverse=inverse
            )
        return trace.tables[self, use]

    def load(self, *indices: Op) -> Op:
        return tracing.current().b.load(self.place(), indices)


class Numbering:
    """Goes between the ids and the slots of one kind of element."""

    def __init__(self, name: str, order: Order) -> None:
        self.name, self.order, self.count = name, order, len(order.ids)
        self.largest_patch = int(np.diff(order.starts).max())

    @cached_property
    def _ids(self) -> Table:
        return Table(f"{self.name}.ids", self.order.ids, self.count)

    @cached_property
    def _slots(self) -> Table:
        return Table(f"{self.name}.slots", self.order.slots, self.count)

    @cached_property
    def owners(self) -> Table:
        return Table(f"{self.name}.owners", self.order.owners, len(self.order.starts) - 1)

    @cached_property
    def starts(self) -> Table:
        return Table(f"{self.name}.patches", self.order.starts, self.count + 1)

    def ids_place(self) -> TablePlace:
        return self._ids.place(distinct=True)

    def id_of(self, slot: Op) -> Op:
        return tracing.current().b.load(self.ids_place(), [slot])

    def slot_of(self, index: Op) -> Op:
        """An index that is no id stays as it is, and so stays out of range."""
        b, ids = tracing.current().b, self.ids_place()
        if type(index) is Load and index.place is ids:
            return index.args[0]
        index = b.cast(index, i32) if index.dtype.bits < 32 else index
        slot = b.load(self._slots.place(distinct=True, inverse=ids), [index])
        return b.select(b.within(index, 0, self.count - 1), b.cast(slot, index.dtype), index)
