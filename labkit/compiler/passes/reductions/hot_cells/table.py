"""The hash table in which a loop counts its samples, and keeps the f64 totals of its hot cells.

Its first rows hold totals, each under a 64-bit hash of the cell's indices. The other rows are counters, for
which cells compete. A list of the rows in use lets the cleanup take no longer than there are samples.
"""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace

from labkit.base.scalars import DataType, f64, i32, i64, integer_type, u64, void
from labkit.compiler import scratch
from labkit.compiler.ir import ops
from labkit.compiler.ir.builder import NOTHING, Builder
from labkit.compiler.ir.loop_plan import ONE_THREAD, OPEN
from labkit.compiler.ir.ops import IntInfo, Label, Op
from labkit.compiler.ir.places import ArrayPlace, Buffer, FieldPlace, Place
from labkit.compiler.passes.reductions.copies import PrivateCopy
from labkit.layouts.placement import Placement

HOT_SAMPLES = 4
"""A cell is hot from this sample on. Shorter sums are left as written, and take no row."""

MIN_ROWS, MAX_ROWS, MAX_COUNTERS = 1 << 10, 1 << 18, 1 << 14
MAX_PROBES = 32
EVICTION_ODDS = 8  # If a counter went to every rival at once, two hot cells could keep each other cold.
_COUNT_MASK = (1 << 24) - 1  # A counter has its count in these bits, and its cell's hash in the others.
_GOLDEN_RATIO = 0x9E3779B97F4A7C15


