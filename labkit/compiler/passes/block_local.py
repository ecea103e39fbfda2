"""Takes the caching hints out of a kernel."""

from labkit.compiler.ir import ops
from labkit.compiler.ir.ops import Kernel, Op
from labkit.compiler.ir.rewriter import Rewriter


class _Dropping(Rewriter):
    def rewrite(self, op: Op) -> Op | None:
        return self.value(op.args[0]) if isinstance(op, ops.Expect) else super().rewrite(op)


def drop_hints(kernel: Kernel) -> Kernel:
    return _Dropping().run(kernel) if any(type(op) is ops.Expect for op in kernel.body.walk()) else kernel
