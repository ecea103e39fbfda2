"""Algebraic rules, applied to each scalar `Arith` as it is built.

The normal form keeps a constant on the right and outermost, as in `(i * 4 + j) + 1`, and makes every
comparison of an integer with a constant a `within`. Float rules never change a result.
"""

import math
from collections.abc import Callable, Iterable
from functools import reduce
from typing import Protocol

import numpy as np

from labkit.base.scalars import DataType, Number, u1
from labkit.compiler.ir import int_info
from labkit.compiler.ir.int_info import Linear, as_interval, constant, info_of, split_constant
from labkit.compiler.ir.ops import Arith, Const, Op
from labkit.layouts.placement import deposit_bits, extract_bits

Operand = Op | Number
"""A Python number takes the type of the op beside it."""


class ArithBuilder(Protocol):
    """The part of `Builder` that builds arithmetic, and all that a rule may use."""

    optimize: bool

    def const(self, value: Number, dtype: DataType) -> Const: ...
    def arith(self, kind: str, *operands: Operand, dtype: DataType | None = None) -> Op: ...
    def range_of(self, value: Op) -> tuple[int, int]: ...

    def add(self, a: Operand, b: Operand) -> Op:
        return self.arith("add", a, b)

    def sub(self, a: Operand, b: Operand) -> Op:
        return self.arith("sub", a, b)

    def mul(self, a: Operand, b: Operand) -> Op:
        return self.arith("mul", a, b)

    def select(self, condition: Op, yes: Operand, no: Operand) -> Op:
        return self.arith("select", condition, yes, no)

    def cast(self, value: Op, dtype: DataType) -> Op:
        if dtype is u1 and value.dtype is not u1:
            return self.arith("ne", value, 0)
        return self.arith("cast", value, dtype=dtype)

    def bitcast(self, value: Op, dtype: DataType) -> Op:
        return self.arith("bitcast", value, dtype=dtype)

    def within(self, value: Op, low: int, high: int) -> Op:
        """`low <= value <= high`, for limits of any size."""
        low, high = max(low, value.dtype.min), min(high, value.dtype.max)
        if low > high:
            return self.const(0, u1)
        if self.optimize and value.lanes == 1:
            least, most = self.range_of(value)
            if low <= least and most <= high:
                return self.const(1, u1)
        return self.arith("within", value, low, high)

    def all(self, conditions: Iterable[Op]) -> Op:
        parts = [part for part in conditions if int_info.constant(part) != 1]
        return reduce(lambda a, b: self.arith("and", a, b), parts) if parts else self.const(1, u1)

    def linear(self, terms: dict[Op, int], constant: int, dtype: DataType) -> Op:
        parts = [self.mul(term, scale) for term, scale in terms.items()]
        return reduce(self.add, [*parts, self.const(constant, dtype)])


Rule = Callable[[ArithBuilder, str, DataType, tuple[Op, ...]], Op | None]


def _operands(op: Op, kind: str) -> tuple[Op, ...] | None:
    return op.args if type(op) is Arith and op.kind == kind else None


def _is_zero(op: Op, sign: float) -> bool:
    return type(op) is Const and op.value == 0 and math.copysign(1, op.value) == sign


def fold_sum(b: ArithBuilder, kind: str, dtype: DataType, args: tuple[Op, ...]) -> Op | None:
    """`(x + c) + (y + d)` is `(x + y) + (c + d)`, and `x - x % n` is the evident multiple `x // n * n`."""
    left, right = args
    sign = 1 if kind == "add" else -1
    if dtype.is_float:
        return left if _is_zero(right, -sign) else None
    (x, c), (y, d) = split_constant(left), split_constant(right)
    if type(right) is Const:
        if right.value == 0:
            return left
        return b.add(x, c + sign * int(right.value)) if c or sign < 0 else None
    if type(left) is Const:
        return b.add(b.mul(right, -1), left)
    if sign < 0 and x is y:
        return b.const(c - d, dtype)
    if sign < 0 and (inner := _operands(right, "mod")) and inner[0] is left and (constant(inner[1]) or 0) > 0:
        return b.mul(b.arith("floordiv", *inner), inner[1])
    return b.add(b.arith(kind, x, y), c + sign * d) if c or d else None


