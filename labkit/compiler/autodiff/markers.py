"""Ops that exist only while a kernel is being differentiated."""

from collections.abc import Mapping
from dataclasses import dataclass

from labkit.base.errors import TaichiCompilationError, TaichiRuntimeError, describe
from labkit.compiler.ir import ops
from labkit.compiler.ir.builder import Builder
from labkit.compiler.ir.forms import SOURCE
from labkit.compiler.ir.ops import Op
from labkit.compiler.ir.places import Place

ORDER_HINT = "put `ti.loop_config(serialize=True)` before the loop and keep the result in a local"

Pairs = Mapping[Place, Place]
"""For each place that has a derivative, the place that holds it."""


class CustomJVP(Op):
    """Has the value of `args[0]`, and the derivative of `args[-1]`, or none if that is its only operand."""


class UndefinedAtTie(CustomJVP):
    """A value that depends on singular vectors, and has no derivative if `args[1]` says that they tie."""


class SingularValue(Op):
    """A singular value. args: the value, the shift that parts it from the others, whether it ties."""


class SingularVector(Op):
    """An entry of a singular vector. args: the entry, its `SingularValue`, and the matrix's first."""

    @property
    def column(self) -> Op:
        return self.args[1]

    @property
    def first_column(self) -> Op:
        return self.args[2]


@dataclass(eq=False, repr=False)
class While(ops.Structure):
    """Runs its region while a local is true. args: that local, the first value of the index."""

    is_bounded: bool = False


MARKED_FORM = SOURCE.changed(
    SOURCE.name, adds={CustomJVP, UndefinedAtTie, SingularValue, SingularVector}, drops=set()
)
STRUCTURED_FORM = MARKED_FORM.changed(
    "IR without jumps", adds={While}, drops={ops.Leave, ops.Loop, SingularValue, SingularVector}
)


def refusal(op: Op, problem: str, hint: str) -> TaichiCompilationError:
    return TaichiCompilationError(describe(f"cannot differentiate {problem}", op.span, hint))


def require_zero(b: Builder, derivative: Op, problem: str, hint: str) -> None:
    """Refuse an op only if a derivative reaches it, so that a side result such as a maximum does no harm."""
    message = (f"cannot differentiate {problem}",)
    b.check(b.arith("eq", derivative, 0), TaichiRuntimeError, message, hint=hint)


def refuse_at_tie(b: Builder, derivative: Op, is_tied: Op) -> None:
    """Emit a check that no derivative reaches an `UndefinedAtTie` whose singular values tie."""
    problem = "singular vectors or eigenvectors whose values are equal"
    hint = "multiply all the factors together in the loop that finds them, as in `U @ f(S) @ V.transpose()`"
    require_zero(b, b.select(is_tied, derivative, 0), problem, hint)
