"""Cuts a kernel down to one that marks the cells of a place whose derivatives it takes or replaces."""

from collections.abc import Sequence
from dataclasses import replace

from labkit.base.scalars import i64, u8
from labkit.compiler.analysis.references import indices_of
from labkit.compiler.autodiff.activity import Activity
from labkit.compiler.autodiff.markers import Pairs
from labkit.compiler.autodiff.pipeline import STRUCTURIZE, Context
from labkit.compiler.autodiff.slices import Replay, slice_of
from labkit.compiler.ir import ops
from labkit.compiler.ir.ops import Kernel, Op, Param
from labkit.compiler.ir.places import ArrayPlace, Buffer, FieldPlace, Place
from labkit.compiler.ir.rewriter import Rewriter
from labkit.compiler.options import Options
from labkit.compiler.passes.dead_code import remove_dead_code
from labkit.compiler.passes.indexing import in_range
from labkit.compiler.passes.manager import result_of


def marking_kernel(kernel: Kernel, pairs: Pairs, place: Place) -> Kernel:
    """It sets a byte for each such cell, in row-major order, in one more array.

    Three more parameters give the length of that array, the components of a cell, and the one to mark.
    """
    kernel = result_of(STRUCTURIZE, Context(kernel, Options()))
    activity = Activity(kernel, pairs)
    accesses = [*activity.writes, *(op for op in activity.reads if op in activity.active)]
    marker = _Marker({op for op in accesses if op.place is place})
    params, buffers = (*kernel.params, *marker.params), (*kernel.buffers, marker.marks.buffer)
    kernel = marker.run(replace(kernel, name=f"{kernel.name}.cells", params=params, buffers=buffers))
    forced = {op for op in kernel.body.walk() if marker.marks.resource in op.effects().writes}
    sliced = Replay(slice_of(kernel.body, forced=forced).kept).run(kernel)
    return remove_dead_code(replace(sliced, results=(), remarks=()))


class _Marker(Rewriter):
    def __init__(self, accesses: set[ops.Access]) -> None:
        super().__init__()
        self.accesses = accesses
        self.params = tuple(Param(i64, name=name) for name in ("cells", "components", "component"))
        self.marks = ArrayPlace("marks", Buffer("marks", "array"), u8, self.params[:1])

    def rewrite(self, op: Op) -> Op | None:
        if isinstance(op, ops.Access) and op in self.accesses:
            self.mark(op.place, [self.value(index) for index in indices_of(op)])
        return super().rewrite(op)

    def mark(self, place: Place, indices: list[Op]) -> None:
        b, (_, components, component) = self.b, self.params
        shape: Sequence[Op | int] = place.layout.shape if isinstance(place, FieldPlace) else place.shape
        origin = place.layout.origin if isinstance(place, FieldPlace) else (0,) * place.ndim
        number: Op = b.const(0, i64)
        for index, size, start in zip(indices, shape, origin, strict=True):
            number = b.add(b.mul(number, size), b.sub(b.cast(index, i64), start))
        conditions = [in_range(b, place, indices)]
        if isinstance(place, ArrayPlace):  # Its last indices are those of the component.
            conditions.append(b.arith("eq", b.arith("mod", number, components), component))
            number = b.arith("floordiv", number, components)
        with b.if_(b.all(conditions)):
            b.store(self.marks, [number], b.const(1, u8))
