"""Turns the `Write`s and `Update`s of all lanes into as few stores as their addresses allow.

Writes are buffered until something could observe them. Those to neighbouring cells, such as the components of
a vector field, are then combined.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from itertools import groupby, pairwise

from labkit.base.scalars import u1, void
from labkit.base.span import Span
from labkit.compiler.cpu import vector_ops
from labkit.compiler.cpu.vector_ops import extract, permute
from labkit.compiler.cpu.vectorize.lanes import Lanes
from labkit.compiler.cpu.vectorize.piecewise_ramp import PiecewiseRamp, Value
from labkit.compiler.cpu.vectorize.vector_reads import VectorReads, tile_size
from labkit.compiler.ir import ops, semantics
from labkit.compiler.ir.ops import Op
from labkit.compiler.ir.places import FieldPlace, Place, base_name, tree_role
from labkit.compiler.ir.remarks import Kind, Remark
from labkit.compiler.schedule import cost_model


@dataclass
class _Batch:
    """Writes to `base + c` for several constants c. `kind` combines with the old value; None replaces it."""

    base: Value
    mask: Op | None
    kind: str | None
    span: Span | None
    blends: bool  # Whether idle lanes may write back what their cells hold.
    values: dict[int, Op] = field(default_factory=dict)
    places: dict[int, Place] = field(default_factory=dict)

    def touches(self, resource: object) -> bool:
        return any(place.resource == resource for place in self.places.values())


def _runs(addresses: Iterable[int], longest: int) -> Iterator[range]:
    """Cover sorted addresses exactly, with consecutive runs whose lengths are powers of two."""
    remaining = list(addresses)
    while remaining:
        length = longest
        while length > len(remaining) or remaining[length - 1] - remaining[0] != length - 1:
            length = 1 << (length - 1).bit_length() - 1
        yield range(remaining[0], remaining[0] + length)
        del remaining[:length]


def _has_padded_cells(place: Place) -> bool:
    """A thread's own copies and tiles pad their cells to whole vectors of four."""
    if not isinstance(place, FieldPlace) or place.buffer.kind != "scratch" or not place.layout.levels:
        return False
    return place.layout.levels[-1].cell_bytes % (4 * place.dtype.nbytes) == 0


def _before_widening(values: dict[int, Op]) -> tuple[list[ops.Arith], dict[int, Op]]:
    """The steps that make all these 64-bit vectors from 32-bit ones, and those, if there are any.

    Transposing the narrow ones takes half the shuffles and registers, and gives twice as many cells a lane.
    """
    steps: list[ops.Arith] = []
    while isinstance(first := next(iter(values.values())), ops.Arith) and first.dtype.bits == 64:
        shapes = {(type(op), op.attributes(), op.dtype, op.args[1:]) for op in values.values()}
        if len(shapes) > 1 or any(arg.lanes > 1 for arg in first.args[1:]) or first.lanes == 1:
            break
        steps.insert(0, first)
        values = {at: op.args[0] for at, op in values.items()}
    return steps if len({op.dtype for op in values.values()}) == 1 and first.dtype.bits == 32 else [], values


