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
from labkit.compiler.ir.ops import Label, Op
from labkit.compiler.ir.rewriter import Rewriter

GROUP = 16


def is_search(loop: ops.Structure) -> bool:
    if not (isinstance(loop, ops.For) and loop.body.ops):
        return False
    *tests, last = loop.body.ops
    if not isinstance(last, ops.If) or last.regions[1].ops or not last.body.ops:
        return False
    only_looks = all(isinstance(op, ops.Arith | ops.Get | ops.Load | ops.Check) for op in tests)
    index = info_of(loop.body.indices[0])
    return only_looks and isinstance(last.body.ops[-1], ops.Leave) and index.high - index.low >= GROUP


def first_stop(rewriter: Rewriter, loop: ops.For) -> Op:
    """Emit the look ahead, and give an iteration before which none stops the loop or fails a check."""
    b, (begin, end), (index,) = rewriter.b, rewriter.args(loop), loop.body.indices
    known, start, label = info_of(index), b.var("start", begin), Label("search")
    with b.for_(b.const(0, i64), b.arith("floordiv", extent(b, begin, end), GROUP), label) as group:
        first = b.add(begin, b.cast(b.mul(group, GROUP), index.dtype))
        # The clamp changes nothing, but tells the index analysis what it knew of the loop's own index.
        first = b.arith("min", b.arith("max", first, known.low), known.high - GROUP + 1)
        earliest = b.append(ops.Accumulator(i32, kind="min"))
        with b.parallel([(b.const(0, i32), b.const(GROUP, i32))], threads=1) as (lane,):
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
            b.emit(ops.Accumulate(void, (earliest, b.select(b.all(goes_on), GROUP, lane))))
        b.span = loop.span
        skipped = b.emit(ops.Total(i32, (earliest,)))
        b.set(start, b.add(first, b.cast(skipped, index.dtype)))
        with b.if_(b.arith("lt", skipped, GROUP)):
            b.leave(label)
    return b.arith("max", b.get(start), known.low)
