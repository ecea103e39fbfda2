"""Index analysis: the range and congruence of each integer, and its form as a sum of terms."""

import functools
import math
from typing import NamedTuple

from labkit.base.scalars import DataType
from labkit.compiler.ir.ops import Arith, Const, IntInfo, Op

MAX_WIDENED_OFFSET = 1 << 30
"""Adding less than this to an i32 index cannot wrap it back into range."""


@functools.cache
def anything(dtype: DataType) -> IntInfo:
    return IntInfo(dtype.min, dtype.max, exact=False)


def info_of(op: Op) -> IntInfo:
    return op.info or anything(op.dtype)


def constant(op: Op) -> int | None:
    """The value of an integer constant."""
    return int(op.value) if type(op) is Const else None


def _fit(dtype: DataType, low: int, high: int, modulus: int = 1, remainder: int = 0) -> IntInfo:
    exact = dtype.min <= low and high <= dtype.max
    if not exact:
        # Wrapping keeps residues modulo powers of two.
        low, high, modulus = dtype.min, dtype.max, math.gcd(modulus, 1 << dtype.bits)
    if modulus == 1:
        return IntInfo(low, high, 1, 0, exact)
    if modulus:
        remainder %= modulus
        low, high = low + (remainder - low) % modulus, high - (high - remainder) % modulus
    return IntInfo(low, high, modulus, remainder, exact)


def infer(kind: str, dtype: DataType, args: tuple[Op, ...]) -> IntInfo:
    """The info of an integer `Arith`."""
    if dtype.bits == 1 or args[0].dtype.is_float:
        return anything(dtype)
    a = info_of(args[0])
    b = info_of(args[1]) if len(args) > 1 else a
    match kind:
        case "add":
            return _fit(
                dtype,
                a.low + b.low,
                a.high + b.high,
                math.gcd(a.modulus, b.modulus),
                a.remainder + b.remainder,
            )
        case "sub":
            return _fit(
                dtype,
                a.low - b.high,
                a.high - b.low,
                math.gcd(a.modulus, b.modulus),
                a.remainder - b.remainder,
            )
        case "mul":
            corners = [x * y for x in (a.low, a.high) for y in (b.low, b.high)]
            modulus = math.gcd(a.modulus * b.modulus, a.modulus * b.remainder, b.modulus * a.remainder)
            return _fit(dtype, min(corners), max(corners), modulus, a.remainder * b.remainder)
        case "cast" | "widen":
            return _fit(dtype, a.low, a.high, a.modulus, a.remainder)
        case "floordiv" if b.low > 0:
            corners = [x // y for x in (a.low, a.high) for y in (b.low, b.high)]
            if b.modulus == 0 and a.modulus % b.low == 0:
                return _fit(dtype, min(corners), max(corners), a.modulus // b.low, a.remainder // b.low)
            return _fit(dtype, min(corners), max(corners))
        case "mod" if b.low > 0:
            modulus = math.gcd(a.modulus, b.low) if b.modulus == 0 else 1
            return _fit(dtype, 0, min(a.high, b.high - 1) if a.low >= 0 else b.high - 1, modulus, a.remainder)
        case "min":
            return _fit(dtype, min(a.low, b.low), min(a.high, b.high))
        case "max":
            return _fit(dtype, max(a.low, b.low), max(a.high, b.high))
        case "abs":
            return _fit(dtype, 0, max(-a.low, a.high))
        case "select":
            c = info_of(args[2])
            modulus = math.gcd(b.modulus, c.modulus, b.remainder - c.remainder)
            return _fit(dtype, min(b.low, c.low), max(b.high, c.high), modulus, b.remainder)
        case "and":
            step = b.low & -b.low if b.modulus == 0 and b.low else 1  # A mask clears the bits below its own.
            if a.low >= 0 or b.low >= 0:
                return _fit(dtype, 0, min(side.high for side in (a, b) if side.low >= 0), step)
            if step > 1:
                return _fit(dtype, dtype.min, dtype.max, step)
        case "or" | "xor" if a.low >= 0 and b.low >= 0:
            return _fit(dtype, 0, (1 << max(a.high, b.high).bit_length()) - 1)
        case "shr" if b.modulus == 0:
            return _fit(dtype, a.low >> b.low % dtype.bits, a.high >> b.low % dtype.bits)
        case "deposit":
            return _fit(dtype, 0, b.low)
        case "extract":
            zeros = a.modulus & -a.modulus if a.remainder == 0 and a.modulus else 1
            return _fit(dtype, 0, (1 << b.low.bit_count()) - 1, 1 << (b.low % zeros).bit_count())
    return anything(dtype)


def split_constant(op: Op) -> tuple[Op, int]:
    """`(base, c)` such that `op` is `base + c`, modulo the size of its type."""
    if type(op) is Arith and op.kind == "add" and type(op.args[1]) is Const:
        return op.args[0], signed_value(op.args[1])
    return op, 0


def signed_value(op: Const) -> int:
    """An integer constant as the residue nearest to zero, so that `u32(2**32 - 1)` counts as -1."""
    half = 1 << op.dtype.bits - 1
    return (int(op.value) + half) % (2 * half) - half


class Linear(NamedTuple):
    """The sum of `coefficient * term`, plus a constant."""

    terms: dict[Op, int]
    constant: int


def linear_form(op: Op, *, exact: bool) -> Linear:
    """An integer as a sum. With `exact` the sum is the value; without, it is so modulo the type's size."""
    terms: dict[Op, int] = {}
    total, pending, budget = 0, [(op, 1)], 64  # Shared operands would make a full walk exponential.
    while pending:
        part, scale = pending.pop()
        budget -= 1
        if type(part) is Const:
            total += scale * int(part.value)
            continue
        if type(part) is Arith and budget > 0 and (not exact or info_of(part).exact):
            if part.kind in ("add", "sub"):
                pending += [(part.args[1], scale if part.kind == "add" else -scale), (part.args[0], scale)]
                continue
            if part.kind == "mul" and (factor := constant(part.args[1])) is not None:
                pending.append((part.args[0], scale * factor))
                continue
        terms[part] = terms.get(part, 0) + scale
    return Linear({term: scale for term, scale in terms.items() if scale}, total)


def split_window(base: Op, offset: int, size: int) -> tuple[int, int]:
    """Split `offset` into `(far, near)`: adding `near` to `base + far` stays inside its block of `size`.

    Then `(base + offset) // size` is `(base + far) // size`, so neighbours name the same block.
    """
    info = info_of(base)
    window = math.gcd(info.modulus, size)
    may_wrap = info.low + offset - window < base.dtype.min or info.high + offset > base.dtype.max
    if may_wrap:
        window &= -window
    near = (info.remainder + offset) % window
    return offset - near, near


def conjuncts(condition: Op) -> list[Op]:
    """The conditions that all hold where this one does."""
    found: dict[Op, None] = {}
    pending, seen = [condition], set()
    while pending:
        part = pending.pop()
        if part in seen:
            continue
        seen.add(part)
        if type(part) is Arith and part.kind == "and":
            pending += reversed(part.args)
        else:
            found[part] = None
    return list(found)


def as_interval(condition: Op) -> tuple[Op, int, int] | None:
    """The value and the limits of a `within`."""
    match condition:
        case Arith(kind="within", args=(value, Const(value=low), Const(value=high))):
            return value, int(low), int(high)
    return None
