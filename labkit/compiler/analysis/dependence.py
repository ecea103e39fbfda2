"""Dependence analysis: may two iterations of a loop touch one cell, so that their order matters?

"No" is proved, for integers that wrap. "Maybe" comes as the two references, so that a caller can test
them at run time. Two references meet where their subscripts are equal, which is one linear equation for
each axis. The unknowns are the distances: how much each value differs between the two iterations.
"""

from collections import Counter, defaultdict
from collections.abc import Container, Hashable, Iterable, Iterator, Sequence
from itertools import combinations_with_replacement, product
from typing import NamedTuple

from labkit.compiler.analysis.equations import Equations
from labkit.compiler.analysis.references import READ, WRITE, Condition, LoopBody, Reference
from labkit.compiler.analysis.subscripts import Subscript
from labkit.compiler.ir import ops
from labkit.compiler.ir.int_info import as_interval, constant, info_of
from labkit.compiler.ir.ops import Op
from labkit.compiler.ir.places import ArrayPlace, TablePlace

MAX_PAIRS = 4096
"""Two groups of references with more pairs than this are judged as wholes."""

MAX_SYSTEMS = 2000
"""After this many systems of equations for one loop, the answer is "maybe"."""

MAX_EXCESS = 4
"""A clamp or wrap that may move an index by more cells or periods than this is a value of its own."""

Subscripts = tuple[Subscript, ...]


class Dependence(NamedTuple):
    """Two references that may meet in different iterations. `first` does not follow `second` in the body."""

    first: Reference
    second: Reference


def dependences(body: LoopBody) -> Iterator[Dependence]:
    """The pairs of references whose order matters, and that are not proved to stay apart."""
    solver = _Solver(body)
    for references in body.references.values():
        modes = {each.mode for each in references}
        if len(modes) > 1 or modes == {WRITE}:
            for pair in solver.meeting(references, only_conflicts=True):
                yield Dependence(*sorted(pair, key=lambda each: each.position))


def writes_are_disjoint(body: LoopBody, accesses: Iterable[ops.Access]) -> bool:
    """Whether some of these write, and no two iterations write one cell, whichever branches they take."""
    writes = [each for each in map(body.reference, accesses) if each.mode != READ]
    if any(getattr(each.op, "kind", None) == "swap" for each in writes):
        return False
    return bool(writes) and not any(_Solver(body).meeting(writes, only_conflicts=False))


def are_comparable(a: Reference, b: Reference) -> bool:
    """Whether they name one cell just where their subscripts are equal. Overlapping arrays do not."""
    arrays = [each.place for each in (a, b) if isinstance(each.place, ArrayPlace) and each.place.overlaps]
    return not arrays or (len(arrays) == 2 and arrays[0].view == arrays[1].view is not None)


def _conflict(a: Reference, b: Reference) -> bool:
    return a.mode != b.mode or a.mode == WRITE


def _hull(group: Sequence[Reference]) -> Reference:
    """One reference that covers several, whose subscripts differ by constants."""
    if len(group) == 1:
        return group[0]
    subscripts = tuple(
        axis[0]._replace(low=min(each.low for each in axis), high=max(each.high for each in axis))
        for axis in zip(*(each.subscripts for each in group), strict=True)
    )
    # It stands for places all over the body, as a reference in an inner loop does.
    return group[0]._replace(subscripts=subscripts, condition=None, inner_loop=group[0].op)


