"""Runs a loop over the ids of a mesh's elements in patch order, if it looks up their slots.

The slot is then the loop's index, so the element's relations and reordered attributes are read in order.
"""

from labkit.compiler.ir import ops
from labkit.compiler.ir.int_info import constant
from labkit.compiler.ir.ops import Op
from labkit.compiler.ir.places import TablePlace, is_sparse
from labkit.compiler.ir.rewriter import Rewriter


def slot_table(loop: ops.Parallel) -> TablePlace | None:
    """The table in which the loop finds the slot of its index, if it visits every id, in any order."""
    if loop.ordered or not loop.vectorize or len(loop.bounds) != 1 or is_sparse(loop.follows):
        return None
    for op in loop.body.walk():
        if type(op) is ops.Load and op.args == loop.body.indices and isinstance(op.place, TablePlace):
            covers = [constant(bound) for bound in loop.args] == [0, op.place.limit]
            if op.place.inverse and covers and op.dtype is op.args[0].dtype:
                return op.place
    return None


class InPatchOrder(Rewriter):
    """Rewrites one task."""

    def __init__(self, loop: ops.Parallel, slots: TablePlace) -> None:
        super().__init__()
        self.loop, self.slots = loop, slots
        self.slot: Op | None = None

    def rewrite(self, op: Op) -> Op | None:
        if op is self.loop:
            return super().rewrite(op.clone(op.args, follows=None))
        if type(op) is ops.Load and op.place is self.slots and op.args == self.loop.body.indices:
            return self.slot
        return super().rewrite(op)

    def loop_body(self, op: ops.Structure, indices: tuple[Op, ...]) -> None:
        if op.body is self.loop.body:
            assert self.slots.inverse is not None
            self.slot, indices = indices[0], (self.b.load(self.slots.inverse, indices),)
        super().loop_body(op, indices)
