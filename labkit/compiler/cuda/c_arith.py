"""C expressions for constants and for each kind of `Arith`, with the meaning that `semantics.py` gives it.

Every expression has exactly the C type that `labkit.cuh` names after its op's type.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from labkit.base.scalars import DataType, Number, f16, f32, f64, i32, integer_type, u1
from labkit.compiler.ir import ops, semantics
from labkit.compiler.ir.int_info import constant, info_of
from labkit.layouts.placement import deposit_bits

_ATOM, _PREFIX, _PRODUCT, _SUM, _SHIFT, _COMPARISON, _BITWISE, _LOGIC, _CHOICE = range(9)
_BINDING = {
    **dict.fromkeys(("*", "/", "%"), _PRODUCT),
    **dict.fromkeys(("+", "-"), _SUM),
    **dict.fromkeys(("<<", ">>"), _SHIFT),
    **dict.fromkeys(("<", "<=", ">=", "==", "!="), _COMPARISON),
    **dict.fromkeys(("&", "|", "^"), _BITWISE),
    **dict.fromkeys(("&&", "||"), _LOGIC),
}
_COMPARISONS = {"lt": "<", "le": "<=", "eq": "==", "ne": "!="}
_ARITHMETIC = {"add": "+", "sub": "-", "mul": "*", "div": "/"}
_BITS = {"and": "&", "or": "|", "xor": "^"}
_TRUTHS = {"and": "&&", "or": "||", "xor": "!="}
_FLOAT_FUNCTIONS = {"abs": "fabs", "min": "fmin", "max": "fmax"}
_UNFUSED_PRODUCTS = {f32: "__fmul_rn", f64: "__dmul_rn"}  # CUDA never makes these part of an FMA.
_SUFFIXES = {"i32": "", "u32": "u", "i64": "ll", "u64": "ull"}


class CExpr(NamedTuple):
    """An expression, and how loosely its outermost operator binds."""

    code: str
    looseness: int = _ATOM

    def __str__(self) -> str:
        return self.code

    def below(self, looseness: int) -> str:
        return self.code if self.looseness < looseness else f"({self.code})"


def call(function: object, *args: object) -> CExpr:
    return CExpr(f"{function}({', '.join(map(str, args))})")


def prefix(operator: str, operand: CExpr) -> CExpr:
    return CExpr(operator + operand.below(_PREFIX), _PREFIX)


def binary(left: CExpr, operator: str, right: CExpr) -> CExpr:
    """Operands of shifts and bitwise operators get more brackets than C needs, for the reader's sake."""
    looseness = _BINDING[operator]
    limit = _PRODUCT if looseness in (_SHIFT, _BITWISE) else looseness
    chains = looseness in (_PRODUCT, _SUM)
    return CExpr(f"{left.below(limit + chains)} {operator} {right.below(limit)}", looseness)


def choice(condition: CExpr, yes: CExpr, no: CExpr) -> CExpr:
    return CExpr(f"{condition.below(_CHOICE)} ? {yes.below(_CHOICE)} : {no.below(_CHOICE)}", _CHOICE)


def literal(value: Number, dtype: DataType) -> CExpr:
    value = dtype.wrap(value)
    if dtype is u1:
        return CExpr("true" if value else "false")
    if dtype.bits < 32:
        return call(dtype, literal(value, f32 if dtype is f16 else i32))
    if not math.isfinite(value):
        bits = np.array(value, dtype.numpy).view(f"u{dtype.nbytes}").item()
        return call(f"bit_cast<{dtype}>", f"{bits:#x}{_SUFFIXES[f'u{dtype.bits}']}")
    if dtype.is_float:
        code = repr(value) if dtype is f64 else f"{np.float32(value)!s}f"
    elif value == dtype.min < 0:
        return binary(literal(value + 1, dtype), "-", CExpr("1"))  # Its magnitude has a wider type.
    else:
        code = f"{value}{_SUFFIXES[dtype.name]}"
    return CExpr(code, _PREFIX if code.startswith("-") else _ATOM)


def arith(op: ops.Arith, args: Sequence[CExpr], *, fast_math: bool) -> CExpr:
    """The C expression for an `Arith`. Each operand appears once, so it may be any expression."""
    kind, source = op.kind, op.args[0].dtype
    if kind == "opaque":
        return args[0]
    if kind == "select":
        return choice(*args)
    if kind == "bitcast":
        return call(f"bit_cast<{op.dtype}>", *args)
    if kind in semantics.CONVERSIONS:
        return convert(args[0], source, op.dtype)
    if kind == "mul" and source in _UNFUSED_PRODUCTS and not fast_math:
        return call(_UNFUSED_PRODUCTS[source], *args)
    if source is f16:
        result = _on_floats(kind, f32, [call(f32, arg) for arg in args])
        return result if kind in _COMPARISONS else call(f16, result)
    return _on_floats(kind, source, args) if source.is_float else _on_integers(op, args)


