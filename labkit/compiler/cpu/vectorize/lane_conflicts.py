"""Works out a `ConflictTest` for the lanes of one vector.

Lanes whose keys follow a pattern are compared while compiling, or by one scalar test. Only what is left
takes vector code, which compares each lane with the others by rotating them.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial, reduce
from typing import NamedTuple

from labkit.base.scalars import i32, u1
from labkit.compiler.cpu import vector_ops
from labkit.compiler.cpu.vectorize import piecewise_ramp
from labkit.compiler.cpu.vectorize.lanes import Lanes
from labkit.compiler.cpu.vectorize.piecewise_ramp import Lane, PiecewiseRamp, Value
from labkit.compiler.ir import ops
from labkit.compiler.ir.builder import Builder
from labkit.compiler.ir.int_info import constant
from labkit.compiler.ir.ops import Label, Op

Pairs = list[tuple[int, int]]
"""Each is a later and an earlier lane."""


class CertainConflict(Exception):
    """The test fails in every full vector, for lanes that are `distance` apart and no nearer."""

    def __init__(self, test: ops.ConflictTest, distance: int) -> None:
        self.test, self.distance = test, distance


class _Axis(NamedTuple):
    later: Value
    earlier: Value
    low: int
    high: int


def leave_on_conflict(test: ops.ConflictTest, args: Sequence[Value], lanes: Lanes, label: Label) -> None:
    b, conditions = lanes.b, [lanes.op(arg) for arg in args[:2]]
    pairs = [
        (a, c) for a in range(lanes.count) for c in range(lanes.count if test.both_ways else a) if a != c
    ]
    undecided, irregular = [], []
    for later, earlier, limits in zip(args[2::2], args[3::2], test.ranges, strict=True):
        axis, patterns = _Axis(later, earlier, *limits), (_pattern(lanes, later), _pattern(lanes, earlier))
        if not all(patterns):
            irregular.append(axis)
        elif len({base for lane in patterns for base, _ in lane}) > 1:
            undecided.append((axis, patterns))
        else:
            pairs = [(a, c) for a, c in pairs if _is_within(patterns[0][a][1] - patterns[1][c][1], *limits)]
    if not pairs:
        return
    possible = b.all(
        [condition for condition in conditions if condition.lanes == 1]
        + [_may_meet(b, axis, *patterns, pairs) for axis, patterns in undecided]
    )
    is_exact = not irregular and all(condition.lanes == 1 for condition in conditions)
    if is_exact and constant(possible) == 1:
        raise CertainConflict(test, min(abs(a - c) for a, c in pairs))
    if constant(possible) != 0:
        with b.if_(possible):
            axes = irregular + [axis for axis, _ in undecided if PiecewiseRamp in map(type, axis)]
            with b.if_(b.const(1, u1) if is_exact else _any_meet(lanes, axes, conditions, pairs)):
                b.leave(label)


def _is_within(value: int, low: int, high: int) -> bool:
    return (value - low) % (1 << 32) <= high - low


def _pattern(lanes: Lanes, value: Value) -> tuple[Lane, ...]:
    if isinstance(value, PiecewiseRamp):
        return value.parts
    return (piecewise_ramp.lane_of(lanes.b, value),) * lanes.count if value.lanes == 1 else ()


def _may_meet(b: Builder, axis: _Axis, later: Sequence[Lane], earlier: Sequence[Lane], pairs: Pairs) -> Op:
    """One range test for each two bases."""
    offsets: defaultdict[tuple[Op, Op], set[int]] = defaultdict(set)
    for a, c in pairs:
        offsets[later[a][0], earlier[c][0]].add(later[a][1] - earlier[c][1])
    tests: list[Op] = []
    for bases, each in offsets.items():
        span = axis.high - axis.low + max(each) - min(each)
        if bases[0] is bases[1]:
            tests.append(b.const(any(_is_within(at, axis.low, axis.high) for at in each), u1))
        elif span > i32.max:
            tests.append(b.const(1, u1))
        else:
            tests.append(b.within(b.add(b.sub(*bases), max(each) - axis.low), 0, span))
    return reduce(partial(b.arith, "or"), tests)


def _any_meet(lanes: Lanes, axes: list[_Axis], conditions: list[Op], pairs: Pairs) -> Op:
    b, count = lanes.b, lanes.count
    rotations: defaultdict[int, set[int]] = defaultdict(set)
    for a, c in pairs:
        rotations[(a - c) % count].add(a)
    if conditions[0] is conditions[1] and all(a.later == a.earlier and a.low == -a.high for a in axes):
        # Comparing a vector with itself, a rotation to the left finds what one to the right does.
        for by in [by for by in rotations if 2 * by > count]:
            rotations[count - by].update((a - by) % count for a in rotations.pop(by))
    # Only the earlier lane's mask counts: an idle later lane may be one that the earlier would activate.
    earlier_runs = lanes.active(conditions[1])
    meetings = []
    for by, later in sorted(rotations.items()):
        picks = [(lane - by) % count for lane in range(count)]
        parts = [] if earlier_runs is None else [_rotated(b, earlier_runs, picks)]
        for axis in axes:
            key, other = b.add(lanes.op(axis.later), -axis.low), _rotated(b, lanes.op(axis.earlier), picks)
            span = axis.high - axis.low
            parts.append(b.within(b.sub(key, other), 0, span) if span else b.arith("eq", key, other))
        if len(later) < count:
            parts.append(vector_ops.const_vector(b, [lane in later for lane in range(count)], u1))
        meetings.append(b.all(parts))
    return vector_ops.any_lane(b, b.all([reduce(partial(b.arith, "or"), meetings), conditions[0]]))


def _rotated(b: Builder, value: Op, picks: list[int]) -> Op:
    return value if value.lanes == 1 else vector_ops.permute(b, [(value, lane) for lane in picks])
