"""Chooses the vector loop: the one of a nest that the lanes run along. It looks at whole accesses.

The parallel loop is the default. But in `for i in range(n): for j in range(n): x[i, j]`, lanes along
`i` would gather, so an inner loop whose iterations are independent takes them instead. That
may be one in the middle of the nest, as `j` is in a tiled matrix product. Where lanes would
mostly wait for each other and work one by one, they run ahead in an inner loop that searches, and
otherwise none are used.
"""

from collections.abc import Sequence

from labkit.compiler.analysis import cost
from labkit.compiler.analysis.conflict_tests import conflict_tests
from labkit.compiler.analysis.dependence import dependences
from labkit.compiler.analysis.divergence import Divergence
from labkit.compiler.analysis.loop_patterns import is_search, reductions_of
from labkit.compiler.analysis.references import LoopBody, indices_of
from labkit.compiler.ir import ops
from labkit.compiler.ir.calls import Call
from labkit.compiler.ir.int_info import info_of, linear_form
from labkit.compiler.ir.local_arrays import GetAt, SetAt
from labkit.compiler.ir.ops import Op, Region
from labkit.compiler.ir.places import FieldPlace
from labkit.compiler.schedule import cost_model

_DIVISIONS = ("floordiv", "mod", "truncdiv", "truncmod")


class _Along:
    """What lanes along one index of a loop would have to do one by one."""

    def __init__(self, body: Region, index: Op) -> None:
        self.index = index
        self.divergence = Divergence(body, [index])
        self.begins = {op.body.indices[0]: op.args[0] for op in body.walk() if isinstance(op, ops.For)}

    def stride(self, subscript: Op) -> int | None:
        total = 0
        for term, factor in linear_form(subscript, exact=False).terms.items():
            if term is self.index:
                total += factor
            elif term in self.divergence.varying:
                if term not in self.begins or (inner := self.stride(self.begins[term])) is None:
                    return None
                total += factor * inner
        return total

    def is_serial(self, op: Op) -> bool:
        if isinstance(op, ops.Arith):
            return (
                op.kind in _DIVISIONS and op in self.divergence.varying and type(op.args[1]) is not ops.Const
            )
        if not isinstance(op, ops.Access):
            return False
        place = op.place
        fastest = place.layout.fastest_axis if isinstance(place, FieldPlace) else place.ndim - 1
        strides = [self.stride(subscript) for subscript in indices_of(op)]
        return any(
            stride is None or abs(stride) > cost_model.MAX_VECTOR_STRIDE * (axis == fastest)
            for axis, stride in enumerate(strides)
        )

    def serial_ops(self, region: Region) -> int:
        return sum(map(self.is_serial, region.walk()))


def may_conflict(loop: ops.Parallel) -> bool:
    return any(isinstance(op, ops.ConflictTest) and not op.per_launch for op in loop.body.ops)


