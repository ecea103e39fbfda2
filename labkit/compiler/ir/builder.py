"""Builds IR. Constants fold, equal values merge and stored values are forwarded as ops are added."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from labkit.base.errors import InternalError
from labkit.base.scalars import DataType, Number, i64, u1, void
from labkit.base.span import Span
from labkit.compiler.ir import int_info, ops, semantics
from labkit.compiler.ir.folding import RULES, ArithBuilder, Operand
from labkit.compiler.ir.int_info import info_of
from labkit.compiler.ir.loop_plan import OPEN, LoopPlan
from labkit.compiler.ir.ops import Arith, Const, Index, IntInfo, Label, Op, Region
from labkit.compiler.ir.places import Place, TablePlace
from labkit.compiler.ir.scope import Scope

AnyOp = TypeVar("AnyOp", bound=Op)
NOTHING: frozenset[object] = frozenset()


class Builder(ArithBuilder):
    """Appends ops to the innermost open region, giving them the current `span`.

    Without `optimize`, ops are kept as given, except that constants fold.
    """

    def __init__(self, *, optimize: bool = True) -> None:
        self.body = Region()
        self.span: Span | None = None
        self.optimize = optimize
        self._scope = Scope(self.body)
        self._numbered: dict[object, Op] = {}
        self._constants: dict[object, Const] = {}

    @property
    def reachable(self) -> bool:
        """False after a `Leave` or `Return`. What is added then is dropped."""
        return not self._scope.ended

    @property
    def depth(self) -> int:
        """How many regions are open."""
        return self._scope.depth

    # Values

    def const(self, value: Number, dtype: DataType) -> Const:
        if not dtype.is_float and (found := self._constants.get((dtype, value))):
            return found
        value = dtype.wrap(value)
        key = (dtype, repr(value) if dtype.is_float else value)
        if key not in self._constants:
            known = None if dtype.is_float else IntInfo(int(value), int(value), 0, int(value))
            self._constants[key] = Const(dtype, value=value, info=known)
        return self._constants[key]

    def arith(self, kind: str, *operands: Operand, dtype: DataType | None = None) -> Op:
        """See `semantics.py` for the kinds. Only conversions take a `dtype`."""
        like = operands[kind == "select"]
        if not isinstance(like, Op):
            like = next(operand for operand in operands[1 + (kind == "select") :] if isinstance(operand, Op))
        args = tuple([x if isinstance(x, Op) else self.const(x, like.dtype) for x in operands])
        return self.apply(kind, args, dtype)

    def apply(self, kind: str, args: tuple[Op, ...], dtype: DataType | None = None) -> Op:
        """`arith` on ops alone. Every pass runs this for most of its ops, so it makes few calls."""
        source = args[0].dtype
        dtype = dtype or (u1 if kind in semantics.COMPARISONS else args[-1].dtype)
        if source is dtype and kind in semantics.CONVERSIONS:
            return args[0]
        lanes, values = 1, []
        for arg in args:
            if type(arg) is Const:
                values.append(arg.value)
            elif arg.lanes > lanes:
                lanes = arg.lanes
        if kind == "opaque":
            return self.append(Arith(dtype, args, kind=kind, lanes=lanes))
        if len(values) == len(args):
            return self.const(semantics.evaluate(kind, dtype, source, values), dtype)
        if type(args[0]) is Const:
            if kind == "select" and lanes == 1:
                return args[1 if args[0].value else 2]
            args = args[::-1] if kind in semantics.COMMUTATIVE else args
        key = (kind, dtype, args)
        result = self._numbered.get(key)
        if result is None:
            scalar = self.optimize and lanes == 1
            if scalar and kind in RULES and (dtype is not u1 or kind not in ("add", "sub", "mul", "neg")):
                result = RULES[kind](self, kind, dtype, args)
            if result is None:
                known = None if dtype.is_float else int_info.infer(kind, dtype, args)
                if known and scalar and known.low == known.high:
                    return self.const(known.low, dtype)
                result = self.append(Arith(dtype, args, kind=kind, lanes=lanes, info=known))
            self._number(key, result)
        if dtype is u1 and (truth := self._scope.ranges.get(result)):
            return self.const(truth[0], u1)
        return result

    def random(self, dtype: DataType) -> Op:
        return self.emit(ops.Random(dtype))

    # Locals

    def var(self, name: str, initial: Op) -> ops.Var:
        var = self.append(ops.Var(initial.dtype, (initial,), name=name, lanes=initial.lanes))
        self.remember(var, (ops.Get, var.dtype, var.lanes, (var,), ()), initial)
        return var

    def get(self, var: Op) -> Op:
        return self.emit(ops.Get(var.dtype, (var,), lanes=var.lanes))

    def set(self, var: Op, value: Op) -> None:
        self.emit(ops.Set(void, (var, value)))
        self.remember(var, (ops.Get, var.dtype, var.lanes, (var,), ()), value)

    def atomic_local(self, kind: str, var: Op, value: Op) -> Op:
        """Update a local that was declared outside the parallel loop, and give its old value."""
        return self.emit(ops.AtomicLocal(var.dtype, (var, value), kind=kind))

    # Memory. Indices are integers of any type.

    def load(self, place: Place, indices: Sequence[Op]) -> Op:
        known = IntInfo(0, place.limit - 1) if isinstance(place, TablePlace) else None
        return self.emit(ops.Load(place.dtype, tuple(indices), place=place, info=known))

    def store(self, place: Place, indices: Sequence[Op], value: Op, *, activates: bool = True) -> None:
        self.emit(ops.Store(void, (value, *indices), place=place, activates=activates))

    def atomic(
        self, kind: str, place: Place, indices: Sequence[Op], value: Op, *, activates: bool = True
    ) -> Op:
        return self.emit(
            ops.Atomic(place.dtype, (value, *indices), place=place, kind=kind, activates=activates)
        )

    # Reports

    def print(self, message: ops.Message, values: Sequence[Op] = ()) -> None:
        """The message carries its own line ending."""
        self.emit(ops.Print(void, tuple(values), message=message))

    def check(
        self,
        condition: Op,
        error: type[Exception],
        message: ops.Message,
        values: Sequence[Op] = (),
        *,
        hint: str | None = None,
        fatal: bool = True,
    ) -> None:
        key = (ops.Check, condition, fatal)
        if int_info.constant(condition) != 1 and key not in self._numbered:
            check = ops.Check(
                void, (condition, *values), error=error, message=message, hint=hint, fatal=fatal
            )
            self._number(key, self.emit(check))

    # Control. A loop's body knows the contents of only the locals and memory that it `keeps` unchanged.

    @contextmanager
    def if_(self, condition: Op) -> Iterator[None]:
        with self.branch(condition, taken=True) as then:
            yield
        self.join(condition, then, Region())

    @contextmanager
    def branch(self, condition: Op, *, taken: bool) -> Iterator[Region]:
        """Build one side of an `If`. Pass both sides to `join`."""
        with self.region() as region:
            self.assume(condition if taken else self.arith("not", condition))
            yield region

    def join(self, condition: Op, then: Region, otherwise: Region) -> None:
        if then.ops or otherwise.ops:
            self.emit(ops.If(void, (condition,), regions=(then, otherwise)))
        if then.ops and isinstance(then.ops[-1], ops.Leave | ops.Return):
            self.assume(self.arith("not", condition))

    @contextmanager
    def block(self, label: Label, kind: type[ops.Block] = ops.Block) -> Iterator[Region]:
        with self.region() as body:
            yield body
        self.emit(kind(void, regions=(body,), label=label))

    @contextmanager
    def loop(self, label: Label, keeps: frozenset[object] = NOTHING) -> Iterator[None]:
        with self.region((), keeps) as body:
            yield
        self.emit(ops.Loop(void, regions=(body,), label=label))

    @contextmanager
    def for_(
        self, begin: Op, end: Op, label: Label | None = None, keeps: frozenset[object] = NOTHING
    ) -> Iterator[Index]:
        index = self.index(begin, end)
        with self.region((index,), keeps) as body:
            self.assume_index(index, begin, end)
            yield index
        self.emit(ops.For(void, (begin, end), regions=(body,), label=label or Label("for")))

    @contextmanager
    def parallel(
        self,
        bounds: Sequence[tuple[Op, Op]],
        plan: LoopPlan = OPEN,
        *,
        caching: Callable[[], ops.Caching] = ops.Caching,
        keeps: frozenset[object] = NOTHING,
        **attributes: Any,
    ) -> Iterator[tuple[Index, ...]]:
        """A loop that `follows` a field must have that field's whole range as its bounds, or be empty.

        `caching` is asked after the body, which gives fields the names that messages show.
        """
        indices = tuple(self.index(begin, end) for begin, end in bounds)
        with self.region(indices, keeps) as body:
            for index, (begin, end) in zip(indices, bounds, strict=True):
                self.assume_index(index, begin, end)
            yield indices
        args = tuple(bound for pair in bounds for bound in pair)
        self.emit(ops.Parallel(void, args, regions=(body,), plan=plan, caching=caching(), **attributes))

    @contextmanager
    def task(self, refreshes: ops.ListRefresh | None = None) -> Iterator[None]:
        with self.region(keeps=NOTHING) as body:
            yield
        self.emit(ops.Task(void, regions=(body,), refreshes=refreshes))

    def leave(self, label: Label) -> None:
        self.emit(ops.Leave(void, label=label))

    def return_(self, values: Sequence[Op] = ()) -> None:
        self.emit(ops.Return(void, tuple(values)))

    # Knowledge

    def index(self, begin: Op, end: Op) -> Index:
        low = info_of(begin).low
        return Index(begin.dtype, info=IntInfo(low, max(low, info_of(end).high - 1)))

    def assume_index(self, index: Index, begin: Op, end: Op) -> None:
        if self.optimize and type(end) is not Const:
            self.assume(self.arith("lt", index, end))
            if type(end) is Arith and end.kind == "cast" and info_of(end).exact and end.args[0].dtype is i64:
                # The form in which a bounds test compares the index with an array's size.
                self.assume(self.arith("lt", self.arith("widen", index, dtype=i64), end.args[0]))

    def range_of(self, value: Op) -> tuple[int, int]:
        """The range of an integer here, which is narrower than its `info` under a condition on it."""
        return self._scope.range_of(value)

    def assume(self, condition: Op) -> None:
        """Take the condition as true for the rest of the region."""
        if self.optimize and condition.lanes == 1:
            self._scope.assume(condition)

    @contextmanager
    def region(
        self, indices: tuple[Index, ...] = (), keeps: frozenset[object] | None = None
    ) -> Iterator[Region]:
        """Open a region. It knows the contents of what it `keeps`, or with None, of everything."""
        outer = self._scope
        scope = self._scope = Scope(
            Region([], indices), ranges=outer.ranges, ended=outer.ended, depth=outer.depth + 1
        )
        scope.outer, scope.kept = outer, keeps
        try:
            yield scope.region
            if keeps and not keeps.isdisjoint(scope.forgotten):
                raise InternalError(f"a loop writes {keeps & scope.forgotten}, which it was to keep")
        finally:
            for key in scope.numbered:
                del self._numbered[key]
            scope.drop_assumptions()
            self._scope = outer

    # Adding any op

    def emit(self, op: Op) -> Op:
        """Add an op, or give an earlier one with the same value."""
        effects = op.effects()
        if op.regions or op.dtype is void or effects.writes or effects.observable:
            self.forget(effects.writes)
            if ops.ANYTHING in effects.writes:
                self._scope.contents, self._scope.kept = {}, NOTHING
            self.append(op)
            self._scope.ended |= isinstance(op, ops.Leave | ops.Return)
            return op
        key: object = (type(op), op.dtype, op.lanes, op.args, op.attributes())
        if not effects.reads:
            if key not in self._numbered:
                self._number(key, self.append(op))
            return self._numbered.get(key, op)
        resource = op.place.resource if isinstance(op, ops.Access) else next(iter(effects.reads))
        for other in effects.reads - {resource}:
            # Any op serves as the version of the other resource: a write to that forgets it.
            if (version := self.recall(other, "version")) is None:
                self.remember(other, "version", version := op)
            key = (key, version)
        earlier = self.recall(resource, key)
        if earlier is None:
            self.remember(resource, key, self.append(op))
        return earlier or op

    def append(self, op: AnyOp) -> AnyOp:
        """Add an op as it is."""
        op.span = self.span
        if not self._scope.ended:
            self._scope.region.ops.append(op)
        return op

    def _number(self, key: object, op: Op) -> None:
        if self.optimize and key not in self._numbered:
            self._numbered[key] = op
            self._scope.numbered.append(key)

    def forget(self, resources: frozenset[object]) -> None:
        for resource in resources:
            self._scope.contents.pop(resource, None)
        self._scope.forgotten.update(resources)

    def recall(self, resource: object, key: object) -> Op | None:
        return self._scope.content(resource, key)

    def remembered_memory(self) -> frozenset[object]:
        """The resources, other than locals, of which a later load could reuse an earlier one."""
        found, scope = set[object](), self._scope
        while True:
            found.update(each for each in scope.contents if not isinstance(each, Op))
            if scope.outer is None:
                return frozenset(found)
            scope = scope.outer

    def remember(self, resource: object, key: object, value: Op) -> None:
        """Keep a value for `recall`, until the region ends or something writes the resource."""
        if self.optimize:
            self._scope.contents.setdefault(resource, {})[key] = value
