"""Checks that IR is well formed. A failure is a bug in the compiler."""

from labkit.base.errors import InternalError
from labkit.base.scalars import u1
from labkit.compiler.ir import ops, semantics
from labkit.compiler.ir.calls import Call, Declaration, Function
from labkit.compiler.ir.forms import Form
from labkit.compiler.ir.local_arrays import LocalArray
from labkit.compiler.ir.ops import Kernel, Label, Op, Region
from labkit.compiler.ir.printer import print_ir
from labkit.compiler.ir.simt import is_shared


class InvalidIRError(InternalError):
    """`op` is the first that breaks a rule."""

    op: Op


def verify(kernel: Kernel, form: Form) -> None:
    def visit(region: Region, visible: set[Op], labels: frozenset[Label], owner: Op | None) -> None:
        visible = visible | set(region.indices)
        for op in region.ops:
            unknown = "" if type(op) in form.allowed else f"{form.name} has no such op"
            if problem := unknown or _misplaced(op, region, visible, labels, owner) or _mistyped(op, kernel):
                error = InvalidIRError(f"{problem}: {op!r} from {op.span}\n{print_ir(kernel)}")
                error.op = op
                raise error
            inner = labels | {op.label} if isinstance(op, ops.Labelled) else labels
            for nested in op.regions:
                visit(nested, visible, frozenset() if isinstance(op, ops.Parallel | Function) else inner, op)
            visible.add(op)

    visit(kernel.body, set(kernel.params), frozenset(), None)


def _misplaced(op: Op, region: Region, visible: set[Op], labels: frozenset[Label], owner: Op | None) -> str:
    for position, arg in enumerate(op.args):
        if arg not in visible and not isinstance(arg, ops.Const):
            return f"operand {position} is not visible"
        is_accessed = position == 0 and (arg in op.effects().reads or arg in op.effects().writes)
        if isinstance(arg, ops.Var | ops.Accumulator | LocalArray | Declaration) != is_accessed:
            return f"operand {position} confuses a local with a value"
    if isinstance(op, ops.Leave) and op.label not in labels:
        return "the label does not enclose it"
    if isinstance(op, ops.Leave | ops.Return) and op is not region.ops[-1]:
        return "it does not end its region"
    if isinstance(op, ops.Parallel):
        if owner is not None and not isinstance(owner, ops.Task) and op.plan.threads != 1:
            return "a parallel loop is nested"
        if any(isinstance(inner, ops.Return) for inner in op.body.walk()):
            return "a parallel loop returns"
    return ""


def _mistyped(op: Op, kernel: Kernel) -> str:
    types = [arg.dtype for arg in op.args]
    if isinstance(op, ops.Access | ops.TreeOp) and not (op.place.buffer in kernel.buffers or is_shared(op)):
        return "the kernel does not list the buffer"
    is_swap = isinstance(op, ops.Updating) and op.kind == "swap" and types.pop() is op.dtype
    match op:
        case ops.Arith():
            fits = _arith_fits(op)
        case ops.Load() | ops.TreeOp():
            fits = len(types) == op.place.ndim and all(t.is_integer for t in types)
        case ops.Store() | ops.Atomic():
            indexed = len(types) - 1 == op.place.ndim and all(t.is_integer for t in types[1:])
            fits = indexed and types[0] is op.place.dtype
        case ops.Read() | ops.Write() | ops.Update():
            fits = types[0].is_integer and types[1] is u1 and all(t is op.place.dtype for t in types[2:])
        case ops.Set() | ops.AtomicLocal() | ops.Accumulate():
            fits = types[0] is types[1] and op.args[1].lanes <= op.args[0].lanes
        case ops.If():
            fits = types == [u1] and op.args[0].lanes == 1
        case ops.For() | ops.Parallel():
            expected = [index.dtype for index in op.body.indices for _ in range(2)]
            fits = types == expected and all(t.is_integer for t in types)
        case ops.Print() | ops.Check():
            slots = [part.dtype for part in op.message if isinstance(part, ops.Slot)]
            fits = types == ([u1, *slots] if isinstance(op, ops.Check) else slots)
        case Call():
            fits = [(a.dtype, a.lanes) for a in op.args[1:]] == [(p.dtype, p.lanes) for p in op.callee.params]
        case ops.Return():
            fits = tuple(types) == kernel.results
        case _:
            fits = True
    if (
        isinstance(op, ops.Updating | ops.AtomicLocal)
        and op.kind not in semantics.ATOMIC_KINDS
        and not is_swap
    ):
        return "no such atomic"
    return "" if fits else f"operands of types {types} do not fit"


def _arith_fits(op: ops.Arith) -> bool:
    types = [arg.dtype for arg in op.args]
    if op.kind not in semantics.KINDS or {arg.lanes for arg in op.args} - {1, op.lanes}:
        return False
    if op.kind in semantics.CONVERSIONS:
        return len(types) == 1 and (op.kind != "bitcast" or types[0].bits == op.dtype.bits)
    if op.kind == "select" and types.pop(0) is not u1:
        return False
    if op.kind in (semantics.INTEGER_ONLY if types[0].is_float else semantics.FLOAT_ONLY):
        return False
    return len(set(types)) == 1 and op.dtype is (u1 if op.kind in semantics.COMPARISONS else types[0])
