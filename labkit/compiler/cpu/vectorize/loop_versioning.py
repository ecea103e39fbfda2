"""Builds the fast version of a loop body: the one for iterations away from every edge.

Bounds tests, tests of the loop index, clamps and wraps nearly always go one way. Those that can be worked out
before the iteration has done anything become `Require`s at its start, and fold away in the rest.
"""

from dataclasses import dataclass

from labkit.base.scalars import void
from labkit.compiler.cpu.if_conversion import is_safe_anywhere
from labkit.compiler.cpu.vector_ops import Require
from labkit.compiler.cpu.vectorize.boundary_indices import boundary_indices
from labkit.compiler.ir import ops
from labkit.compiler.ir.int_info import as_interval, conjuncts, constant, info_of, split_constant
from labkit.compiler.ir.ops import Op, Region
from labkit.compiler.ir.places import tree_role
from labkit.compiler.ir.rewriter import Rewriter
from labkit.compiler.passes.dead_code import live_part
from labkit.compiler.schedule import cost_model

_UNBOUNDED = 1 << 30


@dataclass(frozen=True)
class Interior:
    """The fast version of a body. `has_edges` says that it tests loop indices, so some strips always fail."""

    body: Region
    has_edges: bool


def interior(body: Region) -> Interior | None:
    """The fast version, or None if it would be no different."""
    likely = _Likely(body)
    boundaries = [each for each in boundary_indices(body, likely.early) if each.op not in likely.decided]
    if not (likely.intervals or likely.comparisons or boundaries):
        return None
    rewriter = _Specializer(likely.early)
    b = rewriter.b
    tests: list[tuple[Op, tuple[int, int] | None]] = [*likely.intervals.items()]
    tests += [(comparison, None) for comparison in likely.comparisons]
    insides = dict(boundaries)
    tests = [(op, None) for op in insides] + tests
    # A value that is loaded comes after the tests that make its own load safe.
    tests.sort(key=lambda test: likely.early.get(test[0], 0))
    for value, limits in tests[: cost_model.MAX_REQUIREMENTS]:
        if value in insides and not limits:
            conditions, rewriter.values[value] = insides[value](b, *map(rewriter.hoisted, value.args))
            rewriter.replaced.add(value)
        else:
            conditions = [b.within(rewriter.hoisted(value), *limits) if limits else rewriter.hoisted(value)]
        for condition in conditions:
            if constant(condition) != 1:
                b.emit(Require(void, (condition,)))
                b.assume(condition)
    rewriter.inline(body)
    has_edges = any(likely.early.get(value) == 0 and _is_bounded(value) for value in likely.intervals)
    return Interior(live_part(b.body), has_edges or bool(boundaries))


def _is_bounded(value: Op) -> bool:
    return info_of(value).high - info_of(value).low < _UNBOUNDED


def _is_fixed_cell(read: ops.Read) -> bool:
    return type(read.args[0]) is ops.Const and constant(read.args[1]) == 1 and is_safe_anywhere(read)


