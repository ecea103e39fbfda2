"""A sparse tree's own words, and the allocation of its blocks.

A table entry is twice a handle, plus 1 once a thread has claimed it. A freed block is only marked as
garbage; it is zeroed and listed as free between tasks, when no thread can still be using it.
"""

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from labkit.compiler.indexing import offset_type
from labkit.compiler.ir import ops
from labkit.compiler.ir.builder import Builder, Operand
from labkit.compiler.ir.facts import Facts
from labkit.compiler.ir.ops import Label, Op
from labkit.compiler.ir.places import Buffer, FieldPlace, Role, TreePart
from labkit.layouts.placement import Placement
from labkit.layouts.sparsity import UNIT_BYTES, UNIT_WORDS, Heap, Record
from labkit.types.scalars import DataType, i32, u1, u8, void


def garbage_mark(number: int) -> int:
    return 3 * number


def free_mark(number: int) -> int:
    return 3 * number + 1


def entry_mark(number: int) -> int:
    """Of a hash table's entry that is in use. Other blocks in use have the mark 0."""
    return 3 * number + 2


class TreeHeap:
    """Builds accesses to one tree. An offset counts elements of the type that is accessed."""

    def __init__(self, b: Builder, buffer: Buffer, heap: Heap) -> None:
        self.b, self.buffer, self.heap = b, buffer, heap
        self._places: dict[tuple[Role, DataType], FieldPlace] = {}
        self._copies = itertools.count(1)
        self.offset_type = offset_type(buffer)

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
        facts: Facts | None = None,
    ) -> Op:
        # Every later stage would merge the walks that an unoptimized one has left apart.
        copy = 0 if self.b.optimize or role != "topology" else next(self._copies)
        address, place = self._address(at, guard), self.place(role, dtype)
        return self.b.emit(ops.Read(dtype, address, place=place, facts=facts, copy=copy))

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

    def handle_in(self, entry: Op) -> Op:
        return self.b.arith("shr", entry, 1)

    def is_set(self, word: Op) -> Op:
        return self.b.arith("ne", word, 0)

    def _held(self, units: int, withheld: Record) -> Op:
        """A size of the heap, less what this copy of the tree lacks."""
        whole = self.b.const(units, i32)
        return self.b.sub(whole, self.read(self.word(0, withheld))) if self.heap.may_be_shortened else whole

    def mark_of(self, handle: Op) -> Op:
        b, end = self.b, self.offset(self._held(self.heap.end, Record.WITHHELD_UNITS))
        return b.add(self.offset(handle), b.sub(b.mul(end, UNIT_BYTES), self.heap.start))

    def set_mark(self, handle: Op, mark: int) -> None:
        self.write(self.mark_of(handle), mark, self.is_set(handle), dtype=u8)

    @contextmanager
    def lane_by_lane(self) -> Iterator[Label]:
        label = Label("tree")
        with self.b.block(label, ops.LaneByLane):
            yield label

    def _charge(self, counter: Record, units: Op, most: int, withheld: Record) -> tuple[Op, Op]:
        """Add to one of the tree's counters if it stays within a limit. Give whether, and its old value."""
        b, word, limit = self.b, self.word(0, counter), self._held(most, withheld)
        has_room = b.arith("le", units, b.sub(limit, self.read(word)))
        before = self.update("add", word, units, has_room)
        fits = b.all([has_room, b.within(before, 0, most), b.arith("le", units, b.sub(limit, before))])
        self.update("min", word, limit, b.all([has_room, b.arith("not", fits)]))
        return fits, before

    def _take(self, units: Op) -> Op:
        """Fresh zeros from the end of the heap, or 0 if there is no room."""
        room = self.heap.end - self.heap.start
        fits, before = self._charge(Record.USED_UNITS, units, room, Record.WITHHELD_UNITS)
        return self.b.select(fits, self.b.add(before, self.heap.start), 0)

    def require(self, has_room: Op) -> None:
        size = self.heap.quota * UNIT_BYTES / 2**20
        on_gpu = ", or on a GPU, of the part that it has there" * self.heap.may_be_shortened
        message = (f"the sparse tree of `{self.buffer.name}` has used all of its {size:,.1f} MiB{on_gpu}",)
        hint = "raise `device_memory_GB` in `ti.init`, or deactivate cells; a loop cannot reuse what it frees"
        self.b.check(has_room, MemoryError, message, hint=hint)

    def allocate(self, number: int, units: int) -> Op:
        """A zeroed block, a freed one if there is any, or 0 if there is no room."""
        b = self.b
        handle = b.var("handle", b.const(0, i32))
        taken, length = self.word(number, Record.FREE_TAKEN), self.read(self.word(number, Record.FREE_LENGTH))
        with b.if_(b.arith("lt", self.read(taken), length)):
            slot = self.update("add", taken, 1)
            free = self.start_of(self.read(self.word(number, Record.FREE)))
            b.set(handle, self.read(b.add(free, self.offset(slot)), b.arith("lt", slot, length)))
            self.set_mark(b.get(handle), 0)
        with b.if_(b.arith("eq", b.get(handle), 0)):
            fits, _ = self._charge(
                Record.BLOCK_UNITS, b.const(units, i32), self.heap.quota, Record.WITHHELD_QUOTA
            )
            with b.if_(fits):
                b.set(handle, self._take(b.const(units, i32)))
            self.update("add", self.word(number, Record.MOST_ACTIVE), 1, self.is_set(b.get(handle)))
        return b.get(handle)

    def claim(self, entry: Op, number: int, units: int, prepare: Callable[[Op], None] = lambda _: None) -> Op:
        """The handle in a table entry. Of the threads that find none, one allocates and the others wait."""
        b, waiting = self.b, Label("claim")
        handle = b.var("handle", self.handle_in(self.read(entry)))
        with b.loop(waiting):
            with b.if_(self.is_set(b.get(handle))):
                b.leave(waiting)
            old = self.update("or", entry, 1)
            b.set(handle, self.handle_in(old))
            with b.if_(b.arith("eq", old, 0)):
                new = self.allocate(number, units)
                self.update("and", entry, 0, b.arith("eq", new, 0))
                self.require(self.is_set(new))
                prepare(new)
                self.write(self.word(number, Record.CHANGED), 1)
                self.update("or", entry, b.mul(new, 2))
                b.set(handle, new)
        return b.get(handle)

    def release(self, entry: Op, number: int, guard: Op | None = None) -> None:
        """Empty a table entry. The claim goes last, so that a thread that is filling it is left alone."""
        b = self.b
        with b.if_(self.is_set(self.handle_in(self.read(entry, guard)))):
            handle = self.handle_in(self.update("and", entry, 1))
            self.update("and", entry, 0, self.is_set(handle))
            self.set_mark(handle, garbage_mark(number))

    def reserve(self, number: int, handle_word: Record, capacity_word: Record, entry_words: int) -> None:
        """In serial code, make an array long enough for all of a node's blocks. It may lose its contents."""
        b, needed = self.b, self.read(self.word(number, Record.MOST_ACTIVE))
        with b.if_(b.arith("lt", self.read(self.word(number, capacity_word)), needed)):
            groups = b.add(b.arith("floordiv", needed, UNIT_WORDS // 2), 1)  # Twice what is needed.
            units, used = b.mul(groups, entry_words), self.read(self.word(0, Record.USED_UNITS))
            room = self._held(self.heap.end - self.heap.start, Record.WITHHELD_UNITS)
            self.require(b.arith("le", units, b.sub(room, used)))
            self.write(self.word(0, Record.USED_UNITS), b.add(used, units))
            handle = b.add(used, self.heap.start)
            self.write(self.word(number, handle_word), handle)
            self.write(self.word(number, capacity_word), b.mul(groups, UNIT_WORDS))
