"""Under `fast_math`, computes powers such as `x ** 1.5` from a square root, within 4 units in the last place.

It runs after differentiation, because the derivative of `x * sqrt(x)` is NaN at 0, where the power's is 0.
"""

import math

from labkit.compiler.ir import ops
from labkit.compiler.ir.ops import Kernel, Op
from labkit.compiler.ir.rewriter import Rewriter

_EXPONENTS = (0.5, 1.5, 2.5, 3.5)


def take_roots(kernel: Kernel) -> Kernel:
    return _Roots().run(kernel) if any(map(_exponent, kernel.body.walk())) else kernel


def _exponent(op: Op) -> float | None:
    match op:
        case ops.Arith(kind="pow", args=(_, ops.Const(value=value))) if abs(value) in _EXPONENTS:
            return value if op.dtype.bits >= 32 else None
    return None


class _Roots(Rewriter):
    def rewrite(self, op: Op) -> Op | None:
        if (exponent := _exponent(op)) is None:
            return super().rewrite(op)
        b, base = self.b, self.value(op.args[0])
        size = b.arith("abs", base)
        # Minus infinity and minus zero have the powers of their sizes.
        power = b.arith("abs", b.arith("sqrt", b.select(b.arith("eq", base, -math.inf), size, base)))
        for _ in range(int(abs(exponent))):
            power = b.mul(size, power)
        return power if exponent > 0 else b.arith("div", 1, power)
