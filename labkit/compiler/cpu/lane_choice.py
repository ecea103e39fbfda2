"""Chooses which loop the lanes run along. It works on whole accesses.

The parallel loop is the default. But in `for i in range(n): for j in range(n): x[i, j]`, lanes along
`i` would gather, so an inner loop whose iterations are independent takes them instead, as a nested
`Parallel`. Where lanes would mostly wait for each other and work one by one, they run ahead in an inner
loop that searches, and otherwise none are used.
"""

from labkit.base.scalars import void
from labkit.compiler.analysis import cost
from labkit.compiler.analysis.conflict_tests import conflict_tests
from labkit.compiler.analysis.dependence import dependences
from labkit.compiler.analysis.divergence import Divergence
from labkit.compiler.analysis.references import LoopBody, indices_of
from labkit.compiler.cpu.iteration_order import emit_tests
from labkit.compiler.cpu.vectorize.early_exit_loops import first_stop, is_search
from labkit.compiler.ir import ops, semantics
from labkit.compiler.ir.int_info import linear_form
from labkit.compiler.ir.local_arrays import GetAt, SetAt
from labkit.compiler.ir.ops import Kernel, Op, Region
from labkit.compiler.ir.places import FieldPlace
from labkit.compiler.ir.remarks import Kind
from labkit.compiler.ir.rewriter import Rewriter

MIN_INNER_TRIPS = 16
ARITHMETIC_PER_SERIAL_OP = 8  # With less than this for each lane-by-lane op, a diverging loop loses.
_DIVISIONS = ("floordiv", "mod", "truncdiv", "truncmod")
_REDUCIBLE = ("add", "min", "max", "and", "or", "xor")


def choose_lanes(kernel: Kernel, *, fast_math: bool) -> Kernel:
    loops = [task.loop for task in kernel.body.ops if isinstance(task, ops.Task) and task.loop]
    loops += [inner for loop in loops for inner in loop.nested if inner.block_dim]  # Of a mesh's patches.
    choices = {loop: choice for loop in loops if (choice := _choose(loop, fast_math)) is not None}
    return _Rewrite(choices).run(kernel) if choices else kernel


class _Along:
    """What lanes along one index of a loop would have to do one by one."""

    def __init__(self, body: Region, index: Op) -> None:
        self.index = index
        self.divergence = Divergence(body, [index])
        self.begins = {op.body.indices[0]: op.args[0] for op in body.walk() if isinstance(op, ops.For)}

    def stride(self, subscript: Op) -> int | None:
        total = 0
        for term, factor in linear_form(subscript, exact=False).terms.items():
            if term in self.divergence.varying:
                step = (
                    1
                    if term is self.index
                    else self.stride(self.begins[term])
                    if term in self.begins
                    else None
                )
                if step is None:
                    return None
                total += factor * step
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
        return any(step is None or abs(step) > 4 * (axis == fastest) for axis, step in enumerate(strides))

    def serial_ops(self, region: Region) -> int:
        return sum(map(self.is_serial, region.walk()))


def _may_conflict(loop: ops.Parallel) -> bool:
    return any(isinstance(op, ops.ConflictTest) and not op.per_launch for op in loop.body.ops)


def _choose(loop: ops.Parallel, fast_math: bool) -> set[Op] | None:
    """The inner loops that take the lanes, if any do, or None to leave them to `loop`."""
    loops = [op for op in loop.body.walk() if isinstance(op, ops.For | ops.Loop)]
    innermost = [op for op in loops if not any(isinstance(x, ops.For | ops.Loop) for x in op.body.walk())]
    if not innermost or not loop.body.indices or not loop.vectorize:
        return None
    axis = loop.follows.layout.fastest_axis if loop.follows else None
    outer = _Along(loop.body, loop.body.indices[-1 if axis is None else axis])
    better: set[Op] = set()
    losing, conflicts = 0, _may_conflict(loop)
    for inner in innermost:
        serial, work = outer.serial_ops(inner.body), cost.work(inner.body)
        if not (serial or conflicts) or cost.repeats(inner) < MIN_INNER_TRIPS:
            continue
        diverges = outer.divergence.diverges(inner)
        mostly_waits = diverges and work < ARITHMETIC_PER_SERIAL_OP * serial
        if is_search(inner):
            tests = Region(inner.body.ops[:-1])
            along = _Along(tests, inner.body.indices[0])
            if (
                mostly_waits
                and sum(along.is_serial(op) for op in tests.ops if isinstance(op, ops.Load)) < serial
            ):
                better.add(inner)
        elif isinstance(inner, ops.For) and _can_take_lanes(inner, fast_math):
            remaining = _Along(inner.body, inner.body.indices[0]).serial_ops(inner.body)
            gathers_less = (
                conflicts or 2 * remaining < serial
            ) and work >= ARITHMETIC_PER_SERIAL_OP * remaining
            # Along a list of neighbours, lanes gather no more than across lists, and wait for no longer one.
            if gathers_less or (diverges and remaining < serial):
                better.add(inner)
        if inner in better or mostly_waits:
            losing += work * cost.repeats(inner)
    return better if 2 * losing > sum(cost.work(op.body) * cost.repeats(op) for op in innermost) else None


