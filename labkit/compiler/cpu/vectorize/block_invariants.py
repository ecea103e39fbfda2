"""Finds what a loop over sparse blocks needs to do only once for each block."""

import itertools

from labkit.compiler.ir import ops
from labkit.compiler.ir.ops import Op, Region
from labkit.compiler.ir.places import tree_role


def split_per_block(loop: ops.Parallel) -> tuple[Region, Region]:
    """The walks that depend on the first counter alone, if that runs over a list; and the rest."""
    body, written = loop.body, loop.effects().writes
    varying: set[Op] = set(body.indices[1:])
    once: set[Op] = set()
    for op in body.ops:
        if _is_walk(op, varying, once, written):
            once.add(op)
            if isinstance(op, ops.Scalarized):
                results = [var for var in op.effects().writes if isinstance(var, Op) and var in varying]
                once.update(results)
                varying.difference_update(results)
        else:
            varying.add(op)
    if not any(isinstance(op, ops.Read) and tree_role(op.place) == "lists" for op in once):
        return Region(), body
    # In a build for counting, a trace stays with its access.
    once.update(op for op, traced in itertools.pairwise(body.ops) if type(op) is ops.Trace and traced in once)
    return Region([op for op in body.ops if op in once]), Region(
        [op for op in body.ops if op not in once], body.indices
    )


def _is_walk(op: Op, varying: set[Op], once: set[Op], written: frozenset[object]) -> bool:
    if isinstance(op, ops.Scalarized):
        inside = list(op.body.walk())
        outside = {arg for inner in inside for arg in inner.args if not isinstance(arg, ops.Var)}
        memory = {resource for resource in op.effects().reads if not isinstance(resource, Op)}
        changes = any(isinstance(inner, ops.Writing | ops.Updating) for inner in inside)
        return not changes and varying.isdisjoint(outside) and written.isdisjoint(memory)
    if isinstance(op, ops.Read):
        is_movable = tree_role(op.place) is not None and op.place.resource not in written
    else:
        is_movable = isinstance(op, ops.Arith) or (isinstance(op, ops.Get) and op.args[0] in once)
    return is_movable and varying.isdisjoint(op.args)
