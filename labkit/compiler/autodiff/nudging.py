"""Chooses between the two values of each `Nudged`: the exact one, and the one that derivatives need."""

from dataclasses import replace

from labkit.compiler.autodiff.activity import Activity
from labkit.compiler.autodiff.arguments import extra_array
from labkit.compiler.autodiff.markers import Nudged, Pairs
from labkit.compiler.ir.ops import Kernel, Op
from labkit.compiler.ir.rewriter import Rewriter
from labkit.types.scalars import f64


def settle_unneeded(kernel: Kernel, pairs: Pairs) -> Kernel:
    """Take the exact value where no derivative needs the other."""
    if not may_nudge(kernel):
        return kernel
    return _Settling(Activity(kernel, pairs).active).run(kernel)


def may_nudge(kernel: Kernel) -> bool:
    return any(type(op) is Nudged for op in kernel.body.walk())


def nudged(kernel: Kernel) -> Kernel:
    return _Nudging().run(kernel) if may_nudge(kernel) else kernel


def exact(kernel: Kernel) -> Kernel:
    """The kernel gains an array of one cell, which it sets to 1 if a nudged value would have differed."""
    reporting = _Reporting()
    return reporting.run(replace(kernel, buffers=(*kernel.buffers, reporting.differs.buffer)))


class _Settling(Rewriter):
    def __init__(self, active: set[Op]) -> None:
        super().__init__()
        self.active = active

    def rewrite(self, op: Op) -> Op | None:
        if type(op) is Nudged and self.active.isdisjoint(op.args[2:]):
            return self.value(op.args[0])
        return super().rewrite(op)


class _Nudging(Rewriter):
    def rewrite(self, op: Op) -> Op | None:
        return self.value(op.args[1]) if type(op) is Nudged else super().rewrite(op)


class _Reporting(Rewriter):
    adds_writes = True

    def __init__(self) -> None:
        super().__init__()
        self.differs = extra_array("nudged")

    def rewrite(self, op: Op) -> Op | None:
        if type(op) is not Nudged:
            return super().rewrite(op)
        b, (value, moved, *_) = self.b, self.args(op)
        with b.if_(b.arith("ne", value, moved)):
            b.store(self.differs, [], b.const(1, f64))
        return value
