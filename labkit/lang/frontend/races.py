"""Finds a parallel loop in which every iteration assigns its own value to the same cell or variable."""

from collections.abc import Iterator

from labkit.compiler.analysis import cost
from labkit.compiler.ir import ops
from labkit.compiler.ir.ops import Kernel, Op, Region
from labkit.compiler.ir.places import base_name
from labkit.lang.core.diagnostics import hinted

_HINT = (
    "to add the values up, write `+=`; for the largest, use `ti.atomic_max`;"
    " to keep them all, give each iteration a {kind} of its own"
)


def overwriting_assignments(kernel: Kernel) -> Iterator[tuple[Op, str]]:
    """Each such assignment, with its warning.

    One under an `if` may be meant to pick an iteration, so it counts only if it adds to the old value.
    None counts in a loop that uses what an atomic returns, as a lock does.
    """
    for loop in kernel.body.ops:
        if (
            not isinstance(loop, ops.Parallel)
            or loop.plan.threads == 1
            or cost.constant_trips(loop) in (0, 1)
        ):
            continue
        varying, unconditional = _varying(loop), set(_unconditional(loop.body))
        may_lock = any(isinstance(arg, ops.Atomic) for op in loop.body.walk() for arg in op.args)
        for op in loop.body.walk():
            if isinstance(op, ops.Store):
                (value, *where), kind = op.args, "cell"
                target = f"the same cell of `{base_name(op.place)}`"
            elif isinstance(op, ops.Set) and isinstance(op.args[0], ops.Var):
                (*where, value), kind = op.args, "variable"
                target = f"the same variable, `{op.args[0].name}`"
            else:
                continue
            is_meant_for_all = op in unconditional
            is_suspect = (is_meant_for_all or _is_sum(op, value)) and not may_lock
            if value in varying and varying.isdisjoint(where) and is_suspect:
                which = "all" if is_meant_for_all else "several"
                problem = f"{which} iterations of this parallel loop assign {target}"
                problem += ", and may overwrite each other"
                yield op, hinted(problem, _HINT.format(kind=kind))


def _is_sum(assignment: Op, value: Op) -> bool:
    """Whether `value` adds to what the assignment overwrites, as in `count = count + 1`."""
    if not (isinstance(value, ops.Arith) and value.kind in ("add", "sub")):
        return False
    if isinstance(assignment, ops.Store):
        reads = (term for term in value.args if isinstance(term, ops.Load) and term.place == assignment.place)
        return any(read.args == assignment.args[1:] for read in reads)
    return any(isinstance(term, ops.Get) and term.args[0] is assignment.args[0] for term in value.args)


def _unconditional(region: Region) -> Iterator[Op]:
    for op in region.ops:
        yield op
        if isinstance(op, ops.For):
            yield from _unconditional(op.body)


def _varying(loop: ops.Parallel) -> set[Op]:
    """The values that may differ between iterations, and the variables that each iteration has for itself."""
    varying: set[Op] = set(loop.body.indices)
    written = loop.effects().writes
    for op in loop.body.walk():
        varying.update(index for region in op.regions for index in region.indices)
        is_read = isinstance(op, ops.Load | ops.Get) and written.isdisjoint(op.effects().reads)
        if not ((is_read or type(op) is ops.Arith) and varying.isdisjoint(op.args)):
            varying.add(op)
    return varying
