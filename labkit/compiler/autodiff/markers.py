"""Ops that exist only while a kernel is being differentiated."""

from collections.abc import Mapping
from dataclasses import dataclass

from labkit.compiler.ir import ops
from labkit.compiler.ir.builder import Builder
from labkit.compiler.ir.ops import Op
from labkit.compiler.ir.places import Place
from labkit.types.errors import TaichiCompilationError, TaichiRuntimeError, describe

ORDER_HINT = "put `ti.loop_config(serialize=True)` before the loop and keep the result in a local"

Pairs = Mapping[Place, Place]
"""For each place that has a derivative, the place that holds it."""


class Steered(Op):
    """Has the value of `args[0]`, and the derivative of `args[1]`, or none without that."""


class Nudged(Op):
    """Is `args[0]`, but derivatives that pass through any of `args[2:]` are right only at `args[1]`."""


@dataclass(eq=False, repr=False)
class Repeat(ops.Structure):
    """Runs its region while a local is true. args: that local, the first value of the index."""

    is_bounded: bool = False


def refusal(op: Op, problem: str, hint: str) -> TaichiCompilationError:
    return TaichiCompilationError(describe(f"cannot differentiate {problem}", op.span, hint))


def require_zero(b: Builder, derivative: Op, problem: str, hint: str) -> None:
    """Refuse an op only if a derivative reaches it, so that a side result such as a maximum does no harm."""
    message = (f"cannot differentiate {problem}",)
    b.check(b.arith("eq", derivative, 0), TaichiRuntimeError, message, hint=hint)
