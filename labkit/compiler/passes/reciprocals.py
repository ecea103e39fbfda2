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


def share_reciprocals(kernel: Kernel, *, flushes: bool = False) -> Kernel:
    """`flushes` says that the target turns subnormal results into zero."""
    runs = {
        run[0]: run
        for op in kernel.body.walk()
        if isinstance(op, ops.For | ops.Loop | ops.Parallel)
        for run in _runs(op.body)
    }
    return (
        remove_dead_code(_Sharing(runs, flushes and not kernel.needs_subnormals).run(kernel))
        if runs
        else kernel
    )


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
    def __init__(self, runs: dict[Op, list[Op]], flushes: bool) -> None:
        super().__init__()
        self.runs, self.flushes = runs, flushes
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
        factor, dividends = b.arith("div", 1, divisor), [self.value(each.args[0]) for each in run]
        if (is_extreme := self.is_extreme(divisor)) is not None:
            factor, *dividends = self.divided_if(is_extreme, divisor, factor, dividends)
        self.values.update(zip(run, [b.mul(dividend, factor) for dividend in dividends], strict=True))
        return None

    def is_extreme(self, divisor: Op) -> Op | None:
        """Whether the reciprocal overflows or is flushed, where the quotient may do neither."""
        b, tiny = self.b, float(np.finfo(divisor.dtype.numpy).tiny)
        match divisor:
            case ops.Arith(kind="sqrt") if divisor.dtype.bits >= 32:
                return None
            case ops.Arith(kind="mul", args=(square, ops.Arith(kind="sqrt", args=(same,)))) if (
                square is same and self.flushes and divisor.dtype.bits >= 32
            ):
                # A flushed product is never subnormal, and this test need not wait for the root.
                return b.arith("lt", 0.99 * tiny ** (-2 / 3), square)
        size = b.arith("abs", divisor)
        return b.arith("or", b.arith("lt", size, tiny), b.arith("lt", 1 / tiny, size))

    def divided_if(self, condition: Op, divisor: Op, reciprocal: Op, dividends: list[Op]) -> list[Op]:
        """The reciprocal and the dividends, or under the condition, 1 and the quotients."""
        b = self.b
        factor, *parts = [b.var("reciprocal", reciprocal), *(b.var("dividend", each) for each in dividends)]
        with b.if_(condition):
            b.set(factor, b.const(1, divisor.dtype))
            for part in parts:
                b.set(part, b.arith("div", b.get(part), divisor))
        return [b.get(var) for var in (factor, *parts)]
