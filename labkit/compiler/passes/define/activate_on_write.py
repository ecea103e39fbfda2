"""Puts an `Activate` before each write to a sparse field, unless the cell is known to be active.

It is known in the block that a struct-for is visiting, and after an earlier activation. A write to an
inactive cell does nothing by itself, so after this pass accesses may move or merge as on dense fields.
"""

from collections.abc import Sequence

from labkit.base.scalars import u1, void
from labkit.compiler.ir import ops
from labkit.compiler.ir.int_info import constant
from labkit.compiler.ir.ops import Kernel, Op
from labkit.compiler.ir.places import FieldPlace, TreePart, is_packed, is_sparse
from labkit.compiler.ir.rewriter import Rewriter
from labkit.compiler.passes.indexing import in_range


def sparse_places(kernel: Kernel) -> list[FieldPlace]:
    places = (
        op.follows if isinstance(op, ops.Parallel) else getattr(op, "place", None)
        for op in kernel.body.walk()
    )
    return [place for place in dict.fromkeys(places) if is_sparse(place)]


def activate_on_write(kernel: Kernel) -> Kernel:
    return _Activation().run(kernel) if sparse_places(kernel) else kernel


class _Activation(Rewriter):
    def cells(self, place: FieldPlace, indices: Sequence[Op]) -> list[tuple[object, ...]]:
        """For each sparse node above a cell, a key that identifies the node's cell that holds it."""
        b, layout, cells = self.b, place.layout, []
        for at, node in layout.sparse_nodes:
            depth = at + node.kind.levels
            scales, axes = layout.cells_below(depth), layout.axes_above(depth)
            key = [b.arith("floordiv", b.sub(indices[n], layout.origin[n]), scales[n]) for n in axes]
            cells.append((node.number, *key))
        return cells

    def loop_body(self, op: ops.Structure, indices: tuple[Op, ...]) -> None:
        if isinstance(op, ops.Parallel) and is_sparse(op.follows):
            contents = TreePart(op.follows.buffer, "contents")
            if contents not in op.effects().writes:
                for cell in self.cells(op.follows, indices):
                    self.b.remember(contents, cell, indices[0])
        super().loop_body(op, indices)

    def rewrite(self, op: Op) -> Op | None:
        if not (isinstance(op, ops.Store | ops.Atomic) and is_sparse(op.place)):
            return super().rewrite(op)
        b, place, indices = self.b, op.place, self.args(op)[1:]
        contents, cell = TreePart(place.buffer, "contents"), self.cells(place, indices)[-1]
        guard = in_range(b, place, indices)
        if b.recall(contents, cell) or b.recall(contents, (*cell, guard)):
            return super().rewrite(op)
        if not op.activates:
            # Quantized writes are tested when they have been fused.
            return super().rewrite(op) if is_packed(place) else self.only_if_active(op, place, indices)
        b.emit(ops.Activate(void, indices, place=place))
        b.remember(contents, cell if constant(guard) == 1 else (*cell, guard), guard)
        return super().rewrite(op)

    def only_if_active(self, op: Op, place: FieldPlace, indices: tuple[Op, ...]) -> Op:
        b = self.b
        old = b.var("old", b.const(0, place.dtype))
        with b.if_(b.emit(ops.IsActive(u1, indices, place=place))):
            result = super().rewrite(op)
            if result is not None and isinstance(op, ops.Atomic):
                b.set(old, result)
        return b.get(old)