def fold_product(b: ArithBuilder, kind: str, dtype: DataType, args: tuple[Op, ...]) -> Op | None:
    """`(x + c) * k` is `x * k + c * k`, and `(x * j) * k` is `x * (j * k)`."""
    left, right = args
    if type(right) is not Const:
        return None
    if right.value == 1:
        return left
    if dtype.is_float:
        return b.arith("neg", left) if right.value == -1 else None
    if right.value == 0:
        return right
    x, c = split_constant(left)
    if c:
        return b.add(b.mul(x, right), c * right.value)
    if (inner := _operands(left, "mul")) and type(inner[1]) is Const:
        return b.mul(inner[0], inner[1].value * right.value)
    return None


def fold_negation(b: ArithBuilder, kind: str, dtype: DataType, args: tuple[Op, ...]) -> Op | None:
    if inner := _operands(args[0], kind):
        return inner[0]
    if kind == "neg":
        return None if dtype.is_float else b.mul(args[0], -1)
    if interval := as_interval(args[0]):
        value, low, high = interval
        if low == value.dtype.min:
            return b.within(value, high + 1, value.dtype.max)
        if high == value.dtype.max:
            return b.within(value, value.dtype.min, low - 1)
    return None


def fold_quotient(b: ArithBuilder, kind: str, dtype: DataType, args: tuple[Op, ...]) -> Op | None:
    """Dividing by a power of two is multiplying by its reciprocal, exactly."""
    if type(args[1]) is Const and abs(math.frexp(args[1].value)[0]) == 0.5:
        reciprocal = 1 / args[1].value
        if math.isfinite(reciprocal) and dtype.wrap(reciprocal) == reciprocal:
            return b.mul(args[0], reciprocal)
    return None


