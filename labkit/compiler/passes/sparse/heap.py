"""Emits accesses to the words that manage a sparse tree: its records, its tables and its marks.

`layouts/heap.py` defines the terms. A slot of a table holds twice a handle, plus 1 once it is locked.
"""

import itertools
from contextlib import AbstractContextManager

from labkit.base.scalars import DataType, i32, integer_type, u1, u8, void
from labkit.compiler.ir import ops
from labkit.compiler.ir.builder import Builder
from labkit.compiler.ir.folding import Operand
from labkit.compiler.ir.ops import IntInfo, Label, Op
from labkit.compiler.ir.places import Buffer, FieldPlace, Role, TreePart
from labkit.compiler.passes.indexing import offset_type
from labkit.layouts.heap import UNIT_BYTES, Heap, Record
from labkit.layouts.placement import Placement


def garbage_mark(number: int) -> int:
    return 3 * number


def free_mark(number: int) -> int:
    return 3 * number + 1


def entry_mark(number: int) -> int:
    """The mark of a table entry that is in use. Other blocks in use have the mark 0."""
    return 3 * number + 2


class TreeHeap:
    """Builds accesses to one tree. An offset counts elements of the type that is accessed."""

    def __init__(self, b: Builder, buffer: Buffer, heap: Heap) -> None:
        self.b, self.buffer, self.heap = b, buffer, heap
        self._places: dict[tuple[Role, DataType], FieldPlace] = {}
        self._copies = itertools.count(1)
        self.offset_type = offset_type(buffer)
        self.threads = 1  # The CPU threads that run the code being built.

    def place(self, role: Role, dtype: DataType = i32) -> FieldPlace:
        if (role, dtype) not in self._places:
            count = self.buffer.nbytes // dtype.nbytes
            layout = Placement.plain(dtype, (count,))
            name = f"tree of {self.buffer.name}"
            self._places[role, dtype] = FieldPlace(name, self.buffer, layout, TreePart(self.buffer, role))
        return self._places[role, dtype]

    def offset(self, value: Operand) -> Op:
        b = self.b
        return b.cast(value, self.offset_type) if isinstance(value, Op) else b.const(value, self.offset_type)

    def _address(self, at: Operand, guard: Op | None) -> tuple[Op, Op]:
        return self.offset(at), guard or self.b.const(1, u1)

    def _value(self, value: Operand, dtype: DataType) -> Op:
        return value if isinstance(value, Op) else self.b.const(value, dtype)

    def read(
        self,
        at: Operand,
        guard: Op | None = None,
        *,
        role: Role = "topology",
        dtype: DataType = i32,
        info: IntInfo | None = None,
    ) -> Op:
        # Without optimization, each read is numbered, so that later passes do not merge the walks.
        copy = 0 if self.b.optimize or role != "topology" else next(self._copies)
        address, place = self._address(at, guard), self.place(role, dtype)
        return self.b.emit(ops.Read(dtype, address, place=place, info=info, copy=copy))

    def write(
        self,
        at: Operand,
        value: Operand,
        guard: Op | None = None,
        *,
        role: Role = "topology",
        dtype: DataType = i32,
    ) -> None:
        args = (*self._address(at, guard), self._value(value, dtype))
        self.b.emit(ops.Write(void, args, place=self.place(role, dtype)))

    def update(
        self, kind: str, at: Operand, value: Operand, guard: Op | None = None, *, role: Role = "topology"
    ) -> Op:
        args = (*self._address(at, guard), self._value(value, i32))
        return self.b.emit(ops.Update(i32, args, place=self.place(role), kind=kind))

    def word(self, number: int, word: Record) -> int:
        return self.heap.record_word(number, word)

    def start_of(self, handle: Op, element_bytes: int = 4) -> Op:
        return self.b.mul(self.offset(handle), UNIT_BYTES // element_bytes)

    def handle_in(self, slot: Op) -> Op:
        return self.b.arith("shr", slot, 1)

    def is_set(self, word: Op) -> Op:
        return self.b.arith("ne", word, 0)

    def available(self, units: int, withheld: Record) -> Op:
        """A size of the heap, less what a GPU's shortened copy lacks."""
        whole = self.b.const(units, i32)
        return self.b.sub(whole, self.read(self.word(0, withheld))) if self.heap.may_be_shortened else whole

    def mark_of(self, handle: Op) -> Op:
        b, end = self.b, self.offset(self.available(self.heap.end, Record.WITHHELD_UNITS))
        return b.add(self.offset(handle), b.sub(b.mul(end, UNIT_BYTES), self.heap.start))

    def set_mark(self, handle: Op, mark: int) -> None:
        self.write(self.mark_of(handle), mark, self.is_set(handle), dtype=u8)

    def repeat(self, count: int) -> AbstractContextManager[Op]:
        """Open a serial loop, whose index is an offset."""
        return self.b.for_(self.offset(0), self.offset(count))

    def zero(self, first: Op, nbytes: int, element_bytes: int) -> None:
        dtype = integer_type(8 * element_bytes, signed=True)
        with self.repeat(nbytes // element_bytes) as element:
            self.write(self.b.add(first, element), 0, role="contents", dtype=dtype)

    def scalarized(self) -> AbstractContextManager[object]:
        """Open code that the lanes of a vector run one after another."""
        return self.b.block(Label("tree"), ops.Scalarized)
