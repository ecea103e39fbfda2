"""Recognizes reductions and searches in loops."""

from labkit.base.scalars import f32, f64
from labkit.compiler.ir import ops
from labkit.compiler.ir.ops import Op

_REDUCIBLE = ("add", "min", "max", "and", "or", "xor")


def is_left(op: Op) -> bool:
    """Whether it is a loop or a block that some `Leave` ends."""
    return isinstance(op, ops.Labelled) and op.label in op.body.effects().leaves


def is_search(loop: ops.Structure) -> bool:
    """Whether it is an early-exit loop, whose iterations do nothing until the one that leaves it."""
    if not (isinstance(loop, ops.For) and loop.body.ops):
        return False
    *tests, last = loop.body.ops
    if not isinstance(last, ops.If) or last.regions[1].ops or not last.body.ops:
        return False
    only_looks = all(isinstance(op, ops.Arith | ops.Get | ops.Load | ops.Check) for op in tests)
    return only_looks and isinstance(last.body.ops[-1], ops.Leave)


def narrow_term(op: Op) -> Op | None:
    """The f32 product that `op` adds to a sum in f64, if it does that."""
    match op:
        case ops.Accumulate(args=(ops.Accumulator(kind="add"), ops.Arith(kind="cast") as term)):
            (narrow,) = term.args
            is_product = isinstance(narrow, ops.Arith) and narrow.kind == "mul"
            return narrow if is_product and (narrow.dtype, term.dtype) == (f32, f64) else None
    return None


def reductions_of(loop: ops.Structure) -> dict[Op, tuple[str, Op]] | None:
    """The loop's reductions, each with its kind and term. None if a local carries anything else."""
    inside = list(loop.body.walk())
    declared = set(inside)
    reductions: dict[Op, tuple[str, Op]] = {}
    for op in inside:
        match op:
            case ops.Accumulate(args=(ops.Accumulator(kind=kind), term)):
                reductions[op] = kind, term
            case ops.Set(args=(var, value)) if var not in declared:
                combining = _combining_kind(op, inside)
                if combining is None:
                    return None
                reductions[op] = combining, value
    return reductions


def _combining_kind(assignment: Op, inside: list[Op]) -> str | None:
    """If the loop only ever combines this local with other values in one way, that way.

    With the identity in place of the local's old value, the assigned value is then the iteration's term.
    """
    var, value = assignment.args
    carrying, kinds = {var}, set()
    for op in inside:
        carries = tuple(arg in carrying for arg in op.args)
        if op is assignment or not any(carries):
            continue
        kind = op.kind if isinstance(op, ops.Arith) else None
        if (kind in _REDUCIBLE and not all(carries)) or (kind, carries) == ("sub", (True, False)):
            kinds.add("add" if kind == "sub" else kind)
        elif not isinstance(op, ops.Get) and (kind, carries) != ("select", (False, True, True)):
            return None
        carrying.add(op)
    reads_later = any(op.args == (var,) for op in inside[inside.index(assignment) :])
    return kinds.pop() if len(kinds) == 1 and value in carrying and not reads_later else None
