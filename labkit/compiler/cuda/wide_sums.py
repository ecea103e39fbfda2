"""Sums in f64 where a loop adds many narrower floats to each cell of a field, as a histogram does.

An f32 cell stops growing at 2**24 times its terms. So the loop adds to an f64 copy, and a further task
adds that to the field and zeroes it again. It runs after demotion, on whole accesses.
"""

from labkit.base.scalars import f16, f32, f64
from labkit.compiler import scratch
from labkit.compiler.analysis import cost
from labkit.compiler.analysis.loop_accesses import LoopAccesses
from labkit.compiler.ir import ops
from labkit.compiler.ir.ops import Kernel, Op
from labkit.compiler.ir.places import FieldPlace, base_name, is_sparse
from labkit.compiler.ir.remarks import Kind
from labkit.compiler.ir.rewriter import Rewriter
from labkit.compiler.passes import dense
from labkit.layouts.placement import Placement


def widen_long_sums(kernel: Kernel) -> Kernel:
    if not any(isinstance(op, ops.Parallel) and _long_sums(op) for op in kernel.body.walk()):
        return kernel
    return _Widening().run(kernel)


def _long_sums(loop: ops.Parallel) -> list[FieldPlace]:
    found, updates = LoopAccesses(loop), cost.updates_per_iteration(loop.body)
    places = []
    for place, accesses in found.by_resource.items():
        if (
            isinstance(place, FieldPlace)
            and place.dtype in (f16, f32)
            and found.reduction_op(accesses) == "add"
        ):
            cells = place.layout.cells * (not place.layout.unbounded)
            # A sparse loop's trips are those of its whole domain, and say nothing of what will be active.
            trips = None if is_sparse(loop.follows) and is_sparse(place) else cost.constant_trips(loop)
            if cells and cost.is_long_sum(cells, trips, updates[place]):
                places.append(place)
    return places


class _Widening(Rewriter):
    adds_writes = True

    def __init__(self) -> None:
        super().__init__()
        self.copies: dict[object, FieldPlace] = {}

    def rewrite(self, op: Op) -> Op | None:
        if isinstance(op, ops.Task):
            places = _long_sums(op.loop) if op.loop else []
            self.copies = {place: self.copy_of(place) for place in places}
            super().rewrite(op)
            for cells in dict.fromkeys(map(scratch.cell_set, places)):
                self.merge([place for place in places if scratch.cell_set(place) == cells])
            return None
        if isinstance(op, ops.Atomic) and (copy := self.copies.get(op.place)):
            self.remark(Kind.WIDE_COPY, base_name(copy))
            value, *indices = self.args(op)
            return self.b.atomic("add", copy, indices, self.b.cast(value, f64))
        return super().rewrite(op)

    def copy_of(self, place: FieldPlace) -> FieldPlace:
        each = Placement.plain(f64, place.layout.shape, place.layout.origin)
        (copy,) = scratch.interleaved("sums", [place.name], each, zeroed=True)
        self.buffers.append(copy.buffer)
        return copy

    def merge(self, group: list[FieldPlace]) -> None:
        """The loop has activated the cells of a sparse field that it added to, so those are enough."""
        b, first = self.b, group[0]
        with b.task(), dense.each_cell(b, first.layout, first if first.layout.is_sparse else None) as cell:
            for place in group:
                total = b.add(b.cast(b.load(place, cell), f64), b.load(self.copies[place], cell))
                b.store(place, cell, b.cast(total, place.dtype), activates=False)
                b.store(self.copies[place], cell, b.const(0, f64))
