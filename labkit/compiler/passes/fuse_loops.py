"""Loop fusion: joins consecutive parallel loops over one large range, so that their fields pass by once.

It is legal where the joined loop has no dependence between its iterations. The ranges may differ by a border,
which a body then tests for. It runs before tasks are split.
"""

from dataclasses import replace
from itertools import cycle

from labkit.compiler.analysis import cost
from labkit.compiler.analysis.dependence import dependences, writes_are_disjoint
from labkit.compiler.analysis.references import LoopBody
from labkit.compiler.ir import ops
from labkit.compiler.ir.builder import Builder
from labkit.compiler.ir.int_info import info_of
from labkit.compiler.ir.ops import Kernel, Op, Region
from labkit.compiler.ir.places import FieldPlace, Place, is_packed, is_sparse
from labkit.compiler.ir.remarks import Kind, Remark
from labkit.compiler.ir.rewriter import Rewriter
from labkit.compiler.passes.dead_code import remove_dead_code
from labkit.compiler.schedule import cost_model

# No print or check, whose order would show, and no inner loop, which may want the lanes.
_FUSIBLE = (ops.Arith, ops.Load, ops.Store, ops.Atomic, ops.If, ops.Var, ops.Get, ops.Set)


def fuse_loops(kernel: Kernel) -> Kernel:
    members: list[Op] = []
    remarks, last = list(kernel.remarks), None  # The position of the loop that the next one may join.
    for op in kernel.body.ops:
        earlier = None if last is None else members[last]
        if (
            isinstance(op, ops.Parallel)
            and isinstance(earlier, ops.Parallel)
            and (both := _joined(earlier, op))
        ):
            members.remove(earlier)
            remarks.append(Remark.of(Kind.LOOPS_FUSED, op.span, line=earlier.span and earlier.span.line))
            op = both
        if not _commutes(op, earlier):
            last = len(members) if isinstance(op, ops.Parallel) else None
        members.append(op)
    if len(members) == len(kernel.body.ops):
        return kernel
    return remove_dead_code(Rewriter().run(replace(kernel, body=Region(members), remarks=tuple(remarks))))


def _commutes(op: Op, loop: Op | None) -> bool:
    """Whether the loop before an op may run after it instead."""
    if type(op) is ops.Load and loop:
        return loop.effects().writes.isdisjoint(op.effects().reads)
    return type(op) is ops.Arith


def _joined(first: ops.Parallel, second: ops.Parallel) -> ops.Parallel | None:
    if _order(first) != _order(second) or not (_is_simple(first) and _is_simple(second)):
        return None
    copier = Rewriter()
    if (whole := _enclosing(copier.b, first, second)) is None:
        return None
    shared = sum(place.dtype.nbytes for place in _places(first) & _places(second))
    is_small = cost.size(first.body) + cost.size(second.body) <= cost_model.LARGE_BODY
    if not is_small or shared * (cost.constant_trips(first) or 0) < cost_model.MIN_FUSED_BYTES:
        return None
    b = copier.b
    b.span = first.span
    with copier.parallel_like(whole) as indices:
        for loop in first, second:
            limits = [(info_of(begin).low, info_of(end).low - 1) for begin, end in loop.bounds]
            with b.if_(b.all([b.within(index, *each) for index, each in zip(indices, limits, strict=True)])):
                copier.loop_body(loop, indices)
    both = b.body.ops[-1]
    assert isinstance(both, ops.Parallel)
    # Two updates of one cell commute, but in one loop they would stay atomic.
    body = LoopBody(both)
    return None if any(dependences(body)) or not _owns_its_updates(both, body) else both


def _enclosing(b: Builder, first: ops.Parallel, second: ops.Parallel) -> ops.Parallel | None:
    """`first`, with bounds that take in those of `second`. None if either would idle for much of that."""
    trips = [cost.constant_trips(each) or 0 for each in (first, second)]
    if not all(trips):
        return None
    ends = zip(cycle((min, max)), first.args, second.args, strict=False)
    bounds = tuple(b.const(pick(info_of(x).low, info_of(y).low), x.dtype) for pick, x, y in ends)
    whole = first.clone(bounds)
    if (most := cost.constant_trips(whole) or 0) == min(trips):
        return first
    is_close = _tree_order(first) is None and min(trips) >= cost_model.MIN_FUSED_OVERLAP * most
    return whole.clone(bounds, follows=None) if is_close else None


def _order(loop: ops.Parallel) -> object:
    """Equal for loops that visit their indices in the same way."""
    return [bound.dtype for bound in loop.args], _tree_order(loop), loop.plan, loop.vectorize


def _tree_order(loop: ops.Parallel) -> object:
    """None for row-major order."""
    layout = loop.follows and loop.follows.layout
    if not layout or layout.is_row_major:
        return None
    return [(each.extents, each.morton) for each in layout.levels]


def _places(loop: ops.Parallel) -> set[Place]:
    return {op.place for op in loop.body.walk() if isinstance(op, ops.Access)}


def _is_simple(loop: ops.Parallel) -> bool:
    inside, places = loop.body.walk(), {*_places(loop), *filter(None, [loop.follows])}
    sets_outer_local = any(type(op) is ops.Set and op.args[0] not in inside for op in inside)
    return (
        all(isinstance(op, _FUSIBLE) for op in inside)
        and all(type(each) is FieldPlace and not (is_sparse(each) or is_packed(each)) for each in places)
        and loop.caching == ops.NO_CACHING
        and not (sets_outer_local or loop.block_threads or loop.is_serial)
    )


def _owns_its_updates(loop: ops.Parallel, body: LoopBody) -> bool:
    updated = {op.place for op in loop.body.walk() if isinstance(op, ops.Atomic) and op.place.ndim}
    accesses = [op for op in loop.body.walk() if isinstance(op, ops.Access)]
    return all(writes_are_disjoint(body, [op for op in accesses if op.place is place]) for place in updated)