def _can_take_lanes(loop: ops.For, fast_math: bool) -> bool:
    inside, reductions = loop.body.walk(), _reductions(loop)
    if reductions is None or loop.body.effects().leaves:
        return False
    if any(isinstance(op, ops.Print | ops.TreeOp | GetAt | SetAt) for op in inside):
        return False
    sums = (op for op, (kind, term) in reductions.items() if kind == "add" and term.dtype.is_float)
    if not fast_math and any(isinstance(op, ops.Set) for op in sums):
        return False
    body = LoopBody(loop)
    return all(test.per_launch for test in conflict_tests(body, dependences(body)))


def _reductions(loop: ops.Structure) -> dict[Op, tuple[str, Op]] | None:
    """Each op that adds to something outside, with its kind and term. None if a local carries more."""
    inside = list(loop.body.walk())
    declared = set(inside)
    reductions: dict[Op, tuple[str, Op]] = {}
    for op in inside:
        match op:
            case ops.Accumulate(args=(ops.Accumulator(kind=kind), term)):
                reductions[op] = kind, term
            case ops.Set(args=(var, value)) if var not in declared:
                combining = _combining_kind(op, inside)
                if combining is None:
                    return None
                reductions[op] = combining, value
    return reductions


def _combining_kind(assignment: Op, inside: list[Op]) -> str | None:
    """If the loop only ever combines this local with other values in one way, that way.

    With the identity in place of the local's old value, the assigned value is then the iteration's term.
    """
    var, value = assignment.args
    carrying, kinds = {var}, set()
    for op in inside:
        carries = tuple(arg in carrying for arg in op.args)
        if op is assignment or not any(carries):
            continue
        kind = op.kind if isinstance(op, ops.Arith) else None
        if (kind in _REDUCIBLE and not all(carries)) or (kind, carries) == ("sub", (True, False)):
            kinds.add("add" if kind == "sub" else kind)
        elif not isinstance(op, ops.Get) and (kind, carries) != ("select", (False, True, True)):
            return None
        carrying.add(op)
    reads_later = any(op.args == (var,) for op in inside[inside.index(assignment) :])
    return kinds.pop() if len(kinds) == 1 and value in carrying and not reads_later else None


class _Rewrite(Rewriter):
    adds_writes = True

    def __init__(self, choices: dict[ops.Parallel, set[Op]]) -> None:
        super().__init__()
        self.choices = choices
        self.reason = ""
        self.inner: set[Op] = set()
        self.accumulations: dict[Op, tuple[Op, Op]] = {}
        self.identities: dict[Op, float] = {}

    def rewrite(self, op: Op) -> Op | None:
        if isinstance(op, ops.Parallel) and op in self.choices:
            self.inner = self.choices[op]
            self.reason = "may have to run in order" if _may_conflict(op) else "would gather"
            if not self.inner:
                self.remark(
                    Kind.NOT_VECTORIZED, reason="its inner loops differ in length, and work lane by lane"
                )
            return super().rewrite(op.clone(op.args, vectorize=False))
        if isinstance(op, ops.For) and op in self.inner and is_search(op):
            self.remark(Kind.LANES_RUN_AHEAD)
            return super().rewrite(op.clone((first_stop(self, op), op.args[1])))
        if isinstance(op, ops.For) and op in self.inner:
            self.parallelize(op)
            return None
        if isinstance(op, ops.Get) and op.args[0] in self.identities:
            return self.b.const(self.identities[op.args[0]], op.dtype)
        if op in self.accumulations:
            accumulator, term = self.accumulations[op]
            return self.b.emit(ops.Accumulate(void, (accumulator, self.value(term))))
        return super().rewrite(op)

    def parallelize(self, loop: ops.For) -> None:
        b, reductions = self.b, _reductions(loop) or {}
        self.remark(Kind.INNER_LANES, reason=self.reason)
        for op, (kind, term) in reductions.items():
            self.accumulations[op] = b.append(ops.Accumulator(term.dtype, kind=kind)), term
            self.identities[op.args[0]] = semantics.identity(kind, term.dtype)
        begin, end = self.args(loop)
        body = LoopBody(loop)
        with b.parallel([(begin, end)], threads=1, ordered=any(dependences(body))) as indices:
            self.values.update(zip(loop.body.indices, indices, strict=True))
            emit_tests(self, body, conflict_tests(body, dependences(body)))
            self.inline(loop.body)
        self.identities.clear()
        for op, (kind, term) in reductions.items():
            target = self.value(op.args[0])
            total = b.emit(ops.Total(term.dtype, self.accumulations[op][:1]))
            if isinstance(op, ops.Set):
                b.set(target, b.arith(kind, b.get(target), total))
            else:
                b.emit(ops.Accumulate(void, (target, total)))
