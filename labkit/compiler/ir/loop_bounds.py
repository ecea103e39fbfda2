"""Arithmetic on the bounds and counters of loop nests."""

from functools import reduce

from labkit.base.scalars import i64
from labkit.compiler.ir.builder import Builder
from labkit.compiler.ir.ops import Op

Bounds = list[tuple[Op, Op]]
"""The begin and end of each loop of a nest, the outermost first."""


def extent(b: Builder, begin: Op, end: Op) -> Op:
    """The length of a range, as an i64."""
    length = b.sub(b.cast(end, i64), b.cast(begin, i64))
    if end.dtype.bits == 64:
        length = b.select(b.arith("lt", begin, end), length, 0)
    return b.arith("max", length, 0)


def iterations(b: Builder, bounds: Bounds) -> Op:
    return reduce(b.mul, [extent(b, begin, end) for begin, end in bounds])


def empty_unless(b: Builder, condition: Op, bounds: Bounds) -> Bounds:
    """A parallel loop cannot stand in a branch, so this is how one is skipped."""
    (begin, end), *inner = bounds
    return [(begin, b.select(condition, end, begin)), *inner]


def decoded(b: Builder, flat: Op, lengths: list[Op]) -> list[Op]:
    """The counters of nested loops at their `flat`th iteration."""
    counters: list[Op] = []
    for length in lengths[:0:-1]:
        counters.insert(0, b.arith("mod", flat, b.cast(length, flat.dtype)))
        flat = b.arith("floordiv", flat, b.cast(length, flat.dtype))
    return [flat, *counters] if lengths else []