class _Likely:
    """The conditions of a body that are expected to hold."""

    def __init__(self, body: Region) -> None:
        # What can be computed first, with the length of the longest chain of loads behind it.
        self.early: dict[Op, int] = dict.fromkeys(body.indices, 0)
        self.late: set[Op] = set()
        self.intervals: dict[Op, tuple[int, int]] = {}
        self.comparisons: dict[Op, None] = {}
        self.decided: set[Op] = set()  # The clamps and wraps that those intervals remove.
        self.written: set[object] = set()
        self.scan(body, certain=True)

    def scan(self, region: Region, *, certain: bool) -> None:
        """A `Read` can move to the start only from where it is `certain` to run."""
        for op in region.ops:
            # A walk down a sparse tree needs no fast version, and a list's entries are as good as indices.
            role = tree_role(op.place) if isinstance(op, ops.Access) else None
            is_read = type(op) is ops.Read and role != "topology" and (certain or _is_fixed_cell(op))
            is_read = is_read and self.written.isdisjoint(op.effects().reads)
            if (is_read or type(op) is ops.Arith) and self.late.isdisjoint(op.args):
                self.early[op] = (is_read and not role) + max(self.early.get(arg, 0) for arg in op.args)
            else:
                self.late.add(op)
            if isinstance(op, ops.Access) and not role:
                self.expect(op.args[1])
            elif isinstance(op, ops.Check) or (isinstance(op, ops.If) and self.is_border_test(op.args[0])):
                self.expect(op.args[0])
            elif isinstance(op, ops.Arith) and op.kind in ("min", "max") and op.dtype.is_signed:
                self.expect_unclamped(op)
            elif isinstance(op, ops.Arith) and op.kind == "mod":
                self.expect_unwrapped(op)
            for inner in () if isinstance(op, ops.Scalarized) else op.regions:
                self.late.update(inner.indices)
                self.scan(inner, certain=False)
            if type(op) is not ops.Arith:
                effects = op.effects()
                self.written |= effects.writes
                certain &= not effects.leaves

    def is_on_indices(self, value: Op) -> bool:
        return self.early.get(value) == 0 and _is_bounded(value)

    def is_border_test(self, condition: Op) -> bool:
        intervals = [as_interval(part) for part in conjuncts(condition)]
        return all(each and self.is_on_indices(each[0]) and self.is_mostly(*each) for each in intervals)

    def is_mostly(self, value: Op, low: int, high: int) -> bool:
        known = info_of(value)
        kept = min(high, known.high) - max(low, known.low) + 1
        if isinstance(value, ops.Arith) and value.kind == "mod" and known.high < cost_model.MIN_PERIOD - 1:
            return kept > known.high  # A colour, such as `(i + j) % 2`, changes within a vector.
        return 2 * kept > known.high - known.low if self.is_on_indices(value) else kept > 0

    def expect(self, condition: Op) -> None:
        for part in conjuncts(condition):
            if part in self.late or not isinstance(part, ops.Arith):
                continue
            if interval := as_interval(part):
                self.narrow(*interval)
            elif part.kind == "lt" and part.args[0].dtype.is_integer:
                self.comparisons[part] = None

    def expect_unclamped(self, op: ops.Arith) -> None:
        value, offset = split_constant(op.args[0])
        limit = constant(op.args[1]) if op.dtype.is_integer else None
        if limit is not None and self.is_on_indices(value):
            known = info_of(value)
            self.decided.add(op)
            self.narrow(
                value, *((known.low, limit - offset) if op.kind == "min" else (limit - offset, known.high))
            )

    def expect_unwrapped(self, op: ops.Arith) -> None:
        """A periodic index, as in `(i - 1) % n` or `(i + n - 1) % n`, nearly always stays in one period."""
        value, offset = split_constant(op.args[0])
        period = constant(op.args[1])
        if period and period >= cost_model.MIN_PERIOD and self.is_on_indices(value):
            known = info_of(value)
            self.decided.add(op)
            start = ((known.low + known.high) // 2 + offset) // period * period - offset
            if known.high - known.low < period + period // 4:
                self.narrow(value, start, start + period - 1)

    def narrow(self, value: Op, low: int, high: int) -> None:
        least, most = self.intervals.get(value, (low, high))
        low, high = max(low, least), min(high, most)
        if self.is_mostly(value, low, high):
            self.intervals[value] = low, high


class _Specializer(Rewriter):
    def __init__(self, early: dict[Op, int]) -> None:
        super().__init__()
        self.early = early
        self.replaced: set[Op] = set()
        self.order = {op: position for position, op in enumerate(early)}

    def hoisted(self, value: Op) -> Op:
        needed, pending = set(), [value]
        while pending:
            op = pending.pop()
            if op in self.early and op.args and op not in needed and op not in self.values:
                needed.add(op)
                pending += op.args
        self.inline(Region(sorted(needed, key=self.order.__getitem__)))
        return self.value(value)

    def rewrite(self, op: Op) -> Op | None:
        is_known = op in self.replaced or (type(op) is ops.Read and op in self.values)
        return self.values[op] if is_known else super().rewrite(op)
