"""Simplification: the builder's folding again, with what is now known about control flow.

It runs on whole accesses, and again after they are lowered.
"""

from collections.abc import Callable

from labkit.compiler.analysis import cost
from labkit.compiler.analysis.loop_patterns import is_left
from labkit.compiler.ir import ops
from labkit.compiler.ir.int_info import info_of, linear_form
from labkit.compiler.ir.ops import Kernel, Op, Region
from labkit.compiler.ir.places import is_sparse
from labkit.compiler.ir.rewriter import Rewriter
from labkit.compiler.passes.dead_code import remove_dead_code
from labkit.compiler.schedule import cost_model

_SPECULATED = (ops.Arith, ops.Var, ops.Get, ops.Set, ops.If)


def simplify(kernel: Kernel) -> Kernel:
    """Simplify a kernel, and again if flattening or unrolling has uncovered more to fold."""
    for _ in range(2):
        simplifier = _Simplifier()
        kernel = remove_dead_code(simplifier.run(kernel))
        if not simplifier.changed_control:
            break
    return kernel


def hoist_invariants(rewriter: Rewriter, loop: ops.Structure) -> None:
    """Emit before a loop what each iteration would compute alike. The builder then merges the two.

    A whole `Load` is safe anywhere. A `Read` is not, and a `Loop` may be waiting for a cell to change.
    """
    movable = (ops.Arith, ops.Get) if isinstance(loop, ops.Loop) else (ops.Arith, ops.Get, ops.Load)
    written = loop.effects().writes
    varies: set[Op] = set(loop.body.indices)
    span = rewriter.b.span
    for op in loop.body.ops:
        if isinstance(op, movable) and varies.isdisjoint(op.args) and written.isdisjoint(op.effects().reads):
            rewriter.b.span = op.span
            rewriter.values[op] = rewriter.rewrite(op) or op
        else:
            varies.add(op)
    rewriter.b.span = span


def _hoist_fixed_loads(
    rewriter: Rewriter, loop: ops.Structure, written: frozenset[object], own: frozenset[Op]
) -> None:
    """Emit before a loop its loads of one dense cell that is not `written`, even those in its branches.

    A `Loop` may be waiting for Python to change a cell, so it keeps those that are no iteration's own.
    """
    inside = loop.body.walk()
    local, invariant = {*inside, *loop.body.indices}, set[Op]()
    local.update(index for op in inside for region in op.regions for index in region.indices)

    def emit(op: Op) -> None:
        if op in invariant:
            invariant.remove(op)
            for arg in op.args:
                emit(arg)
            rewriter.b.span = op.span
            rewriter.values[op] = rewriter.rewrite(op) or op

    for op in inside:
        is_fixed = type(op) is ops.Load and not is_sparse(op.place) and written.isdisjoint(op.effects().reads)
        is_fixed = is_fixed and (isinstance(loop, ops.For) or not own.isdisjoint(op.args))
        if (is_fixed or type(op) is ops.Arith) and local.isdisjoint(op.args):
            local.remove(op)
            invariant.add(op)
    # A `Loop` with an exit that no iteration affects may be waiting for another thread to change a cell.
    waits = {op.label for op in (loop, *inside) if isinstance(op, ops.Loop)}
    branches = (op for op in inside if isinstance(op, ops.If) and op.args[0] in invariant)
    guarded = (each for op in branches for region in op.regions for each in region.ops)
    if any(isinstance(op, ops.Leave) and op.label in waits for op in guarded):
        return
    span = rewriter.b.span
    for op in inside:
        if type(op) is ops.Load:
            emit(op)
    rewriter.b.span = span


def _is_cheap_to_speculate(branch: ops.If) -> bool:
    """Whether both sides can run unconditionally. It stops early, so deep nests stay linear."""
    work, pending = 0, list(branch.regions)
    while pending:
        for op in pending.pop().ops:
            work += cost.weight(op) if isinstance(op, ops.Arith) else 0
            if work > cost_model.MAX_SPECULATED_WORK or not isinstance(op, _SPECULATED):
                return False
            pending += op.regions
    return True


