"""Lowers whole accesses to an offset and a guard, and each struct-for to counters in memory order."""

from collections.abc import Sequence

from labkit.compiler import dense
from labkit.compiler.ir import ops
from labkit.compiler.ir.builder import Builder
from labkit.compiler.ir.ops import Kernel, Op
from labkit.compiler.ir.places import FieldPlace, Place
from labkit.compiler.ir.rewriter import Rewriter
from labkit.compiler.passes.bounds_checks import has_wide_offsets, in_range, widened
from labkit.compiler.passes.dead_code import remove_dead_code
from labkit.compiler.passes.loop_accesses import indices_of
from labkit.types.scalars import i32, i64, void


def lower_access(kernel: Kernel, *, share: bool = True, simplify: bool = True) -> Kernel:
    """Without `share`, each access finds its cell from scratch, as if by a call. Without `simplify`,
    the arithmetic stays as each access spelt it.
    """
    lowered = _Lowering(share, simplify).run(kernel)
    return remove_dead_code(lowered) if simplify else lowered


def element_offset(b: Builder, place: Place, indices: Sequence[Op]) -> Op:
    dtype = i64 if has_wide_offsets(place) else i32
    indices = [widened(b, index) if dtype is i64 else b.cast(index, i32) for index in indices]
    if isinstance(place, FieldPlace):
        positions = [b.sub(index, low) for index, low in zip(indices, place.layout.origin, strict=True)]
        return dense.element_offset(b, place.layout, positions, dtype)
    offset: Op = b.const(0, i64)
    for axis, index in enumerate(indices):
        if place.strides is None:
            offset = b.add(b.mul(offset, _own(b, place.shape[axis])), index)
        else:
            offset = b.add(offset, b.mul(index, _own(b, place.strides[axis])))
    return offset


def _own(b: Builder, size: Op) -> Op:
    return b.const(size.value, size.dtype) if isinstance(size, ops.Const) else size


class _Lowering(Rewriter):
    def __init__(self, share: bool, simplify: bool) -> None:
        super().__init__(optimize=simplify)
        self.share = share

    def rewrite(self, op: Op) -> Op | None:
        if isinstance(op, ops.Load | ops.Store | ops.Atomic):
            return self.access(op)
        if isinstance(op, ops.Parallel) and op.follows:
            self.struct_for(op, op.follows)
            return None
        return super().rewrite(op)

    def access(self, op: ops.Access) -> Op:
        b, place = self.b, op.place
        indices = [self.value(index) for index in indices_of(op)]
        if not self.share:
            indices = [b.arith("opaque", index) for index in indices]
        address = element_offset(b, place, indices), in_range(b, place, indices)
        if isinstance(op, ops.Load):
            return b.emit(ops.Read(op.dtype, address, place=place))
        args = (*address, self.value(op.args[0]))
        if isinstance(op, ops.Atomic):
            return b.emit(ops.Update(op.dtype, args, place=place, kind=op.kind, contended=op.contended))
        return b.emit(ops.Write(void, args, place=place))

    def struct_for(self, loop: ops.Parallel, field: FieldPlace) -> None:
        b = self.b
        bounds = dense.counter_bounds(b, field.layout)
        with b.parallel(
            bounds,
            block_dim=loop.block_dim,
            threads=loop.threads,
            vectorize=loop.vectorize,
            writes=self.writes(loop),
        ) as counters:
            indices, is_cell = dense.cell_at(b, field.layout, counters)
            if isinstance(is_cell, ops.Const):
                if is_cell.value:
                    self.loop_body(loop, tuple(indices))
                return
            with b.if_(is_cell):
                self.loop_body(loop, tuple(indices))
