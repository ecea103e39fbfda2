"""Finds the clamps and wraps that hide a unit stride, where only the launch knows their limits or offsets.

Examples are `(j + e[k]) % n`, `min(j + 1, a.shape[1] - 1)` and `j - 1 if j > 0 else n - 1`. Away from the
edges, each is the loop's last index plus a value that all lanes share.
"""

from collections.abc import Callable, Container, Iterator
from typing import NamedTuple

from labkit.base.scalars import i32
from labkit.compiler.analysis import cost
from labkit.compiler.ir import ops
from labkit.compiler.ir.builder import Builder
from labkit.compiler.ir.int_info import constant, linear_form
from labkit.compiler.ir.ops import Op, Region
from labkit.compiler.schedule import cost_model

Inside = tuple[list[Op], Op]
"""Some conditions, and what an op gives where they hold."""


class BoundaryIndex(NamedTuple):
    """`inside` builds that from the op's new operands."""

    op: Op
    inside: Callable[..., Inside]


def boundary_indices(body: Region, early: Container[Op]) -> Iterator[BoundaryIndex]:
    """Those that feed an address, and whose operands are `early`, or come from outside."""
    usual, index = list(cost.usual_ops(body)), body.indices[-1]
    addresses = {op.args[0] for op in usual if isinstance(op, ops.Access)}
    for op in reversed(usual):
        if op in addresses and type(op) is ops.Arith:
            addresses.update(op.args)
    varying: set[Op] = {index}
    ramps: set[Op] = {index}

    def is_ramp(value: Op) -> bool:
        moving = {term: k for term, k in linear_form(value, exact=False).terms.items() if term in varying}
        return [*moving.values()] == [1] and ramps.issuperset(moving)

    for op in usual:
        if varying.isdisjoint(op.args):
            continue
        varying.add(op)
        if not (isinstance(op, ops.Arith) and op in addresses and op in early and op.dtype is i32):
            continue
        moving = [arg for arg in op.args if arg in varying]
        inside = None
        if op.kind in ("min", "max") and len(moving) == 1 and is_ramp(moving[0]):
            inside = _unclamped(op.kind, op.args.index(moving[0]))
        elif op.kind == "mod" and moving == [op.args[0]] and is_ramp(moving[0]):
            period = constant(op.args[1])
            inside = _unwrapped if period is None or period >= cost_model.MIN_PERIOD else None
        elif op.kind == "select" and isinstance(test := op.args[0], ops.Arith):
            tested = [arg for arg in test.args if arg in varying]
            if len(tested) == 1 and tested[0].dtype is i32 and is_ramp(tested[0]):
                inside = _usual_side(op, is_ramp)
        if inside:
            ramps.add(op)
            yield BoundaryIndex(op, inside)


def _unclamped(kind: str, position: int) -> Callable[..., Inside]:
    def inside(b: Builder, *args: Op) -> Inside:
        value, limit = args[position], args[1 - position]
        return [b.arith("le", *((value, limit) if kind == "min" else (limit, value)))], value

    return inside


def _unwrapped(b: Builder, value: Op, period: Op) -> Inside:
    """People add a period to keep the dividend positive, as in `(j - 1 + n) % n`."""
    form, size = linear_form(value, exact=False), constant(period)
    periods = form.terms.get(period, 0) if size is None else round(form.constant / size)
    plain = b.sub(value, b.mul(period, periods))
    cannot_wrap = b.within(period, 1, i32.max // (abs(periods) + 1))
    return [cannot_wrap, b.within(plain, 0, i32.max), b.arith("lt", plain, period)], plain


def _usual_side(op: Op, is_ramp: Callable[[Op], bool]) -> Callable[..., Inside] | None:
    """Of two sides that follow the index, it is the one to which less has been added."""

    def added(side: int) -> tuple[int, int]:
        form = linear_form(op.args[side], exact=False)
        return len(form.terms), abs(form.constant)

    sides = sorted((side for side in (1, 2) if is_ramp(op.args[side])), key=added)
    if not sides or (sides[1:] and added(1) == added(2)):
        return None
    return lambda b, *args: ([args[0] if sides[0] == 1 else b.arith("not", args[0])], args[sides[0]])
