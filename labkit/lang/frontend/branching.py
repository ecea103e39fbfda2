"""Values that come out of run-time control: short circuits, conditional expressions and early returns."""

from collections.abc import Callable
from typing import Any

from labkit.compiler.ir import ops
from labkit.compiler.ir.ops import Op, Region
from labkit.lang import tracing
from labkit.lang.frontend.elements import Element
from labkit.lang.mistakes import hinted
from labkit.lang.values import arithmetic
from labkit.lang.values.expr import SCALARS, Expr, to_op
from labkit.lang.values.matrix import Matrix, assemble, elementwise
from labkit.lang.values.struct import Struct, mapped, matched, members_of
from labkit.types.errors import TaichiTypeError


def _mapped(function: Callable[[Op], Op], value: Any) -> Any:
    """Replace each run-time scalar inside a value."""
    if type(value) is Expr:
        return value if type(value.op) is ops.Const else Expr(function(value.op))
    if isinstance(value, Matrix):
        return assemble(value.shape, [_mapped(function, entry) for entry in value.entries])
    if isinstance(value, Element):
        return value.mapped(function)
    if isinstance(value, Struct):
        return mapped(lambda member: _mapped(function, member), value)
    if type(value) is list or type(value) is tuple:
        return type(value)(_mapped(function, item) for item in value)
    if type(value) is dict:
        return {key: _mapped(function, item) for key, item in value.items()}
    return value


class Exit:
    """Carries a value out of the open region, in variables that are declared once its type is known.

    A `marked` exit also tells whether it was taken.
    """

    def __init__(self, value: Any, *, marked: bool = False) -> None:
        self._variables: list[Op] = []
        self._mark = self._carry(to_op(True)) if marked else None
        self._value = _mapped(self._carry, value)

    def _carry(self, op: Op) -> Op:
        b = tracing.current().b
        variable = ops.Var(op.dtype, (b.const(0, op.dtype),), name="result")
        self._variables.append(variable)
        b.set(variable, op)
        return variable

    def declare(self) -> None:
        """Call this before the op that holds the region is added."""
        for variable in self._variables:
            tracing.current().b.append(variable)

    def value(self) -> Any:
        """Call this after it."""
        return _mapped(tracing.current().b.get, self._value)

    def was_taken(self) -> Expr:
        assert self._mark is not None
        return Expr(tracing.current().b.get(self._mark))


def only_if(condition: Op, compute: Callable[[], Any]) -> Any:
    """Compute a value whose effects happen only under the condition. Elsewhere it means nothing."""
    trace = tracing.current()
    b = trace.b
    with trace.nested(), b.branch(condition, taken=True) as region:
        value = compute()
        harmless = all(type(op) is ops.Arith or type(op) is ops.Get for op in region.ops)
        carried = None if harmless else Exit(value)
    if carried is None:
        for op in region.ops:
            b.span = op.span
            b.append(op)
        return value
    carried.declare()
    b.join(condition, region, Region())
    return carried.value()


def merged(condition: Expr, yes: Any, no: Any) -> Any:
    """One of two values of the same structure, in the type that they promote to."""
    if yes is no:
        return yes
    if type(yes) in (list, tuple) and type(no) in (list, tuple) and len(yes) == len(no):
        return type(yes)(merged(condition, a, b) for a, b in zip(yes, no, strict=True))
    if isinstance(yes, Element) and yes.is_like(no):
        return yes.mapped(lambda slot: tracing.current().b.select(condition.op, slot, no.slot()))
    if isinstance(yes, Struct):
        others = iter(matched(members_of(yes), no).values())
        return mapped(lambda member: merged(condition, member, next(others)), yes)
    if isinstance(yes, (*SCALARS, Matrix)) and isinstance(no, (*SCALARS, Matrix)):
        return elementwise(arithmetic.select, condition, yes, no)
    problem = f"cannot choose between `{type(yes).__name__}` and `{type(no).__name__}` at run time"
    hint = "give numbers, vectors or matrices on every path, or choose with `ti.static(...)`"
    raise TaichiTypeError(hinted(problem, hint))