class VectorWrites:
    def __init__(self, lanes: Lanes, reads: VectorReads) -> None:
        self.lanes, self.b, self.reads = lanes, lanes.b, reads
        self.waiting: dict[object, _Batch] = {}

    def write(self, op: ops.Access, base: Value, displacement: int, guard: Op, value: Op) -> None:
        lanes, place = self.lanes, op.place
        mask, kind = lanes.active(guard), op.kind if isinstance(op, ops.Update) else None
        blends = (
            isinstance(op, ops.Write) and op.own and not (lanes.has_tail or lanes.target.has_mask_registers)
        )
        key = (place.buffer, place.dtype, base, mask, kind, blends)
        for other, batch in list(self.waiting.items()):
            if other == key:
                is_far = min(abs(displacement - at) for at in batch.values) > cost_model.MAX_WAITING_STORES
                must_go = (
                    is_far and len(batch.values) >= cost_model.MAX_WAITING_STORES
                )  # Waiting values hold registers.
            else:
                must_go = batch.touches(place.resource) and (kind is None or kind != batch.kind)
            if must_go:
                self.send(self.waiting.pop(other))
        batch = self.waiting.setdefault(key, _Batch(base, mask, kind, self.b.span, blends))
        if kind and displacement in batch.values:
            value = self.b.arith(kind, batch.values[displacement], value)
        batch.values[displacement], batch.places[displacement] = value, place

    def flush(self, resource: object = None) -> None:
        """Emit the buffered writes to one resource, or to all."""
        for key, batch in list(self.waiting.items()):
            if resource is None or batch.touches(resource):
                self.send(self.waiting.pop(key))

    def send(self, batch: _Batch) -> None:
        b, mask = self.b, batch.mask
        span, b.span = b.span, batch.span
        self.reads.forget(next(iter(batch.places.values())).buffer)
        masks_are_cheap = batch.blends or self.lanes.target.has_mask_registers
        if mask is None:
            self.unmasked(batch)
        elif not (masks_are_cheap and mask.lanes > 1 and self.store_pieces(batch, mask)):
            if mask.lanes > 1 and self.is_wide(batch):
                self.lane_by_lane(batch, mask)
                b.span = span
                return
            # Other masked stores are slow, and most masks are full.
            full = vector_ops.all_lanes(b, mask)
            with b.branch(full, taken=True) as then:
                self.unmasked(batch)
            with b.branch(full, taken=False) as otherwise:
                if mask.lanes > 1:
                    self.masked(batch, mask)
            b.join(full, then, otherwise)
        b.span = span

    def store(
        self, batch: _Batch, place: Place, offset: Op, value: Op, guard: Op | None = None, scattered: int = 0
    ) -> None:
        b = self.b
        address = (offset, b.const(1, u1) if guard is None or batch.blends else guard)
        if batch.kind or (guard and batch.blends):
            old = b.append(
                ops.Read(place.dtype, address, place=place, lanes=value.lanes, scattered=scattered)
            )
            if batch.kind:
                value = b.arith(batch.kind, old, value)
            elif guard:
                value = b.select(guard, value, b.arith("opaque", old))  # Or LLVM would mask the store again.
        b.emit(ops.Write(void, (*address, value), place=place, lanes=value.lanes, scattered=scattered))

    def pieces(self, batch: _Batch, mask: Op | None) -> list[tuple[Op, int, list[tuple[int, int]]]] | None:
        """Runs of cells as (base, start, [(displacement, lane)]), if they are long enough to pay."""
        if not isinstance(batch.base, PiecewiseRamp) or not self.lanes.vector_loads:
            return None
        place = next(iter(batch.places.values()))
        if len(batch.values) > 4 and not batch.base.is_consecutive and tile_size(self.lanes, place) > 1:
            return None
        stretches = len(list(groupby(base for base, _ in batch.base.parts)))
        if self.lanes.may_collide and not batch.kind and stretches > len(batch.base.groups):
            return None  # Two bases may be equal, and going base by base would take the lanes out of order.
        cells: defaultdict[Op, dict[int, tuple[int, int]]] = defaultdict(dict)
        for displacement in batch.values:
            for lane, (base, at) in enumerate(batch.base.parts):
                cells[base][at + displacement] = displacement, lane
        count = len(batch.values) * self.lanes.count
        if (batch.kind or mask) and sum(map(len, cells.values())) < count:
            return None  # Lanes collide, and one cannot stand for the other.
        longest = self.lanes.count if batch.base.is_consecutive else self.lanes.per_register(place.dtype)
        pieces = [
            (base, run.start, [known[at] for at in run])
            for base, known in cells.items()
            for run in _runs(sorted(known), longest)
        ]
        return pieces if 2 * len(pieces) <= count else None

    def store_pieces(self, batch: _Batch, mask: Op | None) -> bool:
        b, pieces = self.b, self.pieces(batch, mask)
        if pieces is None and batch.kind and len(batch.values) > 1:
            if mask is None and self.store_overlapping(batch, batch.kind):
                return True
            # Lanes may collide only between cells, as in a stencil that scatters. A cell may have components.
            items = sorted(batch.values.items())
            for size in range(1, min(len(items), 5)):
                cells = [
                    replace(batch, values=dict(items[at : at + size])) for at in range(0, len(items), size)
                ]
                if all(self.pieces(cell, mask) is not None for cell in cells):
                    return all(self.store_pieces(cell, mask) for cell in cells)
            return False
        for base, start, picks in pieces or ():
            value = permute(b, [(batch.values[displacement], lane) for displacement, lane in picks])
            guard = mask and permute(b, [(mask, lane) for _, lane in picks])
            self.store(batch, batch.places[picks[0][0]], b.add(base, start), value, guard)
        return pieces is not None

    def store_overlapping(self, batch: _Batch, kind: str) -> bool:
        """Combine a stencil's updates of one row in registers, if the lanes lie side by side.

        A load that straddles two recent stores waits until both have reached the cache.
        """
        b, base, place = self.b, batch.base, next(iter(batch.places.values()))
        if not isinstance(base, PiecewiseRamp) or len(base.groups) > 1 or not self.lanes.vector_loads:
            return False
        ((origin, offsets),) = base.groups.items()
        step = offsets[1] - offsets[0]
        if abs(step) != 1 or any(second - first != step for first, second in pairwise(offsets)):
            return False
        terms: defaultdict[int, dict[int, int]] = defaultdict(dict)  # By cell and displacement, the lane.
        for displacement in batch.values:
            for lane, at in enumerate(offsets):
                terms[at + displacement][displacement] = lane
        nothing = self.lanes.vector(b.const(semantics.identity(kind, place.dtype), place.dtype))
        # The short runs are at the end that the last vector has written, and lie within one of its stores.
        for run in _runs(sorted(-step * cell for cell in terms), self.lanes.per_register(place.dtype)):
            cells = sorted(-step * at for at in run)
            shifted = [
                permute(
                    b, [(value, terms[cell][at]) if at in terms[cell] else (nothing, 0) for cell in cells]
                )
                for at, value in batch.values.items()
                if any(at in terms[cell] for cell in cells)
            ]
            total = reduce(partial(b.arith, kind), shifted)
            self.store(batch, batch.places[next(iter(terms[cells[0]]))], b.add(origin, cells[0]), total)
        return True

    def unmasked(self, batch: _Batch) -> None:
        b, lanes, base = self.b, self.lanes, batch.base
        if isinstance(base, Op) and base.lanes == 1:
            for displacement, value in batch.values.items():
                last = permute(b, [(value, lanes.count - 1)])
                self.store(batch, batch.places[displacement], b.add(base, displacement), last)
            return
        if not self.store_pieces(batch, None):
            self.lane_by_lane(batch, None)

    def is_wide(self, batch: _Batch) -> bool:
        """Whether each lane stores enough to repay a branch of its own."""
        is_tiled = tile_size(self.lanes, next(iter(batch.places.values()))) > 1
        is_ramp = isinstance(batch.base, PiecewiseRamp) and not batch.base.is_consecutive
        return is_tiled and is_ramp and len(batch.values) >= cost_model.MIN_WIDE_CELL

    def lane_by_lane(self, batch: _Batch, mask: Op | None) -> None:
        """Transpose the values, so that each lane stores its neighbouring cells together."""
        b, lanes, base = self.b, self.lanes, batch.base
        place = next(iter(batch.places.values()))
        tile = tile_size(lanes, place)
        if batch.kind and _has_padded_cells(place):
            batch = self.with_padding(batch, batch.kind)
        widening, narrow = _before_widening(batch.values)
        if widening and tile > 1 and lanes.count % 4 == 0:
            tile, batch = 4, replace(batch, values=narrow)
        else:
            widening = []
        runs = list(_runs(sorted(batch.values), tile))
        if len(runs) == len(batch.values) or not isinstance(base, PiecewiseRamp):
            lanes.remark_scattered(Kind.SCATTER, place, base)
        addresses = lanes.scalars(base)
        rows = {run: lanes.transposed([batch.values[at] for at in run]) for run in runs} if mask else {}

        def store(lane: int, run: range) -> None:
            first = lane - lane % len(run)
            cells = permute(b, [(rows[run][lane - first], first + column) for column in range(len(run))])
            for step in widening:
                cells = b.arith(step.kind, cells, *step.args[1:], dtype=step.dtype)
            self.store(
                batch, batch.places[run.start], b.add(addresses[lane], run.start), cells, None, lanes.count
            )

        if mask:
            for lane, is_active in enumerate(lanes.scalars(mask)):
                with b.if_(is_active):
                    for run in runs:
                        store(lane, run)
            return
        for run in runs:
            rows[run] = lanes.transposed([batch.values[at] for at in run])
            for lane in range(lanes.count):
                store(lane, run)

    def with_padding(self, batch: _Batch, kind: str) -> _Batch:
        """Update the padding too, with nothing. Whole cells are one vector each, and never half overlap."""
        values, places = dict(batch.values), dict(batch.places)
        for first in batch.values:
            if first % 4 == 0 and {first + 1, first + 2} <= values.keys() and first + 3 not in values:
                places[first + 3] = places[first]
                dtype = places[first].dtype
                values[first + 3] = self.b.const(semantics.identity(kind, dtype), dtype)
        return replace(batch, values=values, places=places)

    def masked(self, batch: _Batch, mask: Op) -> None:
        b = self.b
        if self.store_pieces(batch, mask):
            return
        base = self.lanes.op(batch.base)
        with self.lanes.each(mask) as lane:
            for displacement, value in batch.values.items():
                offset = b.add(extract(b, base, lane), displacement)
                self.store(
                    batch, batch.places[displacement], offset, extract(b, value, lane), None, base.lanes
                )

    def update(self, op: ops.Update, offset: Op, guard: Op, value: Op, *, result_used: bool) -> Op | None:
        """An update that cannot wait: it is atomic, its result is wanted, or all lanes share its cell."""
        b, lanes = self.b, self.lanes
        self.flush(op.place.resource)
        self.reads.forget(op.place.buffer)
        mask = lanes.active(guard)
        if op.contended and not tree_role(op.place):
            lanes.remarks.append(Remark(Kind.ATOMIC, b.span, base_name(op.place)))
        counts = op.kind == "add" and op.dtype.is_integer
        if offset.lanes == 1 and (counts or not result_used):
            if mask is not None:
                value = b.select(mask, value, semantics.identity(op.kind, op.dtype))
            value = lanes.vector(value)
            wanted = b.const(1, u1) if mask is None else vector_ops.any_lane(b, mask)
            old = b.emit(op.clone((offset, wanted, vector_ops.across(b, op.kind, value))))
            return b.add(old, b.sub(self.running_sum(value), value)) if result_used else None
        if op.contended and offset.lanes > 1:
            # An atomic waits for its cache line before the next can start. So ask for all the lines first.
            for address in lanes.scalars(offset):
                b.emit(vector_ops.Prefetch(void, (address,), place=op.place))
        olds = b.var("old", lanes.vector(b.const(0, op.dtype)))
        with lanes.each(mask) as lane:
            old = b.emit(
                op.clone(
                    (extract(b, offset, lane), b.const(1, u1), extract(b, value, lane)), scattered=lanes.count
                )
            )
            b.set(olds, vector_ops.insert(b, b.get(olds), lane, old))
        return b.get(olds)

    def running_sum(self, value: Op) -> Op:
        b, count = self.b, self.lanes.count
        zero = self.lanes.vector(b.const(0, value.dtype))
        for step in (1 << n for n in range((count - 1).bit_length())):
            value = b.add(
                value, permute(b, [(value, n - step) if n >= step else (zero, n) for n in range(count)])
            )
        return value
