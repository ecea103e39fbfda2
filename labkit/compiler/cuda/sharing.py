"""Finds the memory through which the threads of a task may signal to each other.

The compiler may keep an ordinary cell in a register, and a multiprocessor in its L1 cache, so a loop
that waits for another thread's write would never see it.
"""

from typing import NamedTuple

from labkit.compiler.analysis import cost
from labkit.compiler.ir import ops, simt
from labkit.compiler.ir.calls import called_ops
from labkit.compiler.ir.ops import Op
from labkit.compiler.ir.places import ArrayPlace, TreePart


class Sharing(NamedTuple):
    """The `volatile` resources of a task. If a thread `waits`, a fence follows each access to them.

    Threads show each other the resources that are `synchronized` at barriers and fences.
    """

    written: frozenset[object]
    volatile: frozenset[object]
    waits: bool
    synchronized: frozenset[object]


def find_sharing(task: ops.Task) -> Sharing:
    everything = list(task.body.walk())
    accesses = [op for op in everything if isinstance(op, ops.Access)]
    written = frozenset(op.place.resource for op in accesses if isinstance(op, ops.Writing | ops.Updating))
    used = {arg for op in everything for arg in op.args}
    volatile: set[object] = set()
    # C++ assumes that cells of different types do not overlap.
    if len({op.place.dtype for op in accesses if op.place.resource is ArrayPlace}) > 1:
        volatile.add(ArrayPlace)
    # Deactivation clears cells through the tree's own pointers, and not through those of its fields.
    volatile.update(op.place.resource for op in accesses if TreePart(op.place.buffer, "contents") in written)
    synchronized = written if any(isinstance(op, simt.ORDER_MEMORY) for op in everything) else frozenset()
    if any(isinstance(op, simt.Fence) and op.kind == "grid" for op in everything):
        volatile.update(written.intersection(op.place.resource for op in accesses if not simt.is_shared(op)))
    for loop in everything if task.loop else ():
        if isinstance(loop, ops.Scalarized):
            # A sparse tree's own waits use atomics, and what they wait for tells that it is complete.
            volatile.update(part for part in loop.effects().writes if isinstance(part, TreePart))
    for loop in cost.usual_ops(task.body) if task.loop else ():
        if isinstance(loop, ops.Loop):
            polls = [op for op in _looks_at_others(loop) if op in used and op.place.resource in written]
            if simt.holds(loop, simt.Barrier):  # That keeps shared memory up to date.
                polls = [op for op in polls if not simt.is_shared(op)]
            varying = _varying(loop)
            if any(op.args[0] not in varying for op in polls):
                return Sharing(written, written | volatile, True, synchronized)
            volatile.update(op.place.resource for op in polls)
    return Sharing(written, frozenset(volatile), False, synchronized)


def _looks_at_others(loop: ops.Loop) -> list[ops.Access]:
    """The atomics, and the reads of cells that the loop does not itself write."""
    inside = [*cost.usual_ops(loop.body), *called_ops(loop.body)]
    own = {(op.place, op.args[0]) for op in inside if isinstance(op, ops.Write)}
    return [
        op
        for op in inside
        if isinstance(op, ops.Update) or (isinstance(op, ops.Read) and (op.place, op.args[0]) not in own)
    ]


def _varying(loop: ops.Loop) -> set[Op]:
    """The values that may change from one round of the loop to the next."""
    changed = loop.effects().writes
    varying: set[Op] = set()
    for op in loop.body.walk():
        if op.regions:
            varying.update(op.regions[0].indices)
        elif not (varying.isdisjoint(op.args) and changed.isdisjoint(op.effects().reads)):
            varying.add(op)
    return varying
