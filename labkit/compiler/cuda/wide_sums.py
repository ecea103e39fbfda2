"""Sums in f64 where a loop adds many narrower floats to each cell of a field, as a histogram does.

An f32 cell stops growing at 2**24 times its terms. It runs after demotion, on whole accesses.
"""

from labkit.base.scalars import f16, f32, f64
from labkit.compiler.ir import ops
from labkit.compiler.ir.ops import Kernel, Op
from labkit.compiler.ir.places import FieldPlace, base_name
from labkit.compiler.ir.remarks import Kind
from labkit.compiler.ir.rewriter import Rewriter
from labkit.compiler.passes.reductions.copies import SumCopies, sums_of


def widen_long_sums(kernel: Kernel) -> Kernel:
    if not any(isinstance(op, ops.Parallel) and _long_sums(op) for op in kernel.body.walk()):
        return kernel
    return _Widening().run(kernel)


def _long_sums(loop: ops.Parallel) -> list[FieldPlace]:
    return [each.place for each in sums_of(loop) if each.place.dtype in (f16, f32) and each.is_long]


class _Widening(Rewriter):
    copies: SumCopies

    def rewrite(self, op: Op) -> Op | None:
        if isinstance(op, ops.Task):
            self.copies = SumCopies(dict.fromkeys(_long_sums(op.loop) if op.loop else [], f64))
            self.buffers += self.copies.buffers
            super().rewrite(op)
            for group in self.copies.groups:
                with self.b.task():
                    self.copies.merge(self.b, group)
            return None
        if isinstance(op, ops.Atomic) and op.place in self.copies.of:
            self.remark(Kind.WIDE_COPY, base_name(op.place))
            value, *cell = self.args(op)
            return self.copies.add(self.b, op, value, cell)
        return super().rewrite(op)
