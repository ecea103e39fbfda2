"""Derivatives of `svd` and `sym_eig` where two singular values tie.

There the factors `U` and `V` have no derivatives, but `U @ f(S) @ V.transpose()` has: a limit in which
`f(s1) - f(s2)` is divided by `s1 - s2`. The divisor is taken between values that are shifted apart
(`lang/linalg/custom_jvp.py`). This pass carries that shift through `f` to first order, and adds it to the
operands in the derivatives of products with the factors. No value changes, so no branch or clamp does.
Where the factors go anywhere else, it refuses a derivative at a tie.
"""

from collections import defaultdict
from typing import NamedTuple

from labkit.base.scalars import u1
from labkit.compiler.autodiff import rules
from labkit.compiler.autodiff.activity import Activity
from labkit.compiler.autodiff.markers import CustomJVP, Pairs, SingularValue, SingularVector, UndefinedAtTie
from labkit.compiler.ir import ops
from labkit.compiler.ir.ops import Kernel, Op, Region
from labkit.compiler.ir.rewriter import Rewriter

_PRODUCTS = frozenset({"mul", "div", "pow"})


def resolve_ties(kernel: Kernel, pairs: Pairs) -> Kernel:
    """Replace every `SingularValue` and `SingularVector` by ordinary ops and custom derivatives."""
    if not any(isinstance(op, SingularValue | SingularVector) for op in kernel.body.walk()):
        return kernel
    return _Resolution(Activity(kernel, pairs)).run(kernel)


class _Origin(NamedTuple):
    """The `columns` of the factors that a value depends on, and whether it `shifts` with a singular value.

    `parities` has those of its degree in the factors' entries. Their signs are arbitrary, so a value of
    odd degree is not yet a function of the matrix.
    """

    columns: frozenset[Op] = frozenset()
    shifts: bool = False
    parities: frozenset[int] = frozenset({0})

    def is_incomplete(self) -> bool:
        """Whether it has yet to meet the other factor, or its singular value."""
        return 1 in self.parities or (len(self.columns) == 1 and not self.shifts)


def _origins(activity: Activity) -> dict[Op, _Origin]:
    """The origin of each active value and local."""
    found = {op: _Origin(parities=frozenset()) for op in activity.ops if op in activity.active}

    def derived(op: Op) -> _Origin:
        if isinstance(op, SingularVector):
            return _Origin(frozenset({op.column}), parities=frozenset({1}))
        # A zero, as at the start of a sum, has any degree.
        inputs = [each for each in activity.inputs[op] if not (type(each) is ops.Const and each.value == 0)]
        if isinstance(op, SingularValue | CustomJVP) or not inputs:
            return _Origin(shifts=isinstance(op, SingularValue))
        columns, shifts, parities = zip(*(found.get(each, _Origin()) for each in inputs), strict=True)
        if isinstance(op, ops.Arith) and op.kind in ("mul", "div") and len(inputs) == 2:
            parities = (frozenset(a ^ b for a in parities[0] for b in parities[1]),)
        return _Origin(frozenset().union(*columns), any(shifts), frozenset().union(*parities))

    before = None
    while before != found:
        before = dict(found)
        for op in found:
            found[op] = derived(op)
    return found


def _unevenly_weighted(activity: Activity, origins: dict[Op, _Origin]) -> set[Op]:
    """The columns that do not all meet the same reads, as when the singular values come from a field."""
    reads = defaultdict[Op, set[Op]](set)
    for op, origin in origins.items():
        if len(origin.columns) == 1:
            reads[next(iter(origin.columns))] |= activity.active.intersection(activity.reads_behind(op))
    siblings = defaultdict[Op, set[Op]](set)
    for op in origins:
        if isinstance(op, SingularVector):
            siblings[op.first_column].add(op.column)
    uneven = (each for each in siblings.values() if len({frozenset(reads[column]) for column in each}) > 1)
    return set[Op]().union(*uneven)


