"""Rough estimates of how much work code does, in ops."""

import math
from collections import Counter
from collections.abc import Iterator

from labkit.compiler.ir import ops, semantics
from labkit.compiler.ir.calls import Call, Function
from labkit.compiler.ir.int_info import constant, info_of
from labkit.compiler.ir.local_arrays import LocalArray
from labkit.compiler.ir.ops import Op, Region
from labkit.compiler.ir.places import Place

UNKNOWN_TRIPS = 1000
"""What a loop of unknown length is taken for."""

ATOMIC_WORK = 20
_SLOW_ARITHMETIC = {"div": 4, "sqrt": 4, "fmod": 12}


def constant_trips(loop: Op) -> int | None:
    """The iterations of a `For` or `Parallel` with constant bounds."""
    bounds = [bound for arg in loop.args if (bound := constant(arg)) is not None]
    if not bounds or len(bounds) < len(loop.args):
        return None
    return math.prod(max(end - begin, 0) for begin, end in zip(bounds[::2], bounds[1::2], strict=True))


def repeats(op: Op) -> int:
    """How often the regions of an op are likely to run."""
    if isinstance(op, ops.Loop | ops.For | ops.Parallel):
        trips = constant_trips(op)
        if trips is None and isinstance(op, ops.For):
            return min(max(info_of(op.args[1]).high - info_of(op.args[0]).low, 0), UNKNOWN_TRIPS)
        return UNKNOWN_TRIPS if trips is None else trips
    return op.runs if isinstance(op, Function) else int(not isinstance(op, ops.Scalarized))


def weight(op: Op) -> int:
    """The work of an op, without its regions. Tracing counts nothing, so that it changes no decision."""
    if isinstance(op, ops.Trace):
        return 0
    if isinstance(op, LocalArray):
        return op.length * op.dtype.nbytes  # So that unrolling does not multiply the stack.
    if isinstance(op, ops.Scalarized | ops.TreeOp | Call):
        return 20
    if isinstance(op, ops.Arith):
        return 20 if op.kind in semantics.TRANSCENDENTAL else _SLOW_ARITHMETIC.get(op.kind, 1)
    return ATOMIC_WORK if isinstance(op, ops.Updating) and op.contended else 1


def work(region: Region) -> int:
    return sum(
        weight(op) + repeats(op) * sum(map(work, op.regions)) if op.regions else weight(op)
        for op in region.ops
    )


def size(region: Region) -> int:
    return sum(not isinstance(op, ops.Trace) for op in usual_ops(region))


def usual_ops(region: Region) -> Iterator[Op]:
    """Every op but those inside a `Scalarized`."""
    for op in region.ops:
        yield op
        for inner in () if isinstance(op, ops.Scalarized) else op.regions:
            yield from usual_ops(inner)


def updates_per_iteration(region: Region, times: int = 1) -> Counter[Place]:
    """The contended atomics on each place that one run of a region is likely to make."""
    counts: Counter[Place] = Counter()
    for op in region.ops:
        if isinstance(op, ops.Atomic) and op.contended:
            counts[op.place] += times
        for inner in op.regions:
            counts += updates_per_iteration(inner, times * repeats(op))
    return counts
