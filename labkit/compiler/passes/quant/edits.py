"""Reads and changes the members of a word, as arithmetic on the word's value."""

from collections.abc import Mapping
from typing import NamedTuple

from labkit.base.quantized import QuantFloat
from labkit.base.scalars import u32
from labkit.compiler.ir.builder import Builder
from labkit.compiler.ir.int_info import constant
from labkit.compiler.ir.ops import Op
from labkit.compiler.passes.quant import codec
from labkit.compiler.passes.quant.bit_fields import BitFields, shifted_down
from labkit.layouts.packing import Member, Word


class Part(NamedTuple):
    """Member `number` of a word. In a quantized array, `cell` says which of its repetitions."""

    number: int
    cell: int | Op = 0

    @classmethod
    def of(cls, number: int, cell: Op) -> "Part":
        known = constant(cell)
        return cls(number, cell if known is None else known)


class Edit(NamedTuple):
    """A store, or an atomic of some `kind`."""

    kind: str | None
    value: Op


def read(b: Builder, word: Word, bits: Op, part: Part) -> Op:
    """The value of a part of a word that holds `bits`."""
    member, code = word.members[part.number], _code(b, word, bits, part)
    if isinstance(member.type, QuantFloat) and member.shared_exponent is not None:
        exponent = BitFields(b, bits).get(member.shared_exponent, member.type.exp, signed=False)
        return codec.decode_shared(b, member.type, exponent, code)
    return codec.decode(b, member.type, code)


def _code(b: Builder, word: Word, bits: Op, part: Part) -> Op:
    member = word.members[part.number]
    signed = member.type.signed and (member.shared_bits > 0 or not isinstance(member.type, QuantFloat))
    if isinstance(part.cell, Op):
        bits = shifted_down(b, bits, b.mul(part.cell, member.bits))
    return BitFields(b, bits).get(_offset(member, part), member.bits, signed=signed)


def _offset(member: Member, part: Part) -> int:
    return 0 if isinstance(part.cell, Op) else member.offset + part.cell * member.bits


def replace_all(word: Word, edits: Mapping[Part, Edit]) -> bool:
    """Whether nothing of the word's old value is needed."""
    return len(edits) == word.cells * len(word.members) and not any(edit.kind for edit in edits.values())


def edited(b: Builder, word: Word, bits: Op, edits: Mapping[Part, Edit]) -> Op:
    """The new value of a word. A part whose cell is not a constant must be the only one."""
    fields = BitFields(b, bits)
    groups: dict[tuple[int, ...], None] = {}
    for part, (kind, value) in edits.items():
        member = word.members[part.number]
        if member.shared_bits:
            groups[word.sharing(part.number)] = None
            continue
        if kind:
            code = codec.combine(b, member.type, kind, _code(b, word, bits, part), value)
        else:
            code = codec.encode(b, member.type, value)
        if isinstance(part.cell, Op):
            mask, new = (in_place(b, word, part, each) for each in (b.const(-1, code.dtype), code))
            return b.arith("or", b.arith("and", bits, b.arith("not", mask)), new)
        fields.put(_offset(member, part), member.bits, code)
    for group in groups:
        members = [word.members[number] for number in group]
        kinds = [member.type for member in members if isinstance(member.type, QuantFloat)]
        values = [_new_value(b, word, bits, Part(number), edits) for number in group]
        exponent, codes = codec.encode_shared(b, kinds, values)
        fields.put(members[0].shared_exponent or 0, kinds[0].exp, exponent)
        for member, code in zip(members, codes, strict=True):
            fields.put(member.offset, member.bits, code)
    return fields.word()


def _new_value(b: Builder, word: Word, bits: Op, part: Part, edits: Mapping[Part, Edit]) -> Op:
    if part not in edits:
        return read(b, word, bits, part)
    kind, value = edits[part]
    return b.arith(kind, read(b, word, bits, part), value) if kind else value


def in_place(b: Builder, word: Word, part: Part, code: Op) -> Op:
    """A word of zeros, with a code in one part."""
    member, fields = word.members[part.number], BitFields(b, b.const(0, word.dtype))
    fields.put(_offset(member, part), member.bits, code)
    if not isinstance(part.cell, Op):
        return fields.word()
    dtype = word.dtype if word.bits > 32 else u32
    by = b.cast(b.mul(part.cell, member.bits), dtype)
    return b.cast(b.arith("shl", b.cast(fields.word(), dtype), by), word.dtype)
