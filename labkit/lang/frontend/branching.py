"""Values that come out of run-time control: short circuits, conditional expressions and early returns."""

from collections.abc import Callable
from typing import Any

from labkit.base.errors import TaichiTypeError
from labkit.base.scalars import u1, void
from labkit.compiler.ir import ops
from labkit.compiler.ir.builder import NOTHING
from labkit.compiler.ir.ops import Op, Region
from labkit.lang.core import tracing
from labkit.lang.core.diagnostics import hinted
from labkit.lang.frontend.elements import Element
from labkit.lang.values import arithmetic
from labkit.lang.values.arithmetic import SCALARS, Expr, to_op
from labkit.lang.values.matrix import Matrix, assemble, elementwise
from labkit.lang.values.struct import Struct, mapped, matched, members_of


def _mapped(function: Callable[[Op], Op], value: Any) -> Any:
    """Replace each run-time scalar inside a value."""
    if type(value) is Expr:
        return Expr(function(value.op))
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


def _scalars(value: Any) -> list[Op]:
    found: list[Op] = []

    def collect(op: Op) -> Op:
        found.append(op)
        return op

    _mapped(collect, value)
    return found


class _Carrier:
    """Variables that carry values of one form out of a region. A constant needs none."""

    def __init__(self, form: Any) -> None:
        self._b = b = tracing.current().b

        def variable(op: Op) -> Op:
            return op if type(op) is ops.Const else ops.Var(op.dtype, (b.const(0, op.dtype),), name="result")

        self._form = _mapped(variable, form)
        self._slots = _scalars(self._form)

    def assign(self, value: Any) -> None:
        for slot, op in zip(self._slots, _scalars(value), strict=True):
            if type(slot) is ops.Var:
                self._b.set(slot, op)

    def declare(self) -> None:
        """Declare the variables. Call this before the op that holds the region is added."""
        for slot in self._slots:
            if type(slot) is ops.Var:
                self._b.append(slot)

    def value(self) -> Any:
        """Read the variables. Call this after the op that holds the region is added."""
        return _mapped(lambda slot: self._b.get(slot) if type(slot) is ops.Var else slot, self._form)


class Exits:
    """The ways out of one block, each of which gives a value, such as the `return`s of a function.

    All assign the same variables. Their types are known only after the last exit, so the assignments
    are put in when the block is closed.
    """

    def __init__(self, name: str) -> None:
        self._label = ops.Label(name)
        self._values: dict[Op, Any] = {}  # By the `Leave`.

    def leave(self, value: Any) -> None:
        self._values[tracing.current().b.emit(ops.Leave(void, label=self._label))] = value

    def close(self, body: Region) -> Any:
        """Add the block, and give the value with which it was left."""
        b, form = tracing.current().b, self._common_form()
        carrier, span = _Carrier(form), b.span

        def complete(region: Region) -> None:
            old, region.ops = region.ops, []
            for op in old:
                if op in self._values:
                    b.span = op.span
                    with b.region(keeps=NOTHING) as assignments:
                        carrier.assign(merged(Expr(to_op(False)), form, self._values[op]))
                    region.ops += assignments.ops
                elif self._label in op.effects().leaves:
                    for inner in op.regions:
                        complete(inner)
                    op = op.clone(op.args, regions=op.regions)  # Its effects have changed.
                region.ops.append(op)

        complete(body)
        b.span = span
        carrier.declare()
        b.emit(ops.Block(void, regions=(body,), label=self._label))
        return carrier.value()

    def _common_form(self) -> Any:
        """A value of the structure and the types that all the exits promote to. Its ops are thrown away."""
        *earlier, form = self._values.values() or [None]
        with tracing.current().b.region():
            for value in earlier:
                form = merged(Expr(ops.Param(u1, name="unknown")), value, form)
        return form


def only_if(condition: Op, compute: Callable[[], Any]) -> Any:
    """Compute a value whose effects happen only under the condition. Elsewhere it means nothing."""
    trace = tracing.current()
    b = trace.b
    with trace.nested(), b.branch(condition, taken=True) as region:
        value = compute()
        harmless = all(type(op) is ops.Arith or type(op) is ops.Get for op in region.ops)
        carrier = None if harmless else _Carrier(value)
        if carrier:
            carrier.assign(value)
    if carrier is None:
        for op in region.ops:
            b.span = op.span
            b.append(op)
        return value
    carrier.declare()
    b.join(condition, region, Region())
    return carrier.value()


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
