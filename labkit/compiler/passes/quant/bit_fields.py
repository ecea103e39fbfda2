"""Takes bits out of a word and puts them in.

A 64-bit word is worked on as two halves: a vector holds twice as many of those, and AVX2 can neither
shift 64 bits with their sign nor convert them to a float.
"""

from labkit.base.scalars import DataType, integer_type, u32, u64
from labkit.compiler.ir.builder import Builder
from labkit.compiler.ir.int_info import constant, info_of, split_constant
from labkit.compiler.ir.ops import Arith, Op


def code_type(bits: int, *, signed: bool) -> DataType:
    """The type of a code. It is signed where that holds every value, since those convert faster."""
    return integer_type(32 if bits <= 32 else 64, signed=signed or bits not in (32, 64))


class BitFields:
    """The value of a word. `word` gives it with the changes made so far."""

    def __init__(self, b: Builder, word: Op) -> None:
        self.b, self.dtype = b, word.dtype
        self.halves = self._split(word)

    def _split(self, value: Op) -> list[Op]:
        b = self.b
        return [b.cast(b.arith("shr", value, at), u32) for at in range(0, value.dtype.bits, 32)]

    def word(self) -> Op:
        b, (low, *high) = self.b, [self.b.cast(half, self.dtype) for half in self.halves]
        return b.arith("or", low, b.arith("shl", high[0], 32)) if high else low

    def get(self, offset: int, bits: int, *, signed: bool) -> Op:
        """Some bits, as a value of their `code_type`."""
        b, dtype, end = self.b, code_type(bits, signed=signed), offset + bits
        if bits > 32:
            source = self.word()
        elif offset < 32 < end:
            low, high = self.halves
            source = b.arith("or", b.arith("shr", low, end - 32), b.arith("shl", high, 64 - end))
            offset = 32 - bits
        else:
            source, offset = self.halves[offset // 32], offset % 32
        if signed:
            at_top = b.arith("shl", b.cast(source, dtype), dtype.bits - offset - bits)
            return b.arith("shr", at_top, dtype.bits - bits)
        return b.cast(b.arith("and", b.arith("shr", source, offset), (1 << bits) - 1), dtype)

    def put(self, offset: int, bits: int, code: Op) -> None:
        """Replace some bits by the low ones of an integer."""
        b, mask = self.b, (1 << bits) - 1
        base, added = split_constant(code)
        code = code if added & mask else base
        if bits > 32:
            parts = self._split(b.arith("shl", b.arith("and", b.cast(code, u64), mask), offset))
        else:
            code = b.arith("and", b.cast(code, u32), mask)
            parts = [b.arith("shl" if offset >= at else "shr", code, abs(offset - at)) for at in (0, 32)]
        for half, old in enumerate(self.halves):
            if taken := mask << offset >> 32 * half & u32.max:
                is_clear = info_of(old).high < taken & -taken  # As when a word is filled from below.
                self.halves[half] = b.arith(
                    "or", old if is_clear else b.arith("and", old, ~taken), parts[half]
                )


def joined_halves(op: Op) -> tuple[Op, Op] | None:
    """The low and the high half of what `BitFields.word` makes. Interleaving vectors of them is quicker."""
    match op:
        case Arith(kind="or", args=(Arith(kind="cast") as low, Arith(kind="mul", args=(high, scale)))):
            is_half = [
                type(each) is Arith and each.kind == "cast" and each.args[0].dtype is u32
                for each in (low, high)
            ]
            if op.dtype is u64 and all(is_half) and constant(scale) == 1 << 32:
                return low.args[0], high.args[0]
    return None


def shifted_down(b: Builder, word: Op, by: Op) -> Op:
    """Shift a word right by a run-time amount, to reach a cell of a quantized array."""
    dtype = u64 if word.dtype is u64 else u32
    return b.arith("shr", b.cast(word, dtype), b.cast(by, dtype))
