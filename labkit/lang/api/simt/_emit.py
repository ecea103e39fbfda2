"""What the functions of `ti.simt` have in common: their operands, and the ops that they emit."""

from typing import Any, Literal

from labkit.base.errors import TaichiTypeError
from labkit.base.scalars import DataType, i32, u32, void
from labkit.compiler.ir import simt
from labkit.compiler.ir.builder import Builder
from labkit.compiler.ir.int_info import constant
from labkit.compiler.ir.ops import IntInfo, Op
from labkit.compiler.schedule.gpu_target import WARP
from labkit.lang.core import tracing
from labkit.lang.core.diagnostics import hinted
from labkit.lang.values.arithmetic import SCALARS, Expr, to_op, truth, type_of

ALL_LANES = (1 << WARP) - 1


def in_block(name: str) -> Builder:
    """The builder, in a loop that is now known to have blocks of threads."""
    what = f"`ti.simt.{name}`"
    trace = tracing.current(what)
    trace.join_block(what)
    return trace.b


def scalar(value: Any, role: str) -> Any:
    if not isinstance(value, SCALARS):
        problem = f"the {role} must be a scalar, not `{type(value).__name__}`"
        raise TaichiTypeError(hinted(problem, "pass the entries of a vector one by one"))
    return value


def predicate_of(value: Any) -> Op:
    return truth(scalar(value, "predicate"))


def integer(value: Any, role: str, dtype: DataType) -> Op:
    """A literal such as 0xFFFFFFFF stands for its bits."""
    if type_of(scalar(value, role) if type(value) is not int else 0).is_float:
        raise TaichiTypeError(hinted(f"the {role} must be an integer", "convert it with `int(...)`"))
    return to_op(value, dtype) if isinstance(value, Expr) else tracing.current().b.const(int(value), dtype)


def thread_index(name: str, kind: Literal["block", "grid"]) -> Op:
    """Serial code is one thread."""
    trace = tracing.current(f"`{name}`")
    if not trace.in_parallel:
        return trace.b.const(0, i32)
    threads = trace.join_block(f"`{name}`")
    known = IntInfo(0, threads - 1) if kind == "block" else None
    return trace.b.emit(simt.ThreadIndex(i32, kind=kind, info=known))


def lane(b: Builder) -> Op:
    return b.arith("mod", thread_index("a lane", "block"), WARP)


def fence(name: str, kind: Literal["block", "grid"]) -> None:
    """Serial code has no other thread to show its writes to."""
    if tracing.current(f"`ti.simt.{name}`").in_parallel:
        b = in_block(name)
        b.emit(simt.Fence(void, kind=kind, resources=b.remembered_memory()))


def warp_barrier(b: Builder) -> None:
    b.emit(simt.WarpBarrier(void, resources=b.remembered_memory()))


def lanes_where(b: Builder, mask: Any, condition: Op) -> Op:
    """The lanes of the mask that are here, and in which the condition holds."""
    return b.arith("and", b.emit(simt.Ballot(u32, (condition,))), integer(mask, "mask", u32))


def shuffle(
    name: str, kind: Literal["index", "up", "down", "xor"], mask: Any, value: Any, by: Any, dtype: DataType
) -> Expr:
    b = in_block(name)
    named, offset = integer(mask, "mask", u32), b.arith("mod", integer(by, "offset", i32), WARP)
    result = b.emit(simt.Shuffle(dtype, (to_op(scalar(value, "value"), dtype), offset), kind=kind))
    if constant(named) == ALL_LANES:
        return Expr(result)
    own, step = lane(b), {"up": "sub", "down": "add", "xor": "xor"}.get(kind)
    source = b.arith(step, own, offset) if step else offset
    source = b.select(b.within(source, 0, WARP - 1), source, own)
    is_named = b.arith("ne", b.arith("and", b.arith("shr", named, b.cast(source, u32)), 1), 0)
    return Expr(b.select(is_named, result, 0))
