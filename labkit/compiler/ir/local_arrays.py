"""Local arrays: large vectors and matrices, whose entries run-time indices name at a fixed cost.

Only these ops take a `LocalArray` as an operand. Their index is an i32, and is always in range.
"""

from dataclasses import dataclass, field

from labkit.compiler.ir.ops import Effects, Op


@dataclass(eq=False, repr=False, kw_only=True)
class LocalArray(Op):
    """Declares `length` locals. They all start as `args[0]`, or without it hold anything."""

    name: str = field(compare=False)
    length: int

    def effects(self) -> Effects:
        return Effects(writes=frozenset({self}))


class GetAt(Op):
    """args: array, index."""

    def effects(self) -> Effects:
        return Effects(reads=frozenset(self.args[:1]))


class SetAt(Op):
    """args: array, index, value."""

    def effects(self) -> Effects:
        return Effects(writes=frozenset(self.args[:1]))


@dataclass(eq=False, repr=False, kw_only=True)
class AtomicAt(Op):
    """`Atomic` on an array from outside the parallel loop. args: array, index, value."""

    kind: str

    def effects(self) -> Effects:
        array = frozenset(self.args[:1])
        return Effects(reads=array, writes=array)
