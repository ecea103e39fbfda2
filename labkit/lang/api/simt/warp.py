"""`ti.simt.warp`: 32 consecutive threads of a block, its lanes, exchange values without memory.

A function sees the lanes that reach it together, and whose bits are set in its `mask`.
"""

from typing import Any

from labkit.base.scalars import f32, i32, u1, u32
from labkit.compiler.ir import simt
from labkit.lang.api.simt import _emit
from labkit.lang.values.arithmetic import Expr


def shfl_sync_i32(mask: Any, val: Any, offset: Any) -> Expr:
    """The `val` of lane `offset`."""
    return _emit.shuffle("warp.shfl_sync_i32", "index", mask, val, offset, i32)


def shfl_sync_f32(mask: Any, val: Any, offset: Any) -> Expr:
    """The `val` of lane `offset`."""
    return _emit.shuffle("warp.shfl_sync_f32", "index", mask, val, offset, f32)


def shfl_up_i32(mask: Any, val: Any, offset: Any) -> Expr:
    """The `val` of the lane that is `offset` lower, or this lane's if there is none."""
    return _emit.shuffle("warp.shfl_up_i32", "up", mask, val, offset, i32)


def shfl_up_f32(mask: Any, val: Any, offset: Any) -> Expr:
    """The `val` of the lane that is `offset` lower, or this lane's if there is none."""
    return _emit.shuffle("warp.shfl_up_f32", "up", mask, val, offset, f32)


def shfl_down_i32(mask: Any, val: Any, offset: Any) -> Expr:
    """The `val` of the lane that is `offset` higher, or this lane's if there is none."""
    return _emit.shuffle("warp.shfl_down_i32", "down", mask, val, offset, i32)


def shfl_down_f32(mask: Any, val: Any, offset: Any) -> Expr:
    """The `val` of the lane that is `offset` higher, or this lane's if there is none."""
    return _emit.shuffle("warp.shfl_down_f32", "down", mask, val, offset, f32)


def shfl_xor_i32(mask: Any, val: Any, offset: Any) -> Expr:
    """The `val` of the lane whose number is this one's xor `offset`."""
    return _emit.shuffle("warp.shfl_xor_i32", "xor", mask, val, offset, i32)


def ballot(predicate: Any) -> Expr:
    """A u32 with a bit for each lane whose predicate is not zero."""
    b = _emit.in_block("warp.ballot")
    return Expr(_emit.lanes_where(b, _emit.ALL_LANES, _emit.predicate_of(predicate)))


def active_mask() -> Expr:
    """A u32 with a bit for each lane that is here."""
    b = _emit.in_block("warp.active_mask")
    return Expr(_emit.lanes_where(b, _emit.ALL_LANES, b.const(1, u1)))


def any_nonzero(mask: Any, predicate: Any) -> Expr:
    """1 if some lane's predicate is not zero, and otherwise 0."""
    b = _emit.in_block("warp.any_nonzero")
    return Expr(b.cast(b.arith("ne", _emit.lanes_where(b, mask, _emit.predicate_of(predicate)), 0), i32))


def all_nonzero(mask: Any, predicate: Any) -> Expr:
    """1 if no lane's predicate is zero, and otherwise 0."""
    b = _emit.in_block("warp.all_nonzero")
    zeros = _emit.lanes_where(b, mask, b.arith("not", _emit.predicate_of(predicate)))
    return Expr(b.cast(b.arith("eq", zeros, 0), i32))


def unique(mask: Any, predicate: Any) -> Expr:
    """1 if the predicate is zero in all lanes or in none, and otherwise 0."""
    b = _emit.in_block("warp.unique")
    return Expr(b.arith("or", all_nonzero(mask, predicate).op, b.sub(1, any_nonzero(mask, predicate).op)))


def match_any(mask: Any, value: Any) -> Expr:
    """A u32 with a bit for each lane whose integer `value` equals this lane's."""
    b = _emit.in_block("warp.match_any")
    equal = b.emit(simt.Match(u32, (_emit.integer(value, "value", i32),)))
    return Expr(b.arith("and", equal, _emit.integer(mask, "mask", u32)))


def match_all(mask: Any, val: Any) -> Expr:
    """A u32 with a bit for each lane if all have the same integer `val`, and otherwise 0."""
    b = _emit.in_block("warp.match_all")
    here = _emit.lanes_where(b, mask, b.const(1, u1))
    return Expr(b.select(b.arith("eq", match_any(mask, val).op, here), here, 0))


def sync(mask: Any) -> None:
    """Wait for the other lanes, and see what they have written."""
    _emit.warp_barrier(_emit.in_block("warp.sync"))
    _emit.integer(mask, "mask", u32)  # Only checked: all the lanes that are here wait.
