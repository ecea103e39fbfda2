"""Sums in f64 where a loop adds many narrower floats to each cell of a field, as a histogram does.

An f32 cell stops growing at 2**24 times its terms. So the loop adds to an f64 copy, and a further task
adds that to the field and zeroes it again. It runs after demotion, on whole accesses.
"""

from labkit.compiler import dense
from labkit.compiler.ir import cost, ops
from labkit.compiler.ir.ops import Kernel, Op
from labkit.compiler.ir.places import Buffer, FieldPlace
from labkit.compiler.ir.rewriter import Rewriter
from labkit.compiler.passes.loop_accesses import LoopAccesses
from labkit.compiler.passes.order_notes import base_name
from labkit.layouts.placement import Level, Placement
from labkit.types.scalars import f16, f32, f64, i32


def widen_long_sums(kernel: Kernel) -> Kernel:
    if not any(isinstance(op, ops.Parallel) and _long_sums(op) for op in kernel.body.walk()):
        return kernel
    return _Widening().run(kernel)


def _long_sums(loop: ops.Parallel) -> list[FieldPlace]:
    found, updates, trips = (
        LoopAccesses(loop),
        cost.updates_per_iteration(loop.body),
        cost.constant_trips(loop),
    )
    return [
        place
        for place, accesses in found.by_resource.items()
        if isinstance(place, FieldPlace) and place.dtype in (f16, f32) and found.blind_kind(accesses) == "add"
        if not place.layout.is_sparse
        and (cells := place.layout.cells)
        and cost.is_long_sum(cells, trips, updates[place])
    ]


class _Widening(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.copies: dict[object, FieldPlace] = {}

    def writes(self, op: Op) -> None:
        return None

    def rewrite(self, op: Op) -> Op | None:
        if isinstance(op, ops.Task):
            places = _long_sums(op.loop) if op.loop else []
            self.copies = {place: self.copy_of(place) for place in places}
            super().rewrite(op)
            for ranges in dict.fromkeys(map(_ranges, places)):
                self.merge([place for place in places if _ranges(place) == ranges])
            return None
        if isinstance(op, ops.Atomic) and (copy := self.copies.get(op.place)):
            self.note(f"`{base_name(copy)}` is summed in an f64 copy, which is added to it after the loop")
            value, *indices = self.args(op)
            return self.b.atomic("add", copy, indices, self.b.cast(value, f64))
        return super().rewrite(op)

    def copy_of(self, place: FieldPlace) -> FieldPlace:
        shape, origin = _ranges(place)
        self.buffers.append(Buffer("sums", "scratch", place.layout.cells * f64.nbytes))
        levels = (Level(tuple(enumerate(shape)), False, f64.nbytes),)
        return FieldPlace(place.name, self.buffers[-1], Placement(f64, shape, origin, levels, 0))

    def merge(self, group: list[FieldPlace]) -> None:
        b = self.b
        with b.task():
            whole = dense.index_bounds(b, group[0].layout)
            with b.parallel(whole or [(b.const(0, i32), b.const(1, i32))]) as counters:
                cell = counters[: len(whole)]
                for place in group:
                    total = b.add(b.cast(b.load(place, cell), f64), b.load(self.copies[place], cell))
                    b.store(place, cell, b.cast(total, place.dtype))
                    b.store(self.copies[place], cell, b.const(0, f64))


def _ranges(place: FieldPlace) -> tuple[tuple[int, ...], tuple[int, ...]]:
    return place.layout.shape, place.layout.origin
