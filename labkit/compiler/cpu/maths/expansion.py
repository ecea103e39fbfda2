"""The pass that replaces each transcendental op by its formula."""

from collections.abc import Callable

from labkit.base.scalars import f16, f32
from labkit.compiler.cpu.maths import exponential, inverse_trigonometric, logarithm, power, trigonometric
from labkit.compiler.cpu.maths.value import Value
from labkit.compiler.ir.ops import Arith, Const, Kernel, Op
from labkit.compiler.ir.rewriter import Rewriter

_FORMULAS: dict[str, Callable[..., Value]] = {
    "sin": trigonometric.sin,
    "cos": trigonometric.cos,
    "tan": trigonometric.tan,
    "asin": inverse_trigonometric.asin,
    "acos": inverse_trigonometric.acos,
    "atan2": inverse_trigonometric.atan2,
    "tanh": exponential.tanh,
    "exp": exponential.exp,
    "log": logarithm.log,
    "pow": power.power,
}


def expand_maths(kernel: Kernel) -> Kernel:
    """Expand the transcendental ops of scalar IR. Run it once, before the vectorizer.

    Only `sin`, `cos` and `tan` remain, each in a branch that huge arguments alone take.
    """
    if any(type(op) is Arith and op.kind in _FORMULAS for op in kernel.body.walk()):
        return _Expander().run(kernel)
    return kernel


class _Expander(Rewriter):
    def rewrite(self, op: Op) -> Op | None:
        if type(op) is not Arith or op.kind not in _FORMULAS:
            return super().rewrite(op)
        args = self.args(op)
        if all(type(arg) is Const for arg in args):
            return super().rewrite(op)
        working = f32 if op.dtype is f16 else op.dtype
        return _FORMULAS[op.kind](*[Value(self.b, arg).cast(working) for arg in args]).cast(op.dtype).op