class _Solver:
    def __init__(self, body: LoopBody) -> None:
        self.body = body
        self.answers: dict[object, bool] = {}

    def meeting(
        self, references: list[Reference], *, only_conflicts: bool
    ) -> Iterator[tuple[Reference, Reference]]:
        """The pairs that may conflict. Coarse tests come first, so unrolled bodies avoid pairwise tests."""
        if self.are_told_apart_by_shared_axes(references):
            return
        groups: defaultdict[object, list[Reference]] = defaultdict(list)
        for each in references:
            groups[each.place, each.mode, *((axis.terms, axis.bits) for axis in each.subscripts)].append(each)
        hulls = [(_hull(group), group) for group in groups.values()]
        for (a, firsts), (b, seconds) in combinations_with_replacement(hulls, 2):
            if (only_conflicts and not _conflict(a, b)) or not self.may_meet(a, b):
                continue
            if len(firsts) * len(seconds) > MAX_PAIRS:
                yield a._replace(inner_loop=a.op), b._replace(inner_loop=a.op)
                continue
            pairs = combinations_with_replacement(firsts, 2) if a is b else product(firsts, seconds)
            yield from (pair for pair in pairs if self.may_meet(*pair))

    def are_told_apart_by_shared_axes(self, references: list[Reference]) -> bool:
        first = references[0]
        if not all(are_comparable(first, each) for each in references):
            return False
        axes = zip(*(each.subscripts for each in references), strict=True)
        shared = tuple(axis[0] for axis in axes if axis.count(axis[0]) == len(axis))
        plain = {(axis.terms, axis.bits) for axis in shared}
        has_every_index = all((((at, 1),), at.dtype.bits) in plain for at in self.body.loop.body.indices)
        return has_every_index or not self.solve(shared, shared, None, None)

    def may_meet(self, a: Reference, b: Reference) -> bool:
        axes = (a.subscripts, b.subscripts) if are_comparable(a, b) else ((), ())
        differences = [
            (x.terms, y.terms, x.low - y.high, x.high - y.low, x.bits, y.bits)
            for x, y in zip(*axes, strict=True)
        ]
        key = (a.condition, b.condition, *differences)
        if key not in self.answers:
            self.answers[key] = len(self.answers) >= MAX_SYSTEMS or self.solve(
                *axes, a.condition, b.condition
            )
        return self.answers[key]

    def solve(self, a: Subscripts, b: Subscripts, first: Condition | None, second: Condition | None) -> bool:
        system = _System(self.body, first, second)
        for pair in zip(a, b, strict=True):
            system.equate(*pair)
        return system.allows_different_iterations()


class _System:
    """What must hold for two iterations, numbered 0 and 1, to meet.

    The unknown `(n, v)` is value v in iteration n, and `("distance", v)` is the first minus the second.
    """

    def __init__(self, body: LoopBody, *conditions: Condition | None) -> None:
        self.body, self.equations = body, Equations()
        self.paired: dict[Op, Hashable] = {}  # The values that have a distance.
        self.split: set[Hashable] = set()
        known = [dict.fromkeys(body.literals(condition)) for condition in conditions]
        self.ranges = [_ranges(each) for each in known]
        for value in self.ranges[0]:
            if value in self.ranges[1] and value in body.varying:
                self.distance(value)
        for test, holds in known[0]:
            if (test, holds) in known[1] and _is_equality(test, holds):
                self.equate_distances(*test.args)

    def range_of(self, iteration: int, value: Op) -> tuple[int, int]:
        return self.ranges[iteration].get(value) or info_of(value)[:2]

    def value(self, iteration: int, value: Op) -> Hashable:
        unknown = (iteration if value in self.body.varying else "both", value)
        self.equations.bound(unknown, *self.range_of(iteration, value))
        return unknown

    def distance(self, value: Op) -> Hashable:
        if value not in self.paired:
            division = _division(value)
            unknown = self.paired[value] = ("distance", *(division or (value,)))
            (low, high), (other_low, other_high) = self.range_of(0, value), self.range_of(1, value)
            self.equations.bound(unknown, low - other_high, high - other_low)
            if division:
                self.split_division(*division[1:])
        return self.paired[value]

    def distances(self, index: Subscript, sign: int = 1) -> dict[Hashable, int]:
        return {self.distance(term): sign * k for term, k in index.terms if term in self.body.varying}

    def split_division(self, dividend: Op, divisor: int) -> None:
        """`v == n * (v // n) + v % n` holds in both iterations, and so of the distances."""
        if (dividend, divisor) in self.split:
            return
        self.split.add((dividend, divisor))
        quotient, remainder = (("distance", kind, dividend, divisor) for kind in ("floordiv", "mod"))
        known = info_of(dividend)
        spread = known.high // divisor - known.low // divisor
        self.equations.bound(quotient, -spread, spread)
        self.equations.bound(remainder, 1 - divisor, divisor - 1)
        whole = self.body.subscript(dividend)
        factors = {**self.distances(whole), quotient: -divisor, remainder: -1}
        self.equations.require(factors, 0, 0, 1 << whole.bits)

    def equate(self, a: Subscript, b: Subscript) -> None:
        factors: defaultdict[Hashable, int] = defaultdict(int)
        shared = set(a.terms).intersection(b.terms)
        a, b = self.unwrapped(0, a, shared, factors), self.unwrapped(1, b, shared, factors)
        shared = set(a.terms).intersection(b.terms)
        for iteration, (index, sign) in enumerate(((a, 1), (b, -1))):
            for term, k in index.terms:
                if (term, k) not in shared:
                    factors[self.value(iteration, term)] += sign * k
                elif iteration == 0 and term in self.body.varying:
                    factors[self.distance(term)] += k
        self.equations.require(factors, a.low - b.high, a.high - b.low, 1 << min(a.bits, b.bits))

    def unwrapped(
        self, iteration: int, index: Subscript, kept: Container[object], factors: dict[Hashable, int]
    ) -> Subscript:
        """A clamped or periodic term as the plain one. What they differ by is a new unknown in `factors`."""
        terms: Counter[Op] = Counter()
        for term, k in index.terms:
            found = None if (term, k) in kept or term not in self.body.varying else _excess(term)
            if found is None:
                terms[term] += k
                continue
            (unit, *limits), excess, plain = found, object(), self.body.subscript(term.args[0])
            self.equations.bound(excess, *limits)
            factors[excess] = (1 - 2 * iteration) * k * unit
            terms.update({part: k * scale for part, scale in plain.terms})
            shift, bits = k * plain.low, min(index.bits, plain.bits)
            index = Subscript((), index.low + shift, index.high + shift, bits)
        return index._replace(terms=tuple(terms.items()))

    def equate_distances(self, left: Op, right: Op) -> None:
        a, b = self.body.subscript(left), self.body.subscript(right)
        factors = self.distances(a)
        for unknown, k in self.distances(b).items():
            factors[unknown] = factors.get(unknown, 0) - k
        self.equations.require(factors, 0, 0, 1 << min(a.bits, b.bits))

    def allows_different_iterations(self) -> bool:
        indices, ranges = self.body.loop.body.indices, self.equations.ranges
        distances = [self.distance(index) for index in indices]
        for index, distance in zip(indices, distances, strict=True):
            if (0, index) in ranges or (1, index) in ranges:
                self.equations.require(
                    {self.value(0, index): 1, self.value(1, index): -1, distance: -1}, 0, 0
                )
        resolved: set[Op] = set()
        while self.equations.may_hold():
            equal = [value for value, unknown in self.paired.items() if ranges[unknown] == (0, 0)]
            inputs = [self.input_of(value) for value in equal]
            found = [each for each in dict.fromkeys(inputs) if each and each not in resolved]
            if not found:
                return any(ranges[distance] != (0, 0) for distance in distances)
            resolved.update(found)
            for each in map(self.body.subscript, found):
                self.equate(each, each)
        return False

    def input_of(self, value: Op) -> Op | None:
        """The operand that is equal in two iterations whenever this value is, if it has one."""
        if isinstance(value, ops.Arith) and value.kind == "xor":
            first, *others = (arg for arg in value.args if arg in self.body.varying)
            return None if others else first
        if type(value) is ops.Load and isinstance(value.place, TablePlace) and value.place.distinct:
            index = info_of(value.args[0])
            return value.args[0] if index.low >= 0 and index.high < value.place.layout.cells else None
        return None


