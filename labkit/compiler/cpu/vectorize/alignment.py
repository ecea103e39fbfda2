"""Where the strips of a row begin, so that most are aligned in memory and need no mask.

    range(1, 15), in strips of 4    as it comes    1 2 3 4 | 5 6 7 8 | 9 10 11 12 | 13 14
                                    aligned        1 2 3   | 4 5 6 7 | 8  9 10 11 | 12 13 14
                                    overlapping    1 2 3 4 | 4 5 6 7 | 8  9 10 11 | 11 12 13 14

Strips may overlap only if running an iteration twice does no harm.
"""

import math
from collections import Counter
from typing import NamedTuple

from labkit.compiler.ir import ops
from labkit.compiler.ir.int_info import constant, info_of, linear_form
from labkit.compiler.ir.ops import Op
from labkit.compiler.schedule import cost_model

_ALIGNMENT = 64  # Of every buffer but an array's.
_REPEATABLE = (
    ops.Arith,
    ops.Read,
    ops.Write,
    ops.If,
    ops.Var,
    ops.Get,
    ops.Set,
    ops.For,
    ops.Block,
    ops.Leave,
)
_USE_LOW_BITS = ("floordiv", "mod", "truncdiv", "truncmod", "and", "shr", "deposit", "extract")


class Alignment(NamedTuple):
    """A row begins `skew` iterations after a boundary."""

    skew: int = 0
    overlaps: bool = False


def alignment(loop: ops.Parallel, length: int, lanes: int) -> Alignment:
    """For a lowered loop whose last index takes `length` values, `lanes` at a time."""
    index, begin, inside = loop.body.indices[-1], constant(loop.bounds[-1][0]), loop.body.walk()
    if begin is None or loop.ordered or length < lanes or _uses_low_bits(index, inside):
        return Alignment()
    accesses = [op for op in inside if isinstance(op, ops.Access)]
    skews = Counter[int]()
    for op in accesses:
        if (skew := _skew(op, index, begin, lanes)) is not None:
            skews[skew] += 1 + isinstance(op, ops.Write)
    skew = max(skews, key=lambda each: (skews[each], not each), default=0)
    writes = [op for op in accesses if isinstance(op, ops.Write)]
    overlaps = _is_repeatable(loop, inside, writes) and all(_is_ramp(op, index) for op in writes)
    # A further strip, or a further mask, must be a small part of the row.
    is_free = overlaps and -length % lanes >= skew
    if not (is_free or length >= cost_model.MIN_ALIGNED_STRIPS * lanes):
        skew = 0
    return Alignment(skew, overlaps and bool(skew or length % lanes))


def _uses_low_bits(index: Op, inside: list[Op]) -> bool:
    """Then the lanes must know where in a block or a period each strip begins."""
    derived = {index}
    for op in inside:
        if isinstance(op, ops.Arith) and op.dtype.is_integer and not derived.isdisjoint(op.args):
            if op.kind in _USE_LOW_BITS:
                return True
            derived.add(op)
    return False


def _is_ramp(access: ops.Access, index: Op) -> bool:
    return linear_form(access.args[0], exact=False).terms.get(index) == 1


def _skew(access: ops.Access, index: Op, begin: int, lanes: int) -> int | None:
    """How far beyond a boundary its cell lies at the start of every row, if that is known."""
    if access.place.buffer.kind == "array" or not _is_ramp(access, index):
        return None
    period = math.gcd(lanes, _ALIGNMENT // access.place.dtype.nbytes)
    terms, offset = linear_form(access.args[0], exact=False)
    others = [(info_of(term), factor) for term, factor in terms.items() if term is not index]
    if any(known.modulus * factor % period for known, factor in others):
        return None
    return (begin + offset + sum(known.remainder * factor for known, factor in others)) % period


def _is_repeatable(loop: ops.Parallel, inside: list[Op], writes: list[ops.Write]) -> bool:
    """Whether it reads nothing that it writes. Two threads may then store one value, and no other."""
    written, effects = {op.place.resource for op in writes}, loop.body.effects()
    return (
        all(isinstance(op, _REPEATABLE) for op in inside)
        and len(written) == len(writes)
        and written.isdisjoint(effects.reads)
        and effects.writes <= {*written, *inside}
    )
