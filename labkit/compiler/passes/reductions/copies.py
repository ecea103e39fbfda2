"""Lets a loop add into copies of some fields, and merges those into the fields afterwards.

Private copies on the CPU, f64 sums on a GPU and integer sums of quantized fields all work this way. Copies
of equal cells and type are interleaved, so that the updates of one cell share a vector and a cache line. The
copy of a sparse field is dense: the loop still activates the field's cells, and only those are merged.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import NamedTuple

from labkit.base.scalars import DataType, i32
from labkit.compiler import scratch
from labkit.compiler.analysis import cost
from labkit.compiler.analysis.loop_accesses import LoopAccesses
from labkit.compiler.ir import ops
from labkit.compiler.ir.builder import Builder
from labkit.compiler.ir.loop_bounds import empty_unless
from labkit.compiler.ir.loop_plan import OPEN, LoopPlan
from labkit.compiler.ir.ops import IntInfo, Op
from labkit.compiler.ir.places import Buffer, FieldPlace, is_sparse
from labkit.compiler.passes import dense
from labkit.compiler.schedule import cost_model
from labkit.layouts.placement import Placement

AddTotal = Callable[[Builder, FieldPlace, Sequence[Op], Op], None]


@dataclass(frozen=True, eq=False, kw_only=True)
class PrivateCopy(FieldPlace):
    """Each thread's sums for the field `original`. The thread's number is one more index, the first."""

    original: FieldPlace


class Sum(NamedTuple):
    """A bounded field that a loop only adds to, with `updates` contended atomics in each iteration.

    A sparse loop's iterations are those of its whole domain, and say nothing of what will be active. Then
    `is_guess` holds, and `trips` is None, as it is for bounds that only the launch knows.
    """

    place: FieldPlace
    accesses: list[ops.Access]
    updates: int
    trips: int | None
    is_guess: bool

    @property
    def is_long(self) -> bool:
        return cost_model.is_long_sum(self.place.layout.cells, self.trips, self.updates)


def sums_of(loop: ops.Parallel) -> Iterator[Sum]:
    updates = cost.updates_per_iteration(loop.body)
    found = LoopAccesses(loop)
    for place, accesses in found.by_resource.items():
        if not isinstance(place, FieldPlace) or place.layout.unbounded or not place.layout.cells:
            continue
        if updates[place] and found.reduction_op(accesses) == "add":
            is_guess = is_sparse(loop.follows) and place.layout.is_sparse
            yield Sum(
                place, accesses, updates[place], None if is_guess else cost.constant_trips(loop), is_guess
            )


def _add_total(b: Builder, place: FieldPlace, cell: Sequence[Op], total: Op) -> None:
    total = b.add(b.cast(b.load(place, cell), total.dtype), total)
    b.store(place, cell, b.cast(total, place.dtype), activates=False)


class SumCopies:
    """Zeroed copies of the given types: one for each of `workers`, or with None, one for all threads."""

    def __init__(self, dtypes: Mapping[FieldPlace, DataType], workers: int | None = None) -> None:
        self.workers = workers
        self.of: dict[object, FieldPlace] = {}
        groups: defaultdict[tuple[DataType, object], list[FieldPlace]] = defaultdict(list)
        for place, dtype in dtypes.items():
            groups[dtype, scratch.cell_set(place)].append(place)
        self.groups = list(groups.values())
        for (dtype, _), group in groups.items():
            self.of.update(zip(group, self._allocate(dtype, group), strict=True))

    def _allocate(self, dtype: DataType, group: list[FieldPlace]) -> Sequence[FieldPlace]:
        layout, names = group[0].layout, [place.name for place in group]
        if not self.workers:
            each = Placement.plain(dtype, layout.shape, layout.origin)
            return scratch.interleaved("sums", names, each, zeroed=True)
        # Rows and planes whose length is a power of two would compete for a few cache sets.
        extents = [n + (axis > 0 and n % 32 == 0) for axis, n in enumerate(layout.shape)]
        each = Placement.plain(dtype, layout.shape, layout.origin, enumerate(extents))
        copies = scratch.local("copies", names, each, self.workers, interleave=True, zeroed=True)
        return [
            PrivateCopy(copy.name, copy.buffer, copy.layout, original=place)
            for copy, place in zip(copies, group, strict=True)
        ]

    @property
    def buffers(self) -> list[Buffer]:
        return [self.of[group[0]].buffer for group in self.groups]

    def add(self, b: Builder, op: ops.Atomic, value: Op, cell: Sequence[Op]) -> Op:
        """Emit an update of the copy in the place of one of the field."""
        copy = self.of[op.place]
        worker = [b.emit(ops.Worker(i32, info=IntInfo(0, self.workers - 1)))] if self.workers else []
        args = (b.cast(value, copy.dtype), *worker, *cell)
        return b.emit(op.clone(args, dtype=copy.dtype, place=copy, contended=not self.workers))

    def merge(
        self,
        b: Builder,
        group: list[FieldPlace],
        *,
        plan: LoopPlan = OPEN,
        only_if: Op | None = None,
        stored: FieldPlace | None = None,
        add_total: AddTotal = _add_total,
    ) -> None:
        """Emit a loop that adds a group's copies to its fields, and zeroes them for the next launch.

        It visits the cells of `stored`, where a field is not stored as itself.
        """
        stored, copies = stored or group[0], [self.of[place] for place in group]
        whole, zero = dense.index_bounds(b, stored.layout), b.const(0, copies[0].dtype)
        bounds = whole or [(b.const(0, i32), b.const(1, i32))]
        bounds = empty_unless(b, only_if, bounds) if only_if else bounds
        with b.parallel(bounds, plan, follows=stored if stored.layout.is_sparse else None) as counters:
            cell, totals = counters[: len(whole)], [b.var("total", zero) for _ in group]
            with (
                b.for_(b.const(0, i32), b.const(self.workers, i32))
                if self.workers
                else nullcontext() as worker
            ):
                at = (worker, *cell) if worker else cell
                for copy, total in zip(copies, totals, strict=True):
                    b.set(total, b.add(b.get(total), b.load(copy, at)))
                for copy in copies:
                    b.store(copy, at, zero)
            for place, total in zip(group, totals, strict=True):
                add_total(b, place, cell, b.get(total))