def _ranges(known: Iterable[tuple[Op, bool]]) -> dict[Op, tuple[int, int]]:
    """The ranges to which these outcomes of tests narrow integers."""
    ranges: dict[Op, tuple[int, int]] = {}
    for test, holds in known:
        if interval := as_interval(test):
            value, low, high = interval
            least, most = ranges.get(value) or info_of(value)[:2]
            if holds:
                least, most = max(least, low), min(most, high)
            elif low <= least:
                least = max(least, high + 1)
            elif most <= high:
                most = min(most, low - 1)
            ranges[value] = least, most
    return ranges


def _is_equality(test: Op, holds: bool) -> bool:
    is_equal = isinstance(test, ops.Arith) and test.kind == ("eq" if holds else "ne")
    return is_equal and test.args[0].dtype.is_integer


def _division(value: Op) -> tuple[str, Op, int] | None:
    if isinstance(value, ops.Arith) and value.kind in ("floordiv", "mod"):
        divisor = constant(value.args[1])
        if divisor is not None and divisor > 0:
            return value.kind, value.args[0], divisor
    return None


def _excess(value: Op) -> tuple[int, int, int] | None:
    """`(unit, low, high)` such that a clamp or a wrap adds `unit` times `low` to `high` to its operand."""
    if not (isinstance(value, ops.Arith) and value.kind in ("min", "max", "mod")):
        return None
    plain, limit = info_of(value.args[0]), constant(value.args[1])
    if limit is None or (value.kind == "mod" and limit <= 0):
        return None
    if value.kind == "mod":
        unit, low, high = -limit, plain.low // limit, plain.high // limit
    else:
        unit, low, high = (1, 0, limit - plain.low) if value.kind == "max" else (-1, 0, plain.high - limit)
    return (unit, low, high) if 0 <= high - low <= MAX_EXCESS else None
