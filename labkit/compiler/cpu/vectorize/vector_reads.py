"""Turns a `Read` of all lanes into as few loads as their addresses allow.

Consecutive lanes are one load. Lanes at small known distances are a few loads and a shuffle. The rest
is a gather, in which each lane loads its neighbouring cells at once and the results are transposed.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from labkit.base.scalars import u1
from labkit.compiler.cpu import vector_ops
from labkit.compiler.cpu.vectorize import piecewise_ramp
from labkit.compiler.cpu.vectorize.lanes import Lanes
from labkit.compiler.cpu.vectorize.piecewise_ramp import PiecewiseRamp, Value
from labkit.compiler.ir import ops
from labkit.compiler.ir.int_info import constant, split_constant
from labkit.compiler.ir.ops import Op, Region
from labkit.compiler.ir.places import PADDING_BYTES, Buffer, FieldPlace, Place
from labkit.compiler.ir.remarks import Kind
from labkit.compiler.schedule import cost_model

TILE_BYTES = 16


def tile_size(lanes: Lanes, place: Place) -> int:
    """The elements that one lane moves at once when it is transposed."""
    size = TILE_BYTES // place.dtype.nbytes
    return size if size <= 4 and lanes.count % size == 0 and lanes.vector_loads else 1


class VectorReads:
    def __init__(self, lanes: Lanes, body: Region) -> None:
        self.lanes, self.b = lanes, lanes.b
        self.loaded: defaultdict[Buffer, dict[object, Any]] = defaultdict(dict)
        self.forgotten: list[Buffer | None] = []
        # The constants that the body adds to each base address.
        self.neighbours: defaultdict[object, set[int]] = defaultdict(set)
        for op in body.walk():
            if type(op) is ops.Read:
                base, displacement = split_constant(op.args[0])
                self.neighbours[op.place.buffer, op.dtype.nbytes, base].add(displacement)

    def forget(self, buffer: Buffer | None = None) -> None:
        """Stop reusing the loads from a buffer that has been written. One load may cover several fields."""
        self.forgotten.append(buffer)
        if buffer is None or buffer.kind == "array":
            self.loaded.clear()
        else:
            self.loaded.pop(buffer, None)

    @contextmanager
    def nested(self) -> Iterator[None]:
        """A region reuses the loads before it, since it has no more active lanes. Its own end with it."""
        outer, start = self.loaded, len(self.forgotten)
        self.loaded = defaultdict(dict, {buffer: dict(loads) for buffer, loads in outer.items()})
        yield
        self.loaded, written = outer, set(self.forgotten[start:])
        del self.forgotten[start:]
        for buffer in written:
            self.forget(buffer)

    def load(self, place: Place, offset: Op, count: int, guard: Op | None = None, scattered: int = 0) -> Op:
        args = (offset, guard or self.b.const(1, u1))
        loaded, key = self.loaded[place.buffer], (place.dtype, count, *args)
        if key not in loaded:
            loaded[key] = self.b.append(
                ops.Read(place.dtype, args, place=place, lanes=count, scattered=scattered)
            )
        found: Op = loaded[key]
        return found

    def read(self, op: ops.Access, base: Value, displacement: int, guard: Op) -> Op:
        """The address is `base + displacement`, split as the op's own offset is."""
        b, lanes, place = self.b, self.lanes, op.place
        guarded = constant(guard) != 1
        if isinstance(base, Op) and base.lanes == 1:
            # A guard that holds in an idle lane alone says nothing of the address.
            needed = guard if guard.lanes == 1 else vector_ops.any_lane(b, lanes.active(guard) or guard)
            value = self.load(place, b.add(base, displacement), 1, needed if guarded else None)
            return value if guard.lanes == 1 else b.select(guard, value, 0)
        if isinstance(base, PiecewiseRamp) and lanes.vector_loads:
            offset = base.shifted(displacement)
            if place.buffer.kind == "array" and offset.is_consecutive:
                return self.load(place, b.add(*offset.parts[0]), lanes.count, lanes.active(guard))
            if isinstance(place, FieldPlace) and (near := self.windows(place, offset, guard)):
                return b.select(guard, near, 0) if guard.lanes > 1 else near
        lanes.remark_scattered(Kind.GATHER, place, base)
        wanted = lanes.active(guard)
        if wanted is not None and place.buffer.kind == "array":  # It may be empty, so no cell is safe.
            return self.load(place, b.add(lanes.op(base), displacement), lanes.count, wanted)
        value = self.gather(op, self.safe_base(op, base, displacement, guard), displacement)
        return b.select(guard, value, 0) if guarded else value

    def safe_base(self, op: ops.Access, base: Value, displacement: int, guard: Op) -> Value:
        """A base from which all lanes may read. Those that want nothing read at the start of the buffer."""
        place, wanted = op.place, self.lanes.active(guard)
        around = self.displacements(op) or [displacement]
        fits = (around[-1] - around[0]) * place.dtype.nbytes < place.buffer.nbytes
        idle = -(around[0] if fits else displacement)
        # One from a wider mask shares its loads. It serves nearby cells, which lie in the padding at worst.
        nearby = (displacement + idle) * place.dtype.nbytes // (PADDING_BYTES // 2)
        bases, key = self.loaded[place.buffer], (place.dtype.nbytes, base, guard, idle, nearby)
        if key not in bases:
            bases[key] = base if wanted is None else self.b.select(wanted, self.lanes.op(base), idle)
        safe: Value = bases[key]
        return safe

    def look_up(self, op: ops.Access, offset: Value, guard: Value) -> Value | None:
        """One step of a walk down a sparse tree, once for each block that the lanes are in."""
        b, is_masked = self.b, self.lanes.mask is not None

        def step(at: Op, allowed: Op) -> Op:
            allowed = b.all([allowed, self.inside(op.place, at)]) if is_masked else allowed
            # An idle lane may read anything, so nothing is known of what it finds.
            return b.emit(op.clone((at, allowed), info=None if is_masked and at is not offset else op.info))

        return piecewise_ramp.for_each_distinct(b, (offset, guard), step, cost_model.MAX_RAMP_BASES)

    def windows(self, place: FieldPlace, offset: PiecewiseRamp, guard: Op) -> Op | None:
        """Load register-sized windows and shuffle, if the lanes lie close. A scalar guard is applied."""
        b, lanes = self.b, self.lanes
        width = lanes.count if offset.is_consecutive else lanes.per_register(place.dtype)
        width = min(width, 1 << (max(max(at) - min(at) for at in offset.groups.values())).bit_length())
        # Starting at a whole cell lets the fields that are interleaved in it share the loads.
        cell = max(place.layout.levels[-1].cell_bytes // place.dtype.nbytes, 1)
        cell = cell if cell <= width and not offset.is_consecutive else 1
        starts: dict[Op, list[int]] = {}
        for base, constants in offset.groups.items():
            starts[base] = []
            for at in sorted(constants):
                if not starts[base] or at >= starts[base][-1] + width:
                    follows = starts[base] and cell > 1 and at < starts[base][-1] + 2 * width
                    starts[base].append(starts[base][-1] + width if follows else at - at % cell)
        if 2 * sum(map(len, starts.values())) > lanes.count + 1:
            return None
        picks = []
        for base, at in offset.parts:
            start = starts[base][bisect_right(starts[base], at) - 1]
            start, count = (at, 1) if len(offset.groups[base]) == 1 else (start, width)
            first = b.add(base, start)
            tests = [guard] if guard.lanes == 1 else []
            if guard.lanes > 1 or not (lanes.mask is None or offset.is_consecutive):
                tests.append(self.inside(place, first))
            picks.append((self.load(place, first, count, b.all(tests)), at - start))
        return vector_ops.permute(b, picks)

    def inside(self, place: Place, first: Op) -> Op:
        """Whether a window is in its buffer or the padding. If it is not, no lane wants it."""
        size = place.dtype.nbytes
        return self.b.within(first, -PADDING_BYTES // size, place.buffer.nbytes // size)

    def displacements(self, op: ops.Access) -> list[int]:
        """The sorted displacements of all the body's reads from the same base as this one."""
        return sorted(self.neighbours[op.place.buffer, op.dtype.nbytes, split_constant(op.args[0])[0]])

    def gather(self, op: ops.Access, base: Value, displacement: int) -> Op:
        b, lanes, place = self.b, self.lanes, op.place
        tile = tile_size(lanes, place)
        wanted = self.displacements(op)
        start = wanted[0] if wanted else displacement
        for at in wanted:
            if start + tile <= at <= displacement:
                start = at
        addresses = lanes.scalars(base)
        if place.buffer.kind == "array" or sum(start <= at < start + tile for at in wanted) < 2:
            return vector_ops.permute(
                b, [(self.load(place, b.add(at, displacement), 1, None, lanes.count), 0) for at in addresses]
            )
        key = (tile, base, start, displacement - start)
        if key not in self.loaded[place.buffer]:
            tiles = [self.load(place, b.add(at, start), tile, None, lanes.count) for at in addresses]
            rows = [
                vector_ops.permute(
                    b, [(tiles[lane - lane % tile + row], lane % tile) for lane in range(lanes.count)]
                )
                for row in range(tile)
            ]
            for column, value in enumerate(lanes.transposed(rows)):
                self.loaded[place.buffer][tile, base, start, column] = value
        found: Op = self.loaded[place.buffer][key]  # A struct's integers and floats come in one tile.
        return found if found.dtype is op.dtype else b.arith("bitcast", found, dtype=op.dtype)