def convert(value: CExpr, source: DataType, target: DataType) -> CExpr:
    if source is target:
        return value
    if f16 in (source, target) and f32 not in (source, target):
        return convert(call("round_to_odd" if source is f64 else f32, value), f32, target)
    if source.is_float and target.is_integer and target is not u1:
        via = semantics.saturating_type(target)
        return convert(call(f"saturate_{via}", value), via, target)
    return call(target, value)


def _on_floats(kind: str, dtype: DataType, args: Sequence[CExpr]) -> CExpr:
    if operator := _COMPARISONS.get(kind) or _ARITHMETIC.get(kind):
        return binary(args[0], operator, args[1])
    if kind == "neg":
        return prefix("-", args[0])
    return call(_FLOAT_FUNCTIONS.get(kind, kind) + "f" * (dtype is f32), *args)


def _on_integers(op: ops.Arith, args: Sequence[CExpr]) -> CExpr:
    kind, dtype = op.kind, op.args[0].dtype
    if kind in _COMPARISONS:
        return binary(args[0], _COMPARISONS[kind], args[1])
    if kind == "within":
        return _within(op, args)
    if dtype is u1 and kind in _TRUTHS:
        return binary(args[0], _TRUTHS[kind], args[1])
    if dtype is u1 and kind == "not":
        return prefix("!", args[0])
    if kind in ("deposit", "extract"):
        return _move_bits(kind, args[0], dtype, info_of(op.args[1]).low)
    if kind in ("min", "max"):
        return call(f"{kind.title()}::of", *args)
    if plain := _with_operator(op, args):
        return plain if dtype.bits >= 32 else call(dtype, plain)
    return call(f"wrap_{kind}" if kind in ("add", "sub", "mul", "neg", "abs") else kind, *args)


def _with_operator(op: ops.Arith, args: Sequence[CExpr]) -> CExpr | None:
    """The plain C operator, where the index analysis shows that it is defined and means the same."""
    kind, dtype = op.kind, op.dtype
    if kind == "not":
        return prefix("~", args[0])
    if len(args) != 2 or dtype is u1:
        return None
    left, right = map(info_of, op.args)
    if kind in _BITS:
        return binary(args[0], _BITS[kind], args[1])
    if kind in _ARITHMETIC and (info_of(op).exact or (dtype.bits >= 32 and not dtype.is_signed)):
        if kind == "add" and dtype.min < (constant(op.args[1]) or 0) < 0:
            return binary(args[0], "-", literal(-right.low, dtype))
        return binary(args[0], _ARITHMETIC[kind], args[1])
    if kind in ("floordiv", "mod") and right.low == right.high > 0 and right.low.bit_count() == 1:
        if kind == "mod":
            return binary(args[0], "&", literal(right.low - 1, dtype))
        return binary(args[0], ">>", CExpr(str(right.low.bit_length() - 1)))
    truncates = kind in ("truncdiv", "truncmod") or (kind in ("floordiv", "mod") and left.low >= 0)
    if truncates and right.low > 0:
        return binary(args[0], "/" if kind.endswith("div") else "%", args[1])
    return None


def _within(op: ops.Arith, args: Sequence[CExpr]) -> CExpr:
    known, low, high = info_of(op.args[0]), info_of(op.args[1]).low, info_of(op.args[2]).low
    if low == high:
        return binary(args[0], "==", args[1])
    if low <= known.low:
        return binary(args[0], "<=", args[2])
    if high >= known.high:
        return binary(args[0], ">=", args[1])
    return call("within", *args)


def _move_bits(kind: str, value: CExpr, dtype: DataType, mask: int) -> CExpr:
    """Bit n of the packed form lies `gap` places lower than in the mask. It moves by each binary digit of
    its gap in turn, which never makes two bits meet.
    """
    count = mask.bit_count()
    gaps = [deposit_bits(1 << n, mask).bit_length() - 1 - n for n in range(count)]
    extracts = kind == "extract"
    word = integer_type(max(dtype.bits, 32), signed=False)
    value = binary(convert(value, dtype, word), "&", literal(mask if extracts else (1 << count) - 1, word))
    steps = [1 << digit for digit in range(max(gaps, default=0).bit_length())]
    for step in steps if extracts else reversed(steps):
        lower = sum(1 << n + gap - gap % (2 * step) for n, gap in enumerate(gaps) if gap & step)
        if lower:
            bits = f"{lower << step if extracts else lower:#x}{_SUFFIXES[word.name]}"
            value = call("move_down" if extracts else "move_up", value, bits, step)
    return convert(value, word, dtype)


def atomic(kind: str, dtype: DataType, cell: CExpr, value: CExpr) -> CExpr:
    """Update the cell at a pointer, and give its old value."""
    function = f"atomic{kind.title()}"
    if dtype.bits < 32 or kind == "mul" or (dtype.is_float and kind != "add"):
        return call(f"atomic_by_swap<{kind.title()}>", cell, value)
    if dtype.name == "i64" and kind not in ("min", "max"):
        return call(dtype, call(function, prefix("(u64*)", cell), call("u64", value)))
    return call(function, cell, value)
