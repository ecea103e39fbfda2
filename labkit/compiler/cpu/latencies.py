"""Chains of dependent ops in vector IR, which no width of the processor can shorten."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from labkit.compiler.cpu import vector_ops
from labkit.compiler.ir import ops, semantics
from labkit.compiler.ir.ops import Op

MULTIPLY_ADD_CYCLES = 4
_FLOAT_CYCLES = {"div": 11, "sqrt": 15, "fmod": 30, "neg": 1, "abs": 1, "select": 1, "bitcast": 0}
_DIVISIONS = ("floordiv", "mod", "truncdiv", "truncmod")


def cycles(op: Op) -> int:
    """The usual latency of an op on today's processors, with its operands in the first-level cache."""
    match op:
        case ops.Arith(kind="add" | "sub") if op.dtype.is_float:
            is_fused = any(type(arg) is ops.Arith and arg.kind == "mul" for arg in op.args)
            return MULTIPLY_ADD_CYCLES if is_fused else 2
        case ops.Arith(kind="mul") if op.dtype.is_float:
            return 0  # It is usually part of a multiply-add.
        case ops.Arith(kind=kind) if op.dtype.is_float or op.args[0].dtype.is_float:
            return _FLOAT_CYCLES.get(kind, 3)
        case ops.Arith(kind=kind) if kind in _DIVISIONS:
            return 5 if type(op.args[1]) is ops.Const else 14
        case ops.Arith(kind=kind):
            return 3 if kind == "mul" else int(op.lanes > 1 or kind not in semantics.CONVERSIONS)
        case ops.Read():
            return 25 if op.args[0].lanes > 1 else 5
        case vector_ops.Across():
            return 12
    return 5 * isinstance(op, vector_ops.Permute | vector_ops.Extract | vector_ops.Insert)


class _Path(NamedTuple):
    cycles: int
    op: Op
    before: "_Path | None"

    def ops(self) -> Iterator[Op]:
        path: _Path | None = self
        while path:
            yield path.op
            path = path.before


def _longest_paths(code: Iterable[Op], source: Op | None) -> dict[Op, _Path]:
    """To each op, from the local `source`, or else from anywhere."""
    paths = {source: _Path(0, source, None)} if source else {}
    for op in code:
        is_set = type(op) is ops.Set
        before = max((paths[arg] for arg in op.args[is_set:] if arg in paths), key=_length, default=None)
        if not op.regions and (before or not source):
            paths[op] = _Path(cycles(op) + (before.cycles if before else 0), op, before)
            if is_set:
                paths[op.args[0]] = paths[op]
    return paths


def _length(path: _Path) -> int:
    return path.cycles


def critical_path(code: Iterable[Op]) -> list[Op]:
    """The longest chain of some ops that run in this order."""
    longest = max(_longest_paths(code, None).values(), key=_length, default=None)
    return list(longest.ops()) if longest else []


def recurrence(loop: ops.Structure) -> list[Op]:
    """The longest chain by which a local depends on its value of the iteration before. The local is last."""
    inside = loop.body.walk()
    nested = {inner for op in inside if isinstance(op, ops.For | ops.Loop) for inner in op.body.walk()}
    assigned = dict.fromkeys(op.args[0] for op in inside if type(op) is ops.Set and op not in nested)
    own = set(inside)
    chains = [_longest_paths(inside, var)[var] for var in assigned if var not in own]
    return list(max(chains, key=_length).ops()) if chains else []
