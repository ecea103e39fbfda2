"""If-conversion for scalar loops: both sides of a small branch on loaded data run, with no jump.

A wrongly guessed branch costs as much as fifty instructions. A load that is skipped reads zeros instead, and
where each side ends in a store to one buffer, a `select` chooses the address.
"""

from labkit.compiler.analysis import cost
from labkit.compiler.ir import ops
from labkit.compiler.ir.int_info import info_of
from labkit.compiler.ir.ops import Op, Region
from labkit.compiler.ir.rewriter import Rewriter
from labkit.compiler.passes.simplify import flatten
from labkit.compiler.schedule import cost_model

_SPECULATED = (ops.Arith, ops.Var, ops.Get, ops.Set, ops.If, ops.Read)


def is_safe_anywhere(read: ops.Read) -> bool:
    """Whether its offset is inside the buffer, whatever the conditions around it."""
    offset, buffer = info_of(read.args[0]), read.place.buffer
    fits = offset.low >= 0 and (offset.high + 1) * read.dtype.nbytes <= buffer.nbytes
    return fits and read.info is None  # What is known of a table's entries may rest on those conditions.


def _paired_writes(branch: ops.If) -> list[ops.Write]:
    last = [region.ops[-1] for region in branch.regions if region.ops]
    writes = [op for op in last if isinstance(op, ops.Write)]
    are_alike = len({(op.place.buffer, op.place.dtype, op.args[0].dtype) for op in writes}) == 1
    return writes if len(writes) == 2 and are_alike else []


class IfConversion(Rewriter):
    """Rewrites the body of one loop."""

    def __init__(self, loop: ops.Structure) -> None:
        super().__init__()
        self.taken: list[Op] = []  # The conditions of the branches that the present op stood in.
        self.merged: set[Op] = set()
        self.loaded: set[Op] = set()  # What depends on a cell that differs between iterations.
        varying: set[Op] = set(loop.body.indices)
        for op in cost.usual_ops(loop.body):
            if not varying.isdisjoint(op.args):
                varying.add(op)
                if isinstance(op, ops.Read) or not self.loaded.isdisjoint(op.args):
                    self.loaded.add(op)

    def rewrite(self, op: Op) -> Op | None:
        b = self.b
        if isinstance(op, ops.If) and (self.taken or self.pays(op)):
            self.convert(op)
            return None
        if isinstance(op, ops.Read) and self.taken and not is_safe_anywhere(op):
            offset, guard = self.args(op)
            return b.emit(op.clone((offset, b.all([*self.taken, guard])), info=None, speculated=True))
        return None if op in self.merged else super().rewrite(op)

    def pays(self, branch: ops.If) -> bool:
        if branch.args[0] not in self.loaded or type(self.value(branch.args[0])) is ops.Const:
            return False
        writes = _paired_writes(branch)
        inside = [op for region in branch.regions for op in region.walk() if op not in writes]
        if not all(isinstance(op, _SPECULATED) for op in inside):
            return False
        work = sum(cost.weight(op) for op in inside if isinstance(op, ops.Arith | ops.Read))
        return work <= cost_model.MAX_SPECULATED_WORK

    def convert(self, branch: ops.If) -> None:
        b, writes = self.b, _paired_writes(branch)
        self.merged.update(writes)

        def side(region: Region, condition: Op) -> None:
            self.taken.append(condition)
            self.inline(region)
            self.taken.pop()

        flatten(self, branch, side)
        if writes:
            condition, b.span = self.value(branch.args[0]), writes[0].span
            pairs = zip(*map(self.args, writes), strict=True)
            b.emit(writes[0].clone(tuple([b.select(condition, *pair) for pair in pairs])))
            b.forget(writes[1].effects().writes)