def fold_division(b: ArithBuilder, kind: str, dtype: DataType, args: tuple[Op, ...]) -> Op | None:
    """Take out of `x // n` and `x % n` what the block structure of `x` already decides.

    `(n * q + r) // n` is `q + r // n`, which recovers the counters of a loop over blocks. A small
    offset that cannot leave the block moves outside, so that neighbours share one division.
    `(k * q + c) // (k * n)` is `(q + c // k) // n`, which finds a block's parent from its coordinate.
    """
    value, size = args[0], constant(args[1])
    if size is None or size <= 0:
        return None
    low, high = b.range_of(value)
    if size == 1:
        return value if kind == "floordiv" else b.const(0, dtype)
    if low // size == high // size:
        block = low // size
        return b.const(block, dtype) if kind == "floordiv" else b.add(value, -block * size)
    form = int_info.linear_form(value, exact=True)
    whole = {term: scale // size for term, scale in form.terms.items() if scale % size == 0}
    if whole:
        rest = b.linear({t: scale for t, scale in form.terms.items() if t not in whole}, form.constant, dtype)
        if _is_exactly(rest, form.terms.keys() - whole.keys(), form):
            part = b.arith(kind, rest, args[1])
            return b.add(b.linear(whole, 0, dtype), part) if kind == "floordiv" else part
    base, offset = split_constant(value)
    far, near = int_info.split_window(base, offset, size)
    if near and info_of(base).remainder == 0:
        part = b.arith(kind, b.add(base, far), args[1])
        return part if kind == "floordiv" else b.add(part, near)
    if kind == "floordiv" and len(form.terms) == 1:
        ((term, scale),) = form.terms.items()
        if (
            scale > 1
            and size % scale == 0
            and _is_exactly(value, {term}, reduced := Linear({term: 1}, form.constant // scale))
        ):
            return b.arith(kind, b.linear(*reduced, dtype), size // scale)
    return None


def _is_exactly(op: Op, terms: set[Op], form: Linear) -> bool:
    """Whether `op`, which is these terms of `form` and its constant, fits its type."""
    low = high = form.constant
    for term in terms:
        ends = [form.terms[term] * end for end in info_of(term)[:2]]
        low, high = low + min(ends), high + max(ends)
    return op.dtype.min <= low and high <= op.dtype.max


def fold_truncated(b: ArithBuilder, kind: str, dtype: DataType, args: tuple[Op, ...]) -> Op | None:
    if min(info_of(arg).low for arg in args) >= 0:
        return b.arith("floordiv" if kind == "truncdiv" else "mod", *args)
    return None


def fold_shift(b: ArithBuilder, kind: str, dtype: DataType, args: tuple[Op, ...]) -> Op | None:
    """A constant shift is a product or a quotient, which the index analysis understands."""
    count = constant(args[1])
    if count is None or 1 << count % dtype.bits > dtype.max:
        return None
    return b.arith("mul" if kind == "shl" else "floordiv", args[0], 1 << count % dtype.bits)


def fold_bits(b: ArithBuilder, kind: str, dtype: DataType, args: tuple[Op, ...]) -> Op | None:
    left, right = args
    if left is right:
        return b.const(0, dtype) if kind == "xor" else left
    mask = constant(right)
    if mask == 0:
        return right if kind == "and" else left
    if mask == dtype.wrap(-1):
        return left if kind == "and" else right if kind == "or" else b.arith("not", left)
    if kind != "and":
        return None
    if mask is not None and 0 < mask < dtype.max and mask & (mask + 1) == 0:
        return b.arith("mod", left, mask + 1)
    if dtype is u1 and (interval := as_interval(right)):
        return _merge_interval(b, left, *interval)
    return None


def _merge_interval(b: ArithBuilder, condition: Op, value: Op, low: int, high: int) -> Op | None:
    """Fold a range test into the one on the same value that ends a conjunction."""
    *others, last = _operands(condition, "and") or (condition,)
    earlier = as_interval(last)
    if earlier is None or earlier[0] is not value:
        return None
    return b.all([*others, b.within(value, max(low, earlier[1]), min(high, earlier[2]))])


def fold_comparison(b: ArithBuilder, kind: str, dtype: DataType, args: tuple[Op, ...]) -> Op | None:
    left, right = args
    source = left.dtype
    if source.is_float:
        return _compare_squares(b, kind, left, right)
    if (limit := constant(right)) is not None:
        if kind in ("lt", "le"):
            return b.within(left, source.min, limit - (kind == "lt"))
        equal = b.within(left, limit, limit)
        return equal if kind == "eq" else b.arith("not", equal)
    if (limit := constant(left)) is not None:
        return b.within(right, limit + (kind == "lt"), source.max)
    if left is right:
        return b.const(kind in ("le", "eq"), u1)
    (low, high), (other_low, other_high) = b.range_of(left), b.range_of(right)
    if high < other_low or low > other_high:
        return b.const(kind == "ne" or (kind != "eq" and high < other_low), u1)
    return None


def _compare_squares(b: ArithBuilder, kind: str, left: Op, right: Op) -> Op | None:
    """`sqrt(x) < c` is `0 <= x < t`, where t is the least float whose rounded root reaches c."""
    root, limit = (left, right) if type(right) is Const else (right, left)
    inner = _operands(root, "sqrt")
    if kind not in ("lt", "le") or not inner or type(limit) is not Const or root.dtype.bits < 32:
        return None
    if not 1e-15 < limit.value < 1e15:
        return None
    number = root.dtype.numpy.type
    bound = number(limit.value)
    if (kind == "le") == (root is left):
        bound = np.nextafter(bound, number(math.inf))
    threshold = bound * bound
    while np.sqrt(below := np.nextafter(threshold, number(0))) >= bound:
        threshold = below
    if root is right:
        return b.arith("le", float(threshold), inner[0])
    return b.arith("and", b.arith("lt", inner[0], float(threshold)), b.arith("le", 0, inner[0]))


def fold_within(b: ArithBuilder, kind: str, dtype: DataType, args: tuple[Op, ...]) -> Op | None:
    """Decide a range test, or move it onto the base of its value, where tests of neighbours meet."""
    value, low, high = args[0], info_of(args[1]).low, info_of(args[2]).low
    least, most = b.range_of(value)
    if low <= least and most <= high:
        return b.const(1, u1)
    if high < least or most < low:
        return b.const(0, u1)
    if value.dtype is u1:
        return value if low else b.arith("not", value)
    if type(value) is Arith and value.kind in ("cast", "widen") and info_of(value).exact:
        return b.within(value.args[0], low, high)
    sides = _operands(value, "select")
    if sides and as_interval(sides[0]) in [(side, low, high) for side in sides[1:]]:
        # What `and` and `or` leave on integers.
        return b.select(sides[0], *(b.within(side, low, high) for side in sides[1:]))
    base, offset = split_constant(value)
    if not offset:
        return None
    if info_of(value).exact and value.dtype.is_signed:
        low = value.dtype.min if low == value.dtype.min else low - offset
        return b.within(base, low, value.dtype.max if high == value.dtype.max else high - offset)
    if value.dtype.min <= low - offset and high - offset <= value.dtype.max:
        return b.within(base, low - offset, high - offset)
    return None


def fold_extreme(b: ArithBuilder, kind: str, dtype: DataType, args: tuple[Op, ...]) -> Op | None:
    left, right = args
    if left is right:
        return left
    if dtype.is_integer:
        for small, large in (args, args[::-1]):
            if b.range_of(small)[1] <= b.range_of(large)[0]:
                return small if kind == "min" else large
    return None


def fold_select(b: ArithBuilder, kind: str, dtype: DataType, args: tuple[Op, ...]) -> Op | None:
    """Fold a `select`. Those from `and` and `or` become logic ops, whose conditions can be analysed."""
    condition, yes, no = args
    if type(condition) is Const:
        return yes if condition.value else no
    if yes is no:
        return yes
    if inner := _operands(condition, "not"):
        return b.select(inner[0], no, yes)
    if (inner := _operands(yes, "select")) and inner[0] is condition:
        return b.select(condition, inner[1], no)
    if dtype is u1:
        if no is condition or constant(no) == 0:
            return b.arith("and", condition, yes)
        if yes is condition or constant(yes) == 1:
            return b.arith("or", condition, no)
        if constant(yes) == 0:
            return b.arith("and", b.arith("not", condition), no)
        if constant(no) == 1:
            return b.arith("or", b.arith("not", condition), yes)
    return None


def fold_conversion(b: ArithBuilder, kind: str, dtype: DataType, args: tuple[Op, ...]) -> Op | None:
    (value,) = args
    if kind == "bitcast" or not (dtype.is_integer and value.dtype.is_integer):
        return None
    if type(value) is Arith and value.kind == "cast" and info_of(value).exact:
        return b.cast(value.args[0], dtype)
    base, offset = split_constant(value)
    is_index = kind == "widen" and abs(offset) < int_info.MAX_WIDENED_OFFSET
    if offset and value.dtype.is_signed and (is_index or info_of(value).exact):
        return b.add(b.arith(kind, base, dtype=dtype), offset)
    return None


def fold_morton(b: ArithBuilder, kind: str, dtype: DataType, args: tuple[Op, ...]) -> Op | None:
    """Low bits that are constant move outside, as in `fold_division`, and a round trip is a mask."""
    value, mask = args[0], info_of(args[1]).low
    if kind == "deposit" and (inner := _operands(value, "extract")) and inner[1] is args[1]:
        return b.arith("and", inner[0], args[1])
    base, offset = split_constant(value)
    far, near = int_info.split_window(base, offset, 1 << dtype.bits)
    if near and info_of(base).remainder == 0:
        low_bits = (deposit_bits if kind == "deposit" else extract_bits)(near, mask)
        return b.add(b.arith(kind, b.add(base, far), args[1]), low_bits)
    return None


RULES: dict[str, Rule] = {
    kind: rule
    for kinds, rule in [
        ("add sub", fold_sum),
        ("mul", fold_product),
        ("neg not", fold_negation),
        ("div", fold_quotient),
        ("floordiv mod", fold_division),
        ("truncdiv truncmod", fold_truncated),
        ("shl shr", fold_shift),
        ("and or xor", fold_bits),
        ("lt le eq ne", fold_comparison),
        ("within", fold_within),
        ("min max", fold_extreme),
        ("select", fold_select),
        ("cast widen bitcast", fold_conversion),
        ("deposit extract", fold_morton),
    ]
    for kind in kinds.split()
}
