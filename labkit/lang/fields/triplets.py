"""The triplets of a sparse matrix that is being assembled, as Python and as a kernel see them."""

from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from labkit.base.errors import TaichiTypeError
from labkit.base.scalars import DataType, i32
from labkit.compiler.ir.messages import listed
from labkit.compiler.ir.ops import Op
from labkit.lang.core import tracing
from labkit.lang.core.diagnostics import hinted
from labkit.lang.fields.arrays import ArrayArgument
from labkit.lang.fields.cells import array_cell, index_ops
from labkit.lang.values.arithmetic import Expr, to_op
from labkit.lang.values.references import ScalarReference
from labkit.runtime.storage.resident import ResidentArray

ROOM_HINT = "raise `max_num_triplets`; each `+=` takes a triplet until `build` empties the builder"


class TripletStore:
    """Room for `capacity` triplets of a row, a column and a value. Kernels take slots by an atomic count."""

    def __init__(self, shape: tuple[int, int], capacity: int, dtype: DataType) -> None:
        self.shape, self.max_num_triplets, self.dtype = shape, capacity, dtype
        self.members = {
            "count": ResidentArray.zeros((1,), np.int32),
            "indices": ResidentArray.zeros((capacity, 2), np.int32),
            "values": ResidentArray.zeros((capacity,), dtype.numpy),
        }

    def count(self) -> int:
        """How many triplets kernels have tried to add. After an overflow that is more than there are."""
        return int(self.members["count"].read(0, 1).view(np.uint32)[0])

    def triplets(self) -> tuple[NDArray[np.int32], NDArray[np.int32], NDArray[Any]]:
        """The rows, the columns and the values, in the order in which they were added."""
        count = min(self.count(), self.max_num_triplets)
        indices = self.members["indices"].read(0, 2 * count)
        return indices[0::2], indices[1::2], self.members["values"].read(0, count)

    def clear(self) -> None:
        self.members["count"].storage.announce_write().write(slice(0, 4), np.zeros(4, np.uint8))


@dataclass(frozen=True, eq=False)
class TripletWriter:
    """A `TripletStore` in a kernel."""

    count: ArrayArgument
    indices: ArrayArgument
    values: ArrayArgument
    rows: Expr
    columns: Expr

    @classmethod
    def _of(cls, members: dict[str, Any]) -> "TripletWriter":
        return cls(**members)

    @property
    def shape(self) -> tuple[Expr, Expr]:
        return self.rows, self.columns

    def entry(self, key: Any, name: str) -> "_Entry":
        return _Entry(self, index_ops(key, 2, name), name)


class _Entry(ScalarReference):
    """`A[i, j]` of a builder, which can only be added to."""

    def __init__(self, writer: TripletWriter, index: list[Op], name: str) -> None:
        self._writer, self._index, self._name, self.dtype = writer, index, name, writer.values.dtype

    def _refuse(self) -> NoReturn:
        problem = f"an entry of the sparse matrix builder `{self._name}` takes only `+=` and `-=`"
        raise TaichiTypeError(hinted(problem, "read and set entries in Python, after `build`"))

    def load(self) -> NoReturn:
        self._refuse()

    def write(self, value: Op) -> NoReturn:
        self._refuse()

    def update(self, kind: str, value: Op) -> Op:
        if kind != "add":
            self._refuse()
        b, writer, name = tracing.current().b, self._writer, self._name
        tracing.current().adds_triplets = True
        row, column = (Expr(index) for index in self._index)
        # The checks are fatal, so a wrong index takes no slot.
        inside = (row >= 0) & (row < writer.rows) & (column >= 0) & (column < writer.columns)
        shape = [writer.rows.op, writer.columns.op]
        message = (
            f"`{name}[",
            *listed(self._index),
            "]` is out of range: its shape is (",
            *listed(shape),
            ")",
        )
        b.check(to_op(inside), IndexError, message, [*self._index, *shape])
        slot, (capacity,) = array_cell(writer.count, 0, name).atomic("add", 1), writer.values.shape
        message = (f"`{name}` is full: it has room for ", *listed([capacity.op]), " triplets")
        b.check(to_op((slot >= 0) & (slot < capacity)), IndexError, message, [capacity.op], hint=ROOM_HINT)
        for axis, index in enumerate(self._index):
            array_cell(writer.indices, (slot, axis), name).store(Expr(b.cast(index, i32)))
        array_cell(writer.values, slot, name).store(Expr(value))
        return b.const(0, self.dtype)