class _Resolution(Rewriter):
    """`shifts` has the shift of each value and local. `tied` has a local for each column that is stored."""

    def __init__(self, activity: Activity) -> None:
        super().__init__()
        self.activity = activity
        has_factors = any(isinstance(op, SingularVector) for op in activity.active)
        self.origins = _origins(activity) if has_factors else {}
        self.uneven = _unevenly_weighted(activity, self.origins)
        self.shifts: dict[Op, Op] = {}
        self.tied: dict[Op, Op] = {}
        self.leaving = {op: origin.columns for op, origin in self._departures() if origin.is_incomplete()}

    def _departures(self) -> list[tuple[Op, _Origin]]:
        """The statements by which values leave their iteration, each with the origin of its value."""
        found: list[tuple[Op, Op]] = [
            (op, op.args[0]) for op in self.activity.writes if op.place in self.activity.pairs
        ]
        for loop in self.activity.ops:
            if isinstance(loop, ops.Parallel):
                inside = set(loop.body.walk())
                shared = (op for op in inside if isinstance(op, ops.Set | ops.AtomicLocal))
                found += [(op, op.args[1]) for op in shared if op.args[0] not in inside]
        return [(op, self.origins[value]) for op, value in found if value in self.origins]

    def run(self, kernel: Kernel) -> Kernel:
        self.declare_flags(Region([op for op in kernel.body.ops if not isinstance(op, ops.Parallel)]))
        return super().run(kernel)

    def loop_body(self, op: ops.Structure, indices: tuple[Op, ...]) -> None:
        outer = dict(self.tied)
        if isinstance(op, ops.Parallel):
            self.declare_flags(op.body)
        super().loop_body(op, indices)
        self.tied = outer

    def declare_flags(self, region: Region) -> None:
        stored = frozenset().union(*self.leaving.values())
        for op in region.walk():
            if op in stored:
                self.tied[op] = self.b.var("tied", self.b.const(0, u1))

    def rewrite(self, op: Op) -> Op | None:
        b, args = self.b, self.args(op)
        if isinstance(op, SingularValue):
            self.shifts[op] = args[1]
            if op in self.tied:
                b.set(self.tied[op], b.arith("or", b.get(self.tied[op]), args[2]))
            return args[0]
        if isinstance(op, SingularVector):
            is_tied = self.value(op.column.args[2])
            return self.refused(args[0], is_tied) if op.column in self.uneven else args[0]
        if op in self.leaving:
            at = 0 if isinstance(op, ops.Access) else 1
            value = args[at]
            for column, flag in self.tied.items():
                value = self.refused(value, b.get(flag)) if column in self.leaving[op] else value
            self.values[op.args[at]] = value
            result = super().rewrite(op)
            self.values[op.args[at]] = args[at]
        else:
            result = super().rewrite(op)
        origin = self.origins.get(op.args[0] if isinstance(op, ops.Set | ops.AtomicLocal) else op)
        if origin is None or not origin.shifts:
            return result
        self.carry_shift(op, (*args, result) if result else args)
        if isinstance(op, ops.Arith) and op.kind in _PRODUCTS and origin.columns and result:
            moved = [self.moved(arg) for arg in op.args]
            return b.emit(CustomJVP(op.dtype, (result, b.arith(op.kind, *moved))))
        return result

    def refused(self, value: Op, condition: Op) -> Op:
        return self.b.emit(UndefinedAtTie(value.dtype, (value, condition, value)))

    def shift(self, value: Op) -> Op:
        return self.shifts.get(value) or self.b.const(0, value.dtype)

    def moved(self, value: Op) -> Op:
        if value not in self.shifts:
            return self.value(value)
        return self.b.add(self.value(value), self.b.emit(CustomJVP(value.dtype, (self.shifts[value],))))

    def carry_shift(self, op: Op, values: tuple[Op, ...]) -> None:
        """Propagate the shift through an op, whose new operands and result are `values`."""
        b = self.b
        match op:
            case ops.Var():
                self.shifts[op] = b.var("shift", self.shift(op.args[0]))
            case ops.Get():
                self.shifts[op] = b.get(self.shifts[op.args[0]])
            case ops.Set():
                b.set(self.shifts[op.args[0]], self.shift(op.args[1]))
            case ops.AtomicLocal(kind="add"):
                b.atomic_local("add", self.shifts[op.args[0]], self.shift(op.args[1]))
            case ops.Arith():
                seeds = {at: self.shift(op.args[at]) for at in self.activity.active_positions(op)}
                self.shifts[op] = rules.tangent(b, op.kind, op.dtype, seeds, values.__getitem__)
