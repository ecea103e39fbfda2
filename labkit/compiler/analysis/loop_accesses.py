"""What the iterations of a parallel loop do to memory, and which cells only one of them touches."""

from collections import defaultdict
from functools import cached_property

from labkit.compiler.analysis.dependence import writes_are_disjoint
from labkit.compiler.analysis.references import LoopBody, indices_of
from labkit.compiler.ir import ops
from labkit.compiler.ir.ops import Op
from labkit.compiler.ir.places import Buffer, FieldPlace, is_sparse


def is_swap(op: Op) -> bool:
    return isinstance(op, ops.Updating) and op.kind == "swap"


def changed_trees(loop: ops.Parallel) -> set[Buffer]:
    """The trees in which the loop activates, deactivates or appends."""
    return {op.place.buffer for op in loop.body.walk() if isinstance(op, ops.TreeOp) and op.effects().writes}


def conditional_own_stores(loop: ops.Parallel) -> list[ops.Store]:
    """The stores in branches, to fields of which each iteration writes only the cell at its own indices."""
    changed = changed_trees(loop)
    certain, stores = set(loop.body.ops), []
    for place, accesses in LoopAccesses(loop).by_resource.items():
        writes = [op for op in accesses if not isinstance(op, ops.Load)]
        if isinstance(place, FieldPlace) and place.buffer not in changed:
            own = [op for op in writes if isinstance(op, ops.Store) and indices_of(op) == loop.body.indices]
            stores += [op for op in own if op not in certain] if own == writes else []
    return stores


class LoopAccesses:
    def __init__(self, loop: ops.Structure) -> None:
        self.loop = loop
        self.inside: set[Op] = set(loop.body.indices)
        self.used: set[Op] = set()
        self.deactivates = False
        self.by_resource: defaultdict[object, list[ops.Access]] = defaultdict(list)
        for op in loop.body.walk():
            self.inside.add(op)
            self.used.update(op.args)
            for region in op.regions:
                self.inside.update(region.indices)
            self.deactivates |= isinstance(op, ops.Deactivate)
            if isinstance(op, ops.Access):
                self.by_resource[op.place.resource].append(op)

    def is_invariant(self, access: ops.Access) -> bool:
        """Whether it names the same cell in every iteration."""
        return self.inside.isdisjoint(indices_of(access))

    def reduction_op(self, accesses: list[ops.Access]) -> str | None:
        """The kind of atomic that these all are, if nothing looks at a result. Their order is then free."""
        if self.deactivates and is_sparse(accesses[0].place):
            return None
        kinds = {op.kind if isinstance(op, ops.Atomic) and op not in self.used else None for op in accesses}
        return kinds.pop() if len(kinds) == 1 else None

    @cached_property
    def body(self) -> LoopBody:
        return LoopBody(self.loop)

    def writes_are_disjoint(self, accesses: list[ops.Access]) -> bool:
        """Whether two iterations never write one cell."""
        return writes_are_disjoint(self.body, accesses)
