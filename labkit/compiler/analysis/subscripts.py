"""An index as a sum of terms. Integers wrap, so the sum equals the index only modulo a power of two."""

from typing import NamedTuple

from labkit.compiler.ir import ops
from labkit.compiler.ir.int_info import info_of, linear_form
from labkit.compiler.ir.ops import Op


class Subscript(NamedTuple):
    """`sum(factor * term) + c` modulo `2**bits`, for some c from `low` to `high`. `bits` is 32 or 64."""

    terms: tuple[tuple[Op, int], ...]
    low: int
    high: int
    bits: int


def subscript(index: Op) -> Subscript:
    form = linear_form(index, exact=index.dtype.bits < 32)
    terms: dict[Op, int] = {}
    total, bits = form.constant, max(index.dtype.bits, 32)
    for term, factor in form.terms.items():
        inner = subscript(term.args[0]) if _keeps_low_bits(term) else Subscript(((term, 1),), 0, 0, bits)
        for part, scale in inner.terms:
            terms[part] = terms.get(part, 0) + factor * scale
        total, bits = total + factor * inner.low, min(bits, inner.bits)
    residues = ((term, _nearest_to_zero(factor, bits)) for term, factor in terms.items())
    total = _nearest_to_zero(total, bits)
    return Subscript(tuple([each for each in residues if each[1]]), total, total, bits)


def _keeps_low_bits(op: Op) -> bool:
    converts = isinstance(op, ops.Arith) and op.kind in ("cast", "widen") and op.args[0].dtype.is_integer
    return converts and (op.dtype.bits >= 32 or info_of(op).exact)


def _nearest_to_zero(value: int, bits: int) -> int:
    half = 1 << bits - 1
    return (value + half) % (2 * half) - half
