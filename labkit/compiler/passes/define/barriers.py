"""Tells each barrier and fence what the threads of its loop write, so that no load moves across it."""

from labkit.compiler.ir import ops, simt
from labkit.compiler.ir.ops import Kernel, Op
from labkit.compiler.ir.rewriter import Rewriter


def order_memory_at_barriers(kernel: Kernel) -> Kernel:
    return _Ordering().run(kernel)


class _Ordering(Rewriter):
    written: frozenset[object] = frozenset()

    def only_read(self, loop: Op) -> frozenset[object]:
        return super().only_read(loop) - self.written

    def rewrite(self, op: Op) -> Op | None:
        if isinstance(op, ops.Parallel):
            accesses = [each for each in op.body.walk() if isinstance(each, ops.Access | ops.TreeOp)]
            self.written = ops.combined_effects([each.effects() for each in accesses]).writes
        elif isinstance(op, simt.ORDER_MEMORY):
            return self.b.emit(op.clone(self.args(op), resources=self.written))
        elif isinstance(op, ops.Load) and simt.is_shared(op) and op.place not in self.written:
            return self.b.const(0, op.dtype)  # Or it would be hoisted out of the loop, which owns the memory.
        return super().rewrite(op)
