"""Loop fusion: joins consecutive parallel loops over one large range, so that their fields pass by once.

It is legal where the joined loop has no dependence between its iterations. It runs before tasks are split.
"""

from dataclasses import replace

from labkit.compiler.analysis import cost
from labkit.compiler.analysis.dependence import dependences, writes_are_disjoint
from labkit.compiler.analysis.references import LoopBody
from labkit.compiler.ir import ops
from labkit.compiler.ir.int_info import constant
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
        if type(op) is not ops.Arith:
            last = len(members) if isinstance(op, ops.Parallel) else None
        members.append(op)
    if len(members) == len(kernel.body.ops):
        return kernel
    return remove_dead_code(Rewriter().run(replace(kernel, body=Region(members), remarks=tuple(remarks))))


def _joined(first: ops.Parallel, second: ops.Parallel) -> ops.Parallel | None:
    if _order(first) != _order(second) or not (_is_simple(first) and _is_simple(second)):
        return None
    shared = sum(place.dtype.nbytes for place in _places(first) & _places(second))
    is_small = cost.size(first.body) + cost.size(second.body) <= cost_model.LARGE_BODY
    if not is_small or shared * (cost.constant_trips(first) or 0) < cost_model.MIN_FUSED_BYTES:
        return None
    copier = Rewriter()
    with copier.parallel_like(first) as indices:
        copier.loop_body(first, indices)
        copier.loop_body(second, indices)
    both = copier.b.body.ops[-1]
    assert isinstance(both, ops.Parallel)
    both.span = first.span
    # Two updates of one cell commute, but in one loop they would stay atomic.
    body = LoopBody(both)
    return None if any(dependences(body)) or not _owns_its_updates(both, body) else both


def _order(loop: ops.Parallel) -> object:
    """Equal for loops that visit the same indices in the same way."""
    layout = loop.follows and loop.follows.layout
    order = (
        None if not layout or layout.is_row_major else [(each.extents, each.morton) for each in layout.levels]
    )
    return [(constant(bound), bound.dtype) for bound in loop.args], order, loop.plan, loop.vectorize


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