def inner_vector_loops(loop: ops.Parallel, *, fast_math: bool) -> set[Op] | None:
    """The inner loops that take the lanes, which may be none, or None to leave them to `loop`."""
    loops = [op for op in loop.body.walk() if isinstance(op, ops.For | ops.Loop)]
    innermost = [op for op in loops if not any(isinstance(x, ops.For | ops.Loop) for x in op.body.walk())]
    if not innermost or not loop.body.indices or not loop.vectorize or loop.plan.vector_loop == "outer":
        return None
    if loop.plan.vector_loop == "inner":
        able = [op for op in innermost if is_long_search(op) or _can_take_lanes(op, fast_math)]
        chosen = {_gather_free_loop(op, loops, fast_math) or op for op in able}
        return _outermost(chosen) or None
    axis = loop.follows.layout.fastest_axis if loop.follows else None
    outer = _Along(loop.body, loop.body.indices[-1 if axis is None else axis])
    better: set[Op] = set()
    losing, conflicts = 0, may_conflict(loop)
    for inner in innermost:
        serial, work = outer.serial_ops(inner.body), cost.work(inner.body)
        if not (serial or conflicts) or cost.repeats(inner) < cost_model.MIN_INNER_TRIPS:
            continue
        diverges = outer.divergence.diverges(inner)
        mostly_waits = diverges and work < cost_model.ARITHMETIC_PER_SCALAR_OP * serial
        if (
            serial
            and (gather_free := _gather_free_loop(inner, loops, fast_math))
            and gather_free is not inner
        ):
            better.add(gather_free)
            losing += work * cost.repeats(inner)
            continue
        if is_long_search(inner):
            along = _Along(Region(inner.body.ops[:-1]), inner.body.indices[0])
            gathers = sum(along.is_serial(op) for op in inner.body.ops if isinstance(op, ops.Load))
            if mostly_waits and gathers < serial:
                better.add(inner)
        elif _can_take_lanes(inner, fast_math):
            remaining = _Along(inner.body, inner.body.indices[0]).serial_ops(inner.body)
            is_arithmetic = work >= cost_model.ARITHMETIC_PER_SCALAR_OP * remaining
            gathers_less = is_arithmetic and (conflicts or 2 * remaining < serial)
            # Along a list of neighbours, lanes gather no more than across lists, and wait for no longer one.
            if gathers_less or (diverges and remaining < serial):
                better.add(inner)
        if inner in better or mostly_waits:
            losing += work * cost.repeats(inner)
    return (
        _outermost(better)
        if 2 * losing > sum(cost.work(op.body) * cost.repeats(op) for op in innermost)
        else None
    )


def serial_vector_loops(task: ops.Structure, *, fast_math: bool) -> set[Op]:
    """The loops of serial code that take lanes. A top-level one stays as the user wrote it."""
    loops = [op for op in task.body.walk() if isinstance(op, ops.For | ops.Loop)]
    nested = [op for op in loops if op not in task.body.ops]
    innermost = [op for op in nested if not any(isinstance(x, ops.For | ops.Loop) for x in op.body.walk())]
    return _outermost({found for op in innermost if (found := _gather_free_loop(op, nested, fast_math))})


def _gather_free_loop(inner: ops.Structure, loops: Sequence[ops.Structure], fast_math: bool) -> Op | None:
    """The deepest long loop, of `inner` and those around it, along which lanes neither gather nor wait."""
    for loop in reversed(loops):
        nest = [loop, *loop.body.walk()]
        if (
            inner in nest
            and cost.repeats(loop) >= cost_model.MIN_INNER_TRIPS
            and _can_take_lanes(loop, fast_math)
        ):
            along = _Along(loop.body, loop.body.indices[0])
            waits = any(along.divergence.diverges(op) for op in loops if op is not loop and op in nest)
            if not (waits or along.serial_ops(loop.body)):
                return loop
    return None


def _outermost(loops: set[Op]) -> set[Op]:
    return loops.difference(op for loop in loops for op in loop.regions[0].walk())


def is_long_search(loop: ops.Structure) -> bool:
    index = info_of(loop.body.indices[0]) if is_search(loop) else None
    return index is not None and index.high - index.low >= cost_model.SEARCH_GROUP


def _can_take_lanes(loop: ops.Structure, fast_math: bool) -> bool:
    inside, reductions = loop.body.walk(), reductions_of(loop)
    if not isinstance(loop, ops.For) or reductions is None or loop.body.effects().leaves:
        return False
    if any(isinstance(op, ops.Print | ops.TreeOp | GetAt | SetAt | Call) for op in inside):
        return False
    sums = (op for op, (kind, term) in reductions.items() if kind == "add" and term.dtype.is_float)
    if not fast_math and any(isinstance(op, ops.Set) for op in sums):
        return False
    body = LoopBody(loop)
    return all(test.per_launch for test in conflict_tests(body, dependences(body)))