def flatten(rewriter: Rewriter, branch: ops.If, side: Callable[[Region, Op], None]) -> None:
    """Run both sides of a branch, and select what they assign. `side` emits one, given its condition."""
    b, condition = rewriter.b, rewriter.value(branch.args[0])
    inside = [inner for region in branch.regions for inner in region.walk()]
    assigned = dict.fromkeys(inner.args[0] for inner in inside if type(inner) is ops.Set)
    variables = [rewriter.value(var) for var in assigned if var not in inside]
    before = [b.get(var) for var in variables]
    side(branch.regions[0], condition)
    taken = [b.get(var) for var in variables]
    for var, value in zip(variables, before, strict=True):
        b.set(var, value)
    side(branch.regions[1], b.arith("not", condition))
    for var, value in zip(variables, taken, strict=True):
        b.set(var, b.select(condition, value, b.get(var)))


def _writes_cell(op: Op) -> bool:
    return isinstance(op, ops.Store | ops.Atomic)


class _Simplifier(Rewriter):
    changed_control = False
    serial_depth = 0
    shared: frozenset[object] = frozenset()  # The locals from outside that the open parallel loop writes.
    written: frozenset[object] = frozenset()  # All that it writes, which another thread may do at any time.
    indices: frozenset[Op] = frozenset()  # Its own.

    def rewrite(self, op: Op) -> Op | None:
        if not op.regions:
            return super().rewrite(op)
        match op:
            case ops.Parallel():
                outer = self.shared, self.written, self.indices
                self.indices |= set(op.body.indices)
                self.shared |= op.effects().writes - set(op.body.walk())
                self.written |= op.effects().writes
                super().rewrite(op)
                self.shared, self.written, self.indices = outer
                return None
            case ops.If() if type(self.value(op.args[0])) is not ops.Const:
                if not self.shared.isdisjoint(op.effects().writes):
                    return super().rewrite(op)  # Every iteration would write the local, over the others.
                if _is_cheap_to_speculate(op):
                    self.changed_control = True
                    flatten(self, op, lambda region, _: self.inline(region))
                    return None
            case ops.Block() if type(op) is ops.Block and not is_left(op):
                self.inline(op.body)
                return None
            case ops.For() if self.is_short(op):
                self.unroll(op)
                return None
            case ops.For() | ops.Loop():
                hoist_invariants(self, op)
                _hoist_fixed_loads(self, op, self.written | op.effects().writes, self.indices)
                self.serial_depth += 1
                if isinstance(op, ops.For) and (trips := self.bounded_trips(*self.args(op))):
                    self.count_from_zero(op, trips)
                else:
                    super().rewrite(op)
                self.serial_depth -= 1
                return None
        return super().rewrite(op)

    def bounded_trips(self, begin: Op, end: Op) -> Op | None:
        """The trips of `range(x, x + c)` or `range(x, min(x + c, y))`, where `x` is not a constant."""
        b, start = self.b, linear_form(begin, exact=True)
        limits = end.args if isinstance(end, ops.Arith) and end.kind == "min" else (end,)
        for limit in limits if start.terms else ():
            form = linear_form(limit, exact=True)
            if form.terms == start.terms and 0 < (most := form.constant - start.constant) <= begin.dtype.max:
                if limit is end:
                    return b.const(most, begin.dtype)
                if info_of(end).low - info_of(begin).high >= begin.dtype.min and begin.dtype.is_signed:
                    return b.arith("min", b.sub(end, begin), most)
        return None

    def count_from_zero(self, loop: ops.For, trips: Op) -> None:
        """The analyses then see that the index is `begin` plus a bounded counter, as in a tile."""
        b, (begin, end) = self.b, self.args(loop)
        self.changed_control = True
        with b.for_(b.const(0, begin.dtype), trips, loop.label, self.only_read(loop)) as counter:
            index = b.add(begin, counter)
            if type(trips) is not ops.Const:
                b.assume(b.arith("lt", index, end))
            self.loop_body(loop, (index,))

    def is_short(self, loop: ops.For) -> bool:
        trips = cost.constant_trips(loop.clone(self.args(loop)))
        if trips is None or trips > cost_model.MAX_UNROLLED_TRIPS or is_left(loop):
            return False
        if (
            self.serial_depth
            and trips >= cost_model.MIN_INNER_TRIPS
            and any(map(_writes_cell, loop.body.ops))
        ):
            return False  # Until it is lowered, it may take the lanes, or keep its cell in a local.
        return trips <= 1 or trips * cost.work(loop.body) <= cost_model.MAX_UNROLLED_WORK

    def unroll(self, loop: ops.For) -> None:
        self.changed_control = True
        begin, end = self.args(loop)
        for index in range(info_of(begin).low, info_of(end).low):
            self.loop_body(loop, (self.b.const(index, begin.dtype),))
