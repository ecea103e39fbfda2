"""Chooses the loops whose idle lanes are refilled, and how long lanes wait first. It looks at lowered IR."""

from collections.abc import Iterator
from typing import Any

from labkit.base.scalars import i32
from labkit.compiler.analysis import cost
from labkit.compiler.analysis.divergence import Divergence
from labkit.compiler.ir import ops
from labkit.compiler.ir.calls import Function
from labkit.compiler.ir.int_info import constant
from labkit.compiler.ir.local_arrays import GetAt, LocalArray, SetAt
from labkit.compiler.ir.ops import Label, Op, Region
from labkit.compiler.ir.places import tree_role
from labkit.compiler.schedule import cost_model, vectors

Nest = list[Any]
"""Loops of which each holds the next. Only the first may be the parallel loop."""


def candidates(loop: ops.Parallel) -> Iterator[Nest]:
    """Nests that end in a loop which lanes leave at different times, the most promising first."""
    if not loop.vectorize or loop.ordered or loop.plan.lanes == 1:
        return
    chain: Nest = [loop]
    while inner := [*_loops_in(chain[-1].body)]:
        chain.append(max(inner, key=lambda each: _work(Region([each]))))
    if not any(each.body.effects().leaves for each in chain[1:]) or vectors.why_scalar(loop.body):
        return
    divergence = Divergence(loop.body, loop.body.indices)
    ramps = _ramps(loop, divergence)
    for last in reversed(range(1, len(chain))):
        waited_for = chain[last]
        exits = waited_for.body.effects().leaves
        leaves = divergence.masked_leaves.intersection(waited_for.body.walk())
        is_left_apart = any(isinstance(op, ops.Leave) and op.label in exits for op in leaves)
        is_long = cost.repeats(waited_for) >= cost_model.MIN_REFILLED_TRIPS
        is_heavy = _work(waited_for.body) >= cost_model.MIN_REFILLED_WORK
        has_vector_accesses = any(op.args[0] in ramps for op in _accesses(waited_for.body))
        if is_left_apart and is_long and is_heavy and not has_vector_accesses:
            first = last
            while first and _may_hold(chain[first - 1], chain[first]):
                first -= 1
            yield from (chain[start : last + 1] for start in range(first, last))


def patience(outer: ops.Structure, inner: ops.Structure, lanes: int) -> int:
    """The idle lane-rounds of the inner loop that cost as much as a refill.

    Waiting for just that long is never more than twice as costly as the best choice, whatever the trips are.
    """
    return max(round(lanes * _refill_rounds(outer, inner)), 1)


def keeps_shared_loads(before: ops.Parallel, after: ops.Parallel, label: Label) -> bool:
    """Whether the loop with this label gathers no more, now that its lanes are out of step."""

    def gathers(loop: ops.Parallel) -> int:
        varying = Divergence(loop.body, loop.body.indices[-1:] if loop.grouped else loop.body.indices).varying
        inner = [op for op in loop.body.walk() if isinstance(op, ops.Labelled) and op.label is label]
        return sum(op.args[0] in varying for each in inner for op in _accesses(each.body))

    return gathers(after) <= gathers(before)


def path_to(outer: ops.Structure, label: Label) -> list[tuple[Region, ops.Structure]]:
    """Each structure on the way down to a labelled one, with the region that holds it."""
    for region in outer.regions:
        for op in region.ops:
            if isinstance(op, ops.Structure):
                is_it = isinstance(op, ops.Labelled) and op.label is label
                if (rest := [] if is_it else path_to(op, label)) or is_it:
                    return [(region, op), *rest]
    return []


def _loops_in(region: Region) -> Iterator[ops.Labelled]:
    for op in region.ops:
        if isinstance(op, ops.For | ops.Loop):
            yield op
        elif type(op) in (ops.If, ops.Block):
            for inner in op.regions:
                yield from _loops_in(inner)


def _accesses(region: Region) -> list[ops.Access]:
    return [op for op in cost.usual_ops(region) if isinstance(op, ops.Access)]


def _ramps(loop: ops.Parallel, divergence: Divergence) -> set[Op]:
    """The values that differ between lanes only by the loop's indices."""
    ramps: set[Op] = set(loop.body.indices)
    for op in loop.body.walk():
        varying = divergence.varying.intersection(op.args)
        if type(op) is ops.Arith and varying and varying <= ramps:
            ramps.add(op)
    return ramps


def _work(region: Region) -> int:
    total = 0
    for op in region.ops:
        if isinstance(op, ops.Access | GetAt) or (isinstance(op, SetAt) and op.args[1] not in region.indices):
            total += cost_model.ACCESS_WORK_OUT_OF_STEP
        elif not isinstance(op, LocalArray):
            total += cost.weight(op)
        if op.regions:
            is_open = cost.repeats(op) > 1 and (
                cost.constant_trips(op) is None or op.regions[0].effects().leaves
            )
            trips = min(cost.repeats(op), cost_model.USUAL_OPEN_TRIPS) if is_open else cost.repeats(op)
            total += trips * sum(map(_work, op.regions))
    return total


def _refill_rounds(outer: ops.Structure, inner: ops.Structure) -> float:
    """The work around the inner loop, in rounds of it."""
    around = _work(outer.body) - _work(Region([inner])) + cost_model.REFILL_WORK
    return around / _work(inner.body)


def _may_hold(outer: ops.Structure, inner: ops.Structure) -> bool:
    if isinstance(outer, ops.Parallel):
        begin, end = map(constant, outer.bounds[-1])
        is_short = begin is not None and end is not None and end - begin < cost_model.MIN_REFILLED_ROW
        is_sparse = any(tree_role(op.place) == "lists" for op in _accesses(outer.body))
        has_functions = any(isinstance(op, Function) for op in outer.body.ops)
        if is_short or is_sparse or has_functions or outer.body.indices[-1].dtype is not i32:
            return False
    return _refill_rounds(outer, inner) <= cost_model.MAX_REFILL_ROUNDS
