"""Under `fast_math`, divides a vector by a power of a length with one division instead of one each.

The divider is what limits loops such as gravity's `d / d.norm() ** 3`. The quotients may be one more rounding
off, so this is kept to divisors that a root or a power has rounded already.
"""

from itertools import groupby

import numpy as np

from labkit.compiler.ir import ops
from labkit.compiler.ir.ops import Kernel, Op, Region
from labkit.compiler.ir.rewriter import Rewriter
from labkit.compiler.passes.dead_code import remove_dead_code


def share_reciprocals(kernel: Kernel) -> Kernel:
    runs = {
        run[0]: run
        for op in kernel.body.walk()
        if isinstance(op, ops.For | ops.Loop | ops.Parallel)
        for run in _runs(op.body)
    }
    return remove_dead_code(_Sharing(runs).run(kernel)) if runs else kernel


def _has_root(op: Op, depth: int = 6) -> bool:
    if not isinstance(op, ops.Arith) or not depth:
        return False
    keeps_it = op.kind in ("mul", "add", "max", "min", "abs")
    return op.kind in ("sqrt", "pow") or (keeps_it and any(_has_root(arg, depth - 1) for arg in op.args))


def _runs(region: Region) -> list[list[Op]]:
    """Successive independent divisions by one divisor."""
    found = [run for op in region.ops for inner in op.regions for run in _runs(inner)]
    for divisor, group in groupby(region.ops, lambda op: getattr(op, "kind", "") == "div" and op.args[1]):
        run = list(group)
        if divisor and len(run) > 1 and _has_root(divisor) and all(op.args[0] not in run for op in run):
            found.append(run)
    return found


class _Sharing(Rewriter):
    def __init__(self, runs: dict[Op, list[Op]]) -> None:
        super().__init__()
        self.runs = runs
        self.members = {op for run in runs.values() for op in run}

    def rewrite(self, op: Op) -> Op | None:
        if op not in self.runs:
            return None if op in self.members else super().rewrite(op)
        b, run, divisor = self.b, self.runs[op], self.value(op.args[1])
        match divisor:
            case ops.Arith(
                kind="mul", args=(ops.Arith(kind="mul", args=(x, y)), ops.Arith(kind="sqrt") as root)
            ):
                divisor = b.mul(root.args[0], root) if x is y is root else divisor
        factor = b.var("reciprocal", b.arith("div", 1, divisor))
        dividends = [b.var("dividend", self.value(each.args[0])) for each in run]
        # Outside this range the reciprocal overflows or is flushed, where the quotient may do neither.
        tiny, size = float(np.finfo(op.dtype.numpy).tiny), b.arith("abs", divisor)
        with b.if_(b.arith("or", b.arith("lt", size, tiny), b.arith("lt", 1 / tiny, size))):
            b.set(factor, b.const(1, op.dtype))
            for dividend in dividends:
                b.set(dividend, b.arith("div", b.get(dividend), divisor))
        for each, dividend in zip(run, dividends, strict=True):
            self.values[each] = b.mul(b.get(dividend), b.get(factor))
        return None
