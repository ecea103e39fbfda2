"""`ti.simt.subgroup`: Vulkan's names for a warp. Its functions see the lanes that reach them together."""

from collections.abc import Callable
from typing import Any

from labkit.base.errors import TaichiTypeError
from labkit.base.scalars import i32, u1, u32
from labkit.compiler.ir import simt
from labkit.compiler.schedule.gpu_target import WARP
from labkit.lang.api.simt import _emit
from labkit.lang.values.arithmetic import Expr, to_op, type_of


def barrier() -> None:
    """Wait for the other lanes, and see what they have written."""
    _emit.warp_barrier(_emit.in_block("subgroup.barrier"))


def memory_barrier() -> None:
    """The other lanes see this one's earlier writes before its later ones."""
    _emit.fence("subgroup.memory_barrier", "block")


def group_size() -> int:
    return WARP


def invocation_id() -> Expr:
    """The number of this lane."""
    return Expr(_emit.lane(_emit.in_block("subgroup.invocation_id")))


def elect() -> Expr:
    """1 in the lowest lane that is here, and 0 in the others."""
    b = _emit.in_block("subgroup.elect")
    lower = b.sub(b.arith("shl", 1, b.cast(_emit.lane(b), u32)), 1)
    return Expr(b.cast(b.arith("eq", _emit.lanes_where(b, Expr(lower), b.const(1, u1)), 0), i32))


def shuffle(value: Any, index: Any) -> Expr:
    """The `value` of lane `index`."""
    return _emit.shuffle("subgroup.shuffle", "index", _emit.ALL_LANES, value, index, _type(value))


def shuffle_up(value: Any, offset: Any) -> Expr:
    """The `value` of the lane that is `offset` lower, or this lane's if there is none."""
    return _emit.shuffle("subgroup.shuffle_up", "up", _emit.ALL_LANES, value, offset, _type(value))


def shuffle_down(value: Any, offset: Any) -> Expr:
    """The `value` of the lane that is `offset` higher, or this lane's if there is none."""
    return _emit.shuffle("subgroup.shuffle_down", "down", _emit.ALL_LANES, value, offset, _type(value))


broadcast = shuffle


def _type(value: Any) -> Any:
    dtype = type_of(_emit.scalar(value, "value"))
    return i32 if dtype is u1 else dtype


def _scan(family: str, kind: str) -> Callable[[Any], Expr]:
    def scan(value: Any) -> Expr:
        b, dtype = _emit.in_block(f"subgroup.{scan.__name__}"), _type(value)
        if dtype.is_float and kind in ("and", "or", "xor"):
            raise TaichiTypeError(f"a bitwise `{kind}` takes integers, not an {dtype}")
        return Expr(b.emit(simt.Scan(dtype, (to_op(value, dtype),), kind=kind, whole=family == "reduce")))

    scan.__name__ = scan.__qualname__ = f"{family}_{kind}"
    lanes = "all lanes" if family == "reduce" else "the lanes up to this one"
    scan.__doc__ = f"The `{kind}` of the values of {lanes}."
    return scan


_KINDS = ("add", "mul", "min", "max", "and", "or", "xor")
reduce_add, reduce_mul, reduce_min, reduce_max, reduce_and, reduce_or, reduce_xor = (
    _scan("reduce", kind) for kind in _KINDS
)
inclusive_add, inclusive_mul, inclusive_min, inclusive_max, inclusive_and, inclusive_or, inclusive_xor = (
    _scan("inclusive", kind) for kind in _KINDS
)
