"""Reduces a loop's dependences to the tests that a vector of iterations must pass at run time.

Lanes run each op for all their iterations before the next op. That keeps the loop's order, unless an
iteration depends on an earlier one through an op that stands later in the body: a backward dependence.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from labkit.compiler.analysis.dependence import Dependence, are_comparable
from labkit.compiler.analysis.references import READ, LoopBody, Reference
from labkit.compiler.analysis.subscripts import Subscript
from labkit.compiler.ir.calls import Function
from labkit.compiler.ir.int_info import info_of
from labkit.compiler.ir.ops import Op

MAX_TESTS, MAX_IRREGULAR_TESTS = 64, 12
MAX_SPAN = 1 << 16  # A comparison that is less sure than this is not worth making.

Terms = tuple[tuple[Op, int], ...]
Literals = tuple[tuple[Op, bool], ...]


class AxisTest(NamedTuple):
    """One axis of a test: two iterations conflict only if the sum `later` minus `earlier` is in a range."""

    later: Terms
    earlier: Terms
    low: int
    high: int


class Test(NamedTuple):
    """A conflict needs both conditions and every axis. With none of either, any two iterations conflict.

    A test `per_launch` has its outcome decided by values that no iteration changes.
    """

    dependence: Dependence
    later_condition: Literals = ()
    earlier_condition: Literals = ()
    axes: tuple[AxisTest, ...] = ()
    both_ways: bool = False
    per_launch: bool = False


def conflict_tests(body: LoopBody, found: Iterable[Dependence]) -> list[Test]:
    """The run-time tests for these dependences. They use only values known when an iteration starts."""
    regular: dict[object, Test] = {}
    irregular: dict[object, Test] = {}
    for dependence in found:
        for test in _tests(body, dependence):
            if _is_irregular(body, test):
                _merge(irregular, test._replace(both_ways=True))
            else:
                regular.setdefault(test[1:], test)
            always = not (test.axes or test.later_condition or test.earlier_condition)
            if always or len(regular) + len(irregular) > MAX_TESTS:
                return [Test(dependence)]
    tests = [*regular.values(), *irregular.values()]
    for test in list(tests):
        if any(other is not test and _implies(other, test) for other in tests):
            tests.remove(test)
    return (
        tests
        if sum(test.both_ways for test in tests) <= MAX_IRREGULAR_TESTS
        else [Test(tests[-1].dependence)]
    )


def _implies(test: Test, other: Test) -> bool:
    """Whether lanes that pass a test pass the other too, because that only has more conditions."""
    return any(
        (test.axes, test.both_ways) == (each.axes, each.both_ways)
        and set(test.later_condition) <= set(each.later_condition)
        and set(test.earlier_condition) <= set(each.earlier_condition)
        for each in (other, _mirrored(other) if other.both_ways else other)
    )


def _merge(tests: dict[object, Test], test: Test) -> None:
    """Add a test on irregular indices, widening any similar one to cover all offsets and both directions."""
    mirror = _mirrored(test)
    if _compared(mirror) == _compared(test):
        test = _covering(test, mirror)
    elif _compared(mirror) in tests:
        test = mirror
    tests[_compared(test)] = _covering(tests.get(_compared(test), test), test)


def _compared(test: Test) -> object:
    return test.later_condition, test.earlier_condition, *(axis[:2] for axis in test.axes)


def _is_irregular(body: LoopBody, test: Test) -> bool:
    """Whether it compares values that are loaded or computed, and not just sums of the loop's indices."""
    terms = (term for axis in test.axes for term, _ in axis.later + axis.earlier)
    return any(term in body.varying and term not in body.loop.body.indices for term in terms)


def _tests(body: LoopBody, dependence: Dependence) -> Iterator[Test]:
    first, second = dependence
    in_one_loop = first.inner_loop is not None and first.inner_loop is second.inner_loop
    in_one_loop |= isinstance(first.inner_loop, Function)  # It stands first, but may be called anywhere.
    if first.op is second.op and not in_one_loop:
        return  # One op takes its lanes in order.
    yield _test(body, dependence, first, second)
    # Stores wait to go out together, so their order in the body counts for nothing.
    if in_one_loop or READ not in (first.mode, second.mode):
        yield _test(body, dependence, second, first)


def _test(body: LoopBody, dependence: Dependence, later: Reference, earlier: Reference) -> Test:
    pairs = zip(later.subscripts, earlier.subscripts, strict=True) if are_comparable(later, earlier) else ()
    axes = [axis for pair in pairs if (axis := _axis(body, *pair))]
    fixed = [axis for axis in axes if body.varying.isdisjoint(dict(axis.later + axis.earlier))]
    if fixed:
        return Test(dependence, axes=tuple(fixed), per_launch=True)
    shifts = (set(axis.later).symmetric_difference(axis.earlier) for axis in axes)
    test = Test(dependence, _early(body, later), _early(body, earlier), tuple(axes))
    is_shifted = any(term not in body.varying for terms in shifts for term, _ in terms)
    return test._replace(per_launch=is_shifted and not _is_irregular(body, test))


def _early(body: LoopBody, reference: Reference) -> Literals:
    return tuple(each for each in body.literals(reference.condition) if each[0] not in body.late)


def _axis(body: LoopBody, later: Subscript, earlier: Subscript) -> AxisTest | None:
    """The test along one axis, or None if there is none. A late term counts as anything in its range."""
    shared = {
        (term, k) for term, k in set(later.terms).intersection(earlier.terms) if term not in body.varying
    }
    low, high, sums = earlier.low - later.high, earlier.high - later.low, []
    for index, sign in ((later, -1), (earlier, 1)):
        terms = [each for each in index.terms if each not in shared]
        sums.append(tuple(each for each in terms if each[0] not in body.late))
        for term, k in terms:
            if term in body.late:
                ends = [sign * k * end for end in info_of(term)[:2]]
                low, high = low + min(ends), high + max(ends)
    is_near = max(-low, high) < 1 << 30 and high - low < MAX_SPAN
    return AxisTest(sums[0], sums[1], low, high) if any(sums) and is_near else None


def _mirrored(test: Test) -> Test:
    axes = tuple(AxisTest(axis.earlier, axis.later, -axis.high, -axis.low) for axis in test.axes)
    return test._replace(
        later_condition=test.earlier_condition, earlier_condition=test.later_condition, axes=axes
    )


def _covering(test: Test, other: Test) -> Test:
    axes = zip(test.axes, other.axes, strict=True)
    return test._replace(
        axes=tuple(a._replace(low=min(a.low, b.low), high=max(a.high, b.high)) for a, b in axes)
    )
