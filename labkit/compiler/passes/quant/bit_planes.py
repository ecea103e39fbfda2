"""Bit-sliced integers: one small number for each bit of a word, held as one word for each binary digit."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial, reduce

from labkit.base.scalars import DataType
from labkit.compiler.ir.builder import Builder
from labkit.compiler.ir.int_info import constant, info_of
from labkit.compiler.ir.ops import Op


def digits_for(low: int, high: int) -> int:
    """In two's complement, with a sign only if one is needed."""
    return max(high.bit_length(), 1) if low >= 0 else max(~low, high).bit_length() + 1


@dataclass(frozen=True)
class Planes:
    """Numbers from `low` to `high`, the least significant digit first."""

    digits: tuple[Op, ...]
    low: int
    high: int


class Slicing:
    """Arithmetic on `Planes` whose words have the type `word`. It is exact: only `wrapped` wraps."""

    def __init__(self, b: Builder, word: DataType) -> None:
        self.b, self.word = b, word
        self.none, self.every = b.const(0, word), b.const(-1, word)

    def digit(self, x: Planes, n: int) -> Op:
        return x.digits[n] if n < len(x.digits) else x.digits[-1] if x.low < 0 else self.none

    def limited(self, x: Planes, low: int, high: int) -> Planes:
        return Planes(tuple(self.digit(x, n) for n in range(digits_for(low, high))), low, high)

    def wrapped(self, x: Planes, dtype: DataType) -> Planes:
        return x if dtype.min <= x.low and x.high <= dtype.max else self.limited(x, dtype.min, dtype.max)

    def flags(self, word: Op) -> Planes:
        return Planes((word,), 0, 1)

    def number(self, value: int) -> Planes:
        digits = (self.every if value >> n & 1 else self.none for n in range(digits_for(value, value)))
        return Planes(tuple(digits), value, value)

    def everywhere(self, value: Op) -> Planes:
        """The same integer at every bit."""
        b, (low, high) = self.b, info_of(value)[:2]
        tests = [value]
        if value.dtype.bits > 1:
            tests = [b.arith("ne", b.arith("and", value, 1 << n), 0) for n in range(digits_for(low, high))]
        return Planes(tuple(b.select(test, self.every, self.none) for test in tests), low, high)

    def positions(self) -> Planes:
        """The number of each bit."""
        bits = range(self.word.bits)
        masks = (sum((at >> n & 1) << at for at in bits) for n in range(bits[-1].bit_length()))
        return Planes(tuple(self.b.const(mask, self.word) for mask in masks), 0, bits[-1])

    def invert(self, word: Op) -> Op:
        return self.b.arith("not", word)

    def both(self, *words: Op) -> Op:
        return reduce(partial(self.b.arith, "and"), words)

    def choose(self, where: Op, yes: Op, no: Op) -> Op:
        if (known := constant(where)) in (0, self.word.max):
            return yes if known else no
        return self.b.arith("xor", no, self.both(where, self.b.arith("xor", yes, no)))

    def select(self, where: Op, yes: Planes, no: Planes) -> Planes:
        low, high = min(yes.low, no.low), max(yes.high, no.high)
        digits = (
            self.choose(where, self.digit(yes, n), self.digit(no, n)) for n in range(digits_for(low, high))
        )
        return Planes(tuple(digits), low, high)

    def bitwise(self, kind: str, x: Planes, y: Planes) -> Planes:
        count = digits_for(min(x.low, y.low), max(x.high, y.high))
        low = -(1 << count - 1) if min(x.low, y.low) < 0 else 0
        high = low + (1 << count) - 1
        if kind == "and" and max(x.low, y.low) >= 0:
            low, high = 0, min(each.high for each in (x, y) if each.low >= 0)
        digits = (
            self.b.arith(kind, self.digit(x, n), self.digit(y, n)) for n in range(digits_for(low, high))
        )
        return Planes(tuple(digits), low, high)

    def shifted_down(self, x: Planes, by: int) -> Planes:
        low, high = x.low >> by, x.high >> by
        return Planes(tuple(self.digit(x, by + n) for n in range(digits_for(low, high))), low, high)

    def sum(self, terms: Sequence[tuple[Planes, int]], start: int = 0) -> Planes:
        """`start` plus each term times its factor. Full adders reduce each column of digits, three to one."""
        low = start + sum(min(x.low * k, x.high * k) for x, k in terms)
        high = start + sum(max(x.low * k, x.high * k) for x, k in terms)
        count = digits_for(low, high)
        columns: list[list[Op]] = [[] for _ in range(count + 1)]
        for x, factor in terms:
            for n, digit in enumerate(x.digits):
                weight = factor << n if x.low >= 0 or n < len(x.digits) - 1 else -factor << n
                if weight < 0:  # -d is (not d) - 1.
                    digit, weight, start = self.invert(digit), -weight, start + weight
                for column in range(count):
                    columns[column] += [digit] * (weight >> column & 1)
        for column in range(count):
            pending = [*columns[column], *[self.every] * (start >> column & 1)]
            pending = [digit for digit in pending if digit is not self.none]
            while pending[1:]:
                total, carry = self._add_three(*[*pending, self.none][:3])
                pending = [*pending[3:], total]
                columns[column + 1].append(carry)
            columns[column] = pending or [self.none]
        return Planes(tuple(column[0] for column in columns[:count]), low, high)

    def _add_three(self, x: Op, y: Op, z: Op) -> tuple[Op, Op]:
        b = self.b
        differ = b.arith("xor", x, y)
        return b.arith("xor", differ, z), b.arith("or", self.both(x, y), self.both(differ, z))

    def product(self, x: Planes, y: Planes) -> Planes:
        zero, weights = self.number(0), [1 << n for n in range(len(y.digits))]
        weights[-1] *= -1 if y.low < 0 else 1
        return self.sum([(self.select(d, x, zero), k) for d, k in zip(y.digits, weights, strict=True)])

    def _pairs(self, x: Planes, y: Planes) -> Iterable[tuple[Op, Op]]:
        count = digits_for(min(x.low, y.low), max(x.high, y.high))
        return ((self.digit(x, n), self.digit(y, n)) for n in range(count))

    def equal(self, x: Planes, y: Planes) -> Op:
        return self.both(*(self.invert(self.b.arith("xor", *pair)) for pair in self._pairs(x, y)))

    def less(self, x: Planes, y: Planes) -> Op:
        if x.high < y.low or y.high <= x.low:
            return self.every if x.high < y.low else self.none
        pairs = list(self._pairs(x, y))
        if min(x.low, y.low) < 0:
            pairs[-1] = pairs[-1][::-1]
        result: Op = self.none
        for mine, theirs in pairs:
            clear = self.invert(mine)
            result = self.b.arith(
                "or", self.both(clear, theirs), self.both(self.b.arith("or", clear, theirs), result)
            )
        return result

    def within(self, x: Planes, low: int, high: int) -> Op:
        if low == high:
            return self.equal(x, self.number(low))
        return self.both(self.less(self.number(low - 1), x), self.less(x, self.number(high + 1)))

    def total(self, x: Planes, where: Op, dtype: DataType) -> Op:
        """The sum of the numbers at some bits, as one integer."""
        b = self.b
        weights = [1 << n for n in range(len(x.digits))]
        weights[-1] *= -1 if x.low < 0 else 1
        counts = (b.cast(b.arith("popcount", self.both(digit, where)), dtype) for digit in x.digits)
        return reduce(b.add, map(b.mul, counts, weights))
