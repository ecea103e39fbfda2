"""Which bits of a machine word each quantized field has. Bits are numbered from the least significant."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from labkit.base.quantized import QuantFloat, QuantType
from labkit.base.scalars import DataType, integer_type

WORD_BITS = (8, 16, 32, 64)


@dataclass(frozen=True, eq=False)
class Pack:
    """Identifies a word. The fields of one node that name the same pack share it, in their order.

    Without `bits` it is the smallest that holds them. An array's pack holds all the cells of its node.
    """

    bits: int | None = None
    is_array: bool = False


@dataclass(frozen=True)
class Slot:
    """A field's request for bits in a pack. Floats with the same `exponent` number share an exponent."""

    type: QuantType
    pack: Pack
    exponent: int | None = None


@dataclass(frozen=True)
class Member:
    """A field's own bits start at `offset`. Its exponent is among them, unless it is at `shared_exponent`."""

    type: QuantType
    offset: int
    shared_exponent: int | None = None

    @property
    def bits(self) -> int:
        return self.type.bits - self.shared_bits

    @property
    def shared_bits(self) -> int:
        return self.type.exp if isinstance(self.type, QuantFloat) and self.shared_exponent is not None else 0


class BitRange(NamedTuple):
    """Some bits of a word, the `members` that own them, and their `cell` in a quantized array."""

    offset: int
    bits: int
    role: Literal["integer", "fraction", "exponent", "sign", "unused"]
    members: tuple[int, ...] = ()
    cell: int = 0


@dataclass(frozen=True)
class Word:
    """The layout of a word. In a quantized array, its one member repeats for `cells`, the first lowest."""

    bits: int
    members: tuple[Member, ...]
    cells: int = 1

    @property
    def dtype(self) -> DataType:
        return integer_type(self.bits, signed=False)

    @property
    def used_bits(self) -> int:
        return self.cells * max(member.offset + member.bits for member in self.members)

    def sharing(self, number: int) -> tuple[int, ...]:
        """The members that must be encoded together with this one, itself included."""
        exponent = self.members[number].shared_exponent
        if exponent is None:
            return (number,)
        return tuple(n for n, member in enumerate(self.members) if member.shared_exponent == exponent)

    def ranges(self) -> list[BitRange]:
        """Every bit's role, from the lowest."""
        found = {
            each._replace(offset=each.offset + cell * member.bits, cell=cell)
            for cell in range(self.cells)
            for number, member in enumerate(self.members)
            for each in self._ranges_of(number)
        }
        found.add(BitRange(self.used_bits, self.bits - self.used_bits, "unused"))
        return sorted(each for each in found if each.bits)

    def _ranges_of(self, number: int) -> list[BitRange]:
        member, own = self.members[number], (number,)
        kind, start = member.type, member.offset
        sign = BitRange(start + member.bits - 1, int(kind.signed), "sign", own)
        if not isinstance(kind, QuantFloat):
            return [BitRange(start, kind.bits - kind.signed, "integer", own), sign]
        at = start + kind.digits if member.shared_exponent is None else member.shared_exponent
        exponent = BitRange(at, kind.exp, "exponent", self.sharing(number))
        return [BitRange(start, kind.digits, "fraction", own), exponent, sign]


def word_of(slots: Sequence[Slot], cells: int = 1) -> Word:
    """Lay out the slots of one pack. A shared exponent lies below its first member. The word may overflow."""
    members, end = [], 0
    exponents: dict[int | None, int] = {}
    for slot in slots:
        if isinstance(slot.type, QuantFloat) and slot.exponent is not None and slot.exponent not in exponents:
            exponents[slot.exponent], end = end, end + slot.type.exp
        members.append(Member(slot.type, end, exponents.get(slot.exponent)))
        end += members[-1].bits
    bits = slots[0].pack.bits or min(bits for bits in WORD_BITS if bits >= end)
    return Word(bits, tuple(members), cells)


def default_slots(kind: QuantType, count: int) -> list[Slot]:
    """The slots of a field that is not packed explicitly: as many components a word as 64 bits hold."""
    together = WORD_BITS[-1] // kind.bits
    packs = [Pack() for _ in range(0, count, together)]
    return [Slot(kind, packs[component // together]) for component in range(count)]


@dataclass(frozen=True)
class Packing:
    """A field is member `number` of a word."""

    word: Word
    number: int

    @property
    def member(self) -> Member:
        return self.word.members[self.number]
