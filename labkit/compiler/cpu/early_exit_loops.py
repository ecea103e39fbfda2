"""Lets lanes run ahead in a loop that searches: one whose iterations do nothing until the last.

    for group in ...:                      # Whole groups of iterations.
      parallel: look for the first iteration of the group that would stop; leave if there is one
    for i in range(that iteration, end):   # The loop as written.

No op traps, so looking past the last iteration is harmless.
"""

from labkit.base.scalars import i32, i64, void
from labkit.compiler.ir import ops
from labkit.compiler.ir.int_info import info_of
from labkit.compiler.ir.loop_bounds import extent
from labkit.compiler.ir.loop_plan import LoopPlan
from labkit.compiler.ir.ops import Label, Op
from labkit.compiler.ir.rewriter import Rewriter
from labkit.compiler.schedule.cost_model import SEARCH_GROUP


def first_stop(rewriter: Rewriter, loop: ops.For, plan: LoopPlan) -> Op:
    """Emit the look ahead, and give an iteration before which none stops the loop or fails a check."""
    b, (begin, end), (index,) = rewriter.b, rewriter.args(loop), loop.body.indices
    known, start, label = info_of(index), b.var("start", begin), Label("search")
    with b.for_(b.const(0, i64), b.arith("floordiv", extent(b, begin, end), SEARCH_GROUP), label) as group:
        first = b.add(begin, b.cast(b.mul(group, SEARCH_GROUP), index.dtype))
        # The clamp changes nothing, but tells the index analysis what it knew of the loop's own index.
        first = b.arith("min", b.arith("max", first, known.low), known.high - SEARCH_GROUP + 1)
        earliest = b.append(ops.Accumulator(i32, kind="min"))
        with b.parallel([(b.const(0, i32), b.const(SEARCH_GROUP, i32))], plan) as (lane,):
            rewriter.values[index] = b.add(first, b.cast(lane, index.dtype))
            goes_on = []
            for op in loop.body.ops:
                b.span = op.span
                if isinstance(op, ops.Check):
                    goes_on.append(rewriter.value(op.args[0]))
                elif isinstance(op, ops.If):
                    goes_on.append(b.arith("not", rewriter.value(op.args[0])))
                else:
                    rewriter.values[op] = rewriter.rewrite(op) or op
            b.emit(ops.Accumulate(void, (earliest, b.select(b.all(goes_on), SEARCH_GROUP, lane))))
        b.span = loop.span
        skipped = b.emit(ops.Total(i32, (earliest,)))
        b.set(start, b.add(first, b.cast(skipped, index.dtype)))
        with b.if_(b.arith("lt", skipped, SEARCH_GROUP)):
            b.leave(label)
    return b.arith("max", b.get(start), known.low)
