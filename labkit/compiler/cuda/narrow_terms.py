"""Gives a reduction's f32 and f16 terms to it as they are, and not as f64, which most GPUs compute slowly.

The printer keeps a sum with such terms in a `PairSum` of `labkit.cuh`. No other code accepts the result.
"""

from labkit.base.scalars import f32, f64
from labkit.compiler.ir import ops
from labkit.compiler.ir.ops import Op, Region
from labkit.compiler.passes.dead_code import live_part


def narrow_terms(task: ops.Task) -> ops.Task:
    if not any(map(_narrow_term, task.body.walk())):
        return task
    return task.with_regions(live_part(_narrowed(task.body)))


def pair_sums(task: ops.Task) -> set[Op]:
    """The accumulators that have a narrow term."""
    updates = (op.args for op in task.body.walk() if isinstance(op, ops.Accumulate))
    return {accumulator for accumulator, term in updates if term.dtype is not accumulator.dtype}


def _narrow_term(op: Op) -> Op | None:
    match op:
        case ops.Accumulate(args=(ops.Accumulator(kind="add"), term)) if term.dtype is f64:
            if isinstance(term, ops.Const) and f32.wrap(term.value) == term.value:
                return ops.Const(f32, value=term.value)
            if isinstance(term, ops.Arith) and term.kind == "cast" and term.args[0].dtype.is_float:
                return term.args[0]
    return None


def _narrowed(region: Region) -> Region:
    def rewrite(op: Op) -> Op:
        if isinstance(op, ops.Structure):
            return op.with_regions(*map(_narrowed, op.regions))
        term = _narrow_term(op)
        return op.clone((op.args[0], term)) if term else op

    return Region([*map(rewrite, region.ops)], region.indices)
