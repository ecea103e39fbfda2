"""What the iterations of a parallel loop do to memory, and which cells they have to themselves."""

from collections import defaultdict

from labkit.compiler.ir import ops
from labkit.compiler.ir.facts import facts_of, linear_form
from labkit.compiler.ir.ops import Op
from labkit.compiler.ir.places import ArrayPlace, Buffer, FieldPlace, TablePlace, is_sparse


def indices_of(access: ops.Access) -> tuple[Op, ...]:
    """The indices of a whole access."""
    return access.args if isinstance(access, ops.Load) else access.args[1 : 1 + access.place.ndim]


def is_swap(op: Op) -> bool:
    return isinstance(op, ops.Updating) and op.kind == "swap"


def changed_trees(loop: ops.Parallel) -> set[Buffer]:
    """Those in which the loop activates, deactivates or appends."""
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

    def blind_kind(self, accesses: list[ops.Access]) -> str | None:
        """The kind of atomic that these all are, if nothing looks at a result. Their order is then free."""
        if self.deactivates and is_sparse(accesses[0].place):
            return None
        kinds = {op.kind if isinstance(op, ops.Atomic) and op not in self.used else None for op in accesses}
        return kinds.pop() if len(kinds) == 1 else None

    def are_owned(self, accesses: list[ops.Access]) -> bool:
        """Whether two iterations never write one cell. Assumes that index arithmetic does not overflow."""
        writes = [op for op in accesses if not isinstance(op, ops.Load)]
        places = {op.place for op in writes}
        if len(places) != 1 or any(isinstance(p, ArrayPlace) and p.strides is not None for p in places):
            return False
        if any(map(is_swap, writes)):
            return False
        unknown = {index for index in self.loop.body.indices if _spread(index)}
        for axis in zip(*map(indices_of, writes), strict=True):
            unknown -= self.recoverable(axis)
        return not unknown

    def recoverable(self, subscripts: tuple[Op, ...]) -> set[Op]:
        """The loop indices that can be told from the value of any one of these subscripts.

        Each must be `sum(k * index) + invariant + noise`, with the same factors and invariant part,
        and each factor must exceed what the smaller terms and the noise can add.
        """
        if (table := _distinct_table(subscripts[0])) and all(_distinct_table(s) is table for s in subscripts):
            return self.recoverable(tuple(subscript.args[0] for subscript in subscripts))
        shapes, lows, highs = [], [], []
        for subscript in subscripts:
            form = linear_form(_unwidened(subscript), exact=False)
            noise = {
                t: k for t, k in form.terms.items() if t in self.inside and t not in self.loop.body.indices
            }
            shapes.append({term: k for term, k in form.terms.items() if term not in noise})
            ends = [sorted(k * end for end in facts_of(term)[:2]) for term, k in noise.items()]
            lows.append(form.constant + sum(low for low, _ in ends))
            highs.append(form.constant + sum(high for _, high in ends))
        if any(shape != shapes[0] for shape in shapes):
            return set()
        factors = {term: abs(k) for term, k in shapes[0].items() if term in self.inside}
        reach = max(highs) - min(lows)
        for index in sorted(factors, key=factors.__getitem__):
            if factors[index] <= reach:
                return set()
            reach += factors[index] * _spread(index)
        return set(factors)


def _distinct_table(op: Op) -> TablePlace | None:
    """The table that `op` is loaded from, if the value tells the index."""
    if type(op) is ops.Load and isinstance(op.place, TablePlace) and op.place.distinct:
        index = facts_of(op.args[0])
        return op.place if index.low >= 0 and index.high < op.place.layout.cells else None
    return None


def _spread(index: Op) -> int:
    return facts_of(index).high - facts_of(index).low


def _unwidened(op: Op) -> Op:
    while isinstance(op, ops.Arith) and op.kind == "cast" and facts_of(op).exact:
        op = op.args[0]
    return op