class HotCellTable:
    """The table of a loop that adds to `places`, and has at most `most_cells` hot cells."""

    def __init__(
        self, b: Builder, places: Sequence[Place], most_cells: float, *, on_gpu: bool, threads: int | None
    ) -> None:
        self.b, self.span, self.on_gpu = b, b.span, on_gpu
        self.contended = on_gpu or threads != 1
        self.buffers: list[Buffer] = []
        self.ndim = max(place.ndim for place in places)
        self.rows = 1 << (int(min(max(4 * most_cells, MIN_ROWS), MAX_ROWS)) - 1).bit_length()
        self.counters = min(self.rows, MAX_COUNTERS)
        (self.keys,) = self._columns("keys", u64, (self.rows + self.counters,), 1)
        (self.used,) = self._columns("used", i32, (self.rows + self.counters,), 1, zeroed=False)
        (self.used_count,) = self._columns("count", i32, (1,), 1)
        self.indices = self._columns("indices", i64, (self.rows,), max(self.ndim, 1), zeroed=False)
        self.totals = dict(zip(places, self._columns("totals", f64, (self.rows,), len(places)), strict=True))

    def _columns(
        self, name: str, dtype: DataType, shape: tuple[int], count: int, *, zeroed: bool = True
    ) -> list[FieldPlace]:
        name = f"hot_{name}"
        columns = scratch.interleaved(name, [name] * count, Placement.plain(dtype, shape), zeroed=zeroed)
        self.buffers.append(columns[0].buffer)
        return columns

    def count_sample(self, cell: Sequence[Op], noise: Op) -> Op:
        """Returns whether the cell is hot. Racing threads may miscount, which only delays that."""
        b, key = self.b, self._key(cell)
        row, tag = b.add(self._row(key, self.counters), self.rows), b.arith("and", key, ~_COUNT_MASK)
        found = self._claim(row, tag)
        count = b.arith("xor", found, tag)
        is_ours, is_hot = b.within(count, 0, _COUNT_MASK), b.within(count, HOT_SAMPLES - 1, _COUNT_MASK)
        with b.if_(b.within(count, 0, HOT_SAMPLES - 2)):
            self._add(self.keys, row, b.const(1, u64))
        with b.if_(b.all([b.arith("not", is_ours), b.within(b.arith("mod", noise, EVICTION_ODDS), 0, 0)])):
            b.store(self.keys, [row], b.add(tag, 1))
        return is_hot

    @contextmanager
    def row_of(self, cell: Sequence[Op]) -> Iterator[Op]:
        """Find or claim the cell's row. The code inside is skipped if the table is too full."""
        b, label = self.b, Label("probe")
        cell = [*cell, *[b.const(0, i64)] * (self.ndim - len(cell))]
        key = self._key(cell)
        with b.for_(b.const(0, i32), b.const(MAX_PROBES, i32), label) as probe:
            row = b.arith("mod", b.add(self._row(key, self.rows), probe), self.rows)
            with b.if_(b.arith("eq", self._claim(row, key), key)):
                for column, index in zip(self.indices, cell, strict=False):
                    b.store(column, [row], index)
                yield row
                b.leave(label)

    def drain(self, place: Place, original: Place, cell: Sequence[Op], row: Op, *, contended: bool) -> None:
        """Move what `place` holds to the total of `original`, which is the same or its private copy."""
        b, indices = self.b, list(cell[: original.ndim])
        if isinstance(place, PrivateCopy):
            indices.insert(0, b.emit(ops.Worker(i32, info=IntInfo(0, place.layout.shape[0] - 1))))
        self._add(self.totals[original], row, _take(b, place, indices, contended=contended))

    def loop(self, count: Op) -> AbstractContextManager[tuple[Op, ...]]:
        """Open a loop before or after the user's. On the CPU it is too short for threads or lanes."""
        return self.b.parallel(
            [(self.b.const(0, count.dtype), count)],
            OPEN if self.on_gpu else ONE_THREAD,
            vectorize=self.on_gpu,
        )

    def clean_up(self) -> None:
        """Emit the task that adds the totals to their cells, and leaves the table empty."""
        b, zero = self.b, self.b.const(0, i32)
        b.span = self.span
        with b.region(keeps=NOTHING) as body:
            # A GPU runs code after a loop only if the loop has a reduction.
            emptied = b.append(ops.Accumulator(i32, kind="add"))
            with self.loop(b.load(self.used_count, [zero])) as entry:
                row = b.load(self.used, entry)
                with b.if_(b.within(row, 0, self.rows - 1)):
                    self._hand_back(row, contended=self.on_gpu)
                b.store(self.keys, [row], b.const(0, u64))
                b.emit(ops.Accumulate(void, (emptied, b.const(1, i32))))
            left = b.sub(b.load(self.used_count, [zero]), b.emit(ops.Total(i32, (emptied,))))
            b.store(self.used_count, [zero], left)
        b.emit(ops.Cleanup(void, regions=(body,)))

    def _hand_back(self, row: Op, *, contended: bool) -> None:
        """Add a row's totals to their cells, atomically: overlapping arrays may have one cell in two rows."""
        b = self.b
        cell = [b.load(column, [row]) for column in self.indices]
        for place, column in self.totals.items():
            total, indices = b.load(column, [row]), cell[: place.ndim]
            with b.if_(b.arith("ne", total, 0)):
                whole = b.cast(b.add(_take(b, place, indices, contended=contended), total), place.dtype)
                b.emit(
                    ops.Atomic(place.dtype, (whole, *indices), place=place, kind="add", contended=contended)
                )
            b.store(column, [row], b.const(0, f64))

    def _key(self, cell: Sequence[Op]) -> Op:
        """The hash of a cell's indices. It is never zero, and neither is a counter's part of it."""
        b = self.b
        key: Op = b.const(1, u64)
        for index in cell:
            key = b.mul(b.add(key, b.cast(index, u64)), _GOLDEN_RATIO)
            key = b.arith("xor", key, b.arith("shr", key, 32))
        return b.arith("or", key, _COUNT_MASK + 1)

    def _row(self, key: Op, rows: int) -> Op:
        return self.b.cast(self.b.arith("shr", key, 65 - rows.bit_length()), i32)

    def _claim(self, row: Op, key: Op) -> Op:
        """Give the row to `key` if it is free. Returns what the row then holds."""
        b, free = self.b, self.b.const(0, u64)
        found = b.emit(
            ops.Atomic(u64, (key, row, free), place=self.keys, kind="swap", contended=self.contended)
        )
        is_new = b.arith("eq", found, free)
        with b.if_(is_new):
            b.store(self.used, [self._add(self.used_count, b.const(0, i32), b.const(1, i32))], row)
        return b.select(is_new, key, found)

    def _add(self, column: FieldPlace, row: Op, value: Op) -> Op:
        return self.b.emit(
            ops.Atomic(column.dtype, (value, row), place=column, kind="add", contended=self.contended)
        )


def _take(b: Builder, place: Place, indices: Sequence[Op], *, contended: bool) -> Op:
    """Zero a cell, by an atomic `and` of its bits, and give what it held as an f64."""
    word = integer_type(place.dtype.bits, signed=False)
    bits: Place
    if isinstance(place, ArrayPlace):
        bits = replace(place, dtype=word)
    else:
        bits = replace(place, layout=replace(place.layout, dtype=word))
    old = b.emit(ops.Atomic(word, (b.const(0, word), *indices), place=bits, kind="and", contended=contended))
    return b.cast(b.bitcast(old, place.dtype), f64)
