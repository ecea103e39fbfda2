"""Removes the ops that nothing observable depends on."""

from collections import defaultdict
from dataclasses import replace

from labkit.compiler.ir import ops
from labkit.compiler.ir.calls import Function
from labkit.compiler.ir.ops import Kernel, Op, Region


def remove_dead_code(kernel: Kernel) -> Kernel:
    return replace(kernel, body=live_part(kernel.body))


def live_part(body: Region) -> Region:
    """Whatever `body` does to locals that it does not declare is kept."""
    parents: dict[Op, Op] = {}
    assignments: defaultdict[object, list[Op]] = defaultdict(list)
    declared: set[Op] = set()
    pending: list[Op] = []

    def scan(region: Region, parent: Op | None, jumps: list[Op]) -> None:
        unread: dict[object, Op] = {}  # The last `Set` of each local, while nothing can have seen it.
        for op in region.ops:
            if parent is not None:
                parents[op] = parent
            if type(op) is ops.Arith:
                continue
            if op.regions:
                unread.clear()
                for inner in op.regions:
                    # The loops of a sparse tree's own code end, so they matter only if the code does.
                    scan(inner, op, assignments[op] if type(op) is ops.Scalarized else jumps)
                if type(op) is ops.Loop:
                    jumps.append(op)
                elif type(op) is Function:
                    assignments[op.args[0]].append(op)
                continue
            effects = op.effects()
            for resource in effects.reads:
                unread.pop(resource, None)
            if op in effects.writes:
                declared.add(op)
            elif effects.leaves:
                jumps.append(op)
            elif effects.observable or not effects.writes <= declared:
                pending.append(op)
            else:
                for var in effects.writes:
                    if type(op) is ops.Set:
                        if var in unread:
                            assignments[var].remove(unread[var])
                        unread[var] = op
                    assignments[var].append(op)

    scan(body, None, pending)
    live: set[Op] = set()
    while pending:
        op = pending.pop()
        if op not in live:
            live.add(op)
            pending += op.args
            pending += assignments.get(op, ())
            if op in parents:
                pending.append(parents[op])

    def sweep(region: Region) -> Region:
        kept = [
            op.with_regions(*map(sweep, op.regions)) if isinstance(op, ops.Structure) else op
            for op in region.ops
            if op in live
        ]
        return Region(kept, region.indices)

    return sweep(body)
