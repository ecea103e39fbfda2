"""What a `Builder` knows at its current position: the contents of memory, and the ranges of integers."""

from dataclasses import dataclass, field

from labkit.compiler.ir import int_info
from labkit.compiler.ir.int_info import info_of
from labkit.compiler.ir.ops import Arith, Op, Region

_MOST_CONJUNCTS = 32  # Each operand of a long `and` is evaluated under all those before it.


def _last_conjuncts(condition: Op) -> list[Op]:
    """Like `int_info.conjuncts`, but in constant time."""
    found, pending = [], [condition]
    for _ in range(2 * _MOST_CONJUNCTS):
        if not pending:
            break
        part = pending.pop()
        if type(part) is Arith and part.kind == "and":
            pending += part.args
        else:
            found.append(part)
    return found[::-1]


@dataclass
class Scope:
    """What is known at the end of a region that is being built."""

    region: Region
    # For each `Var` and memory resource, the value that reading it would give, by the read's key.
    contents: dict[object, dict[object, Op]] = field(default_factory=dict)
    # All the open regions share `ranges`, and each keeps the entries that it has replaced.
    ranges: dict[Op, tuple[int, int]] = field(default_factory=dict)
    replaced: dict[Op, tuple[int, int] | None] = field(default_factory=dict)
    numbered: list[object] = field(default_factory=list)
    ended: bool = False
    depth: int = 0
    # What `outer` knows holds here too, except of the `forgotten` resources. Copying it would be quadratic.
    outer: "Scope | None" = None
    forgotten: set[object] = field(default_factory=set)
    kept: frozenset[object] | None = None  # A loop knows nothing from outside but these.

    def content(self, resource: object, key: object) -> Op | None:
        scope: Scope | None = self
        while scope is not None:
            found = scope.contents.get(resource, {}).get(key)
            if found or resource in scope.forgotten or not (scope.kept is None or resource in scope.kept):
                return found
            scope = scope.outer
        return None

    def range_of(self, value: Op) -> tuple[int, int]:
        ranges, known = self.ranges, info_of(value)
        if value in ranges:
            return ranges[value]
        base, offset = int_info.split_constant(value)
        if offset and base in ranges:
            low, high = (end + offset for end in ranges[base])
            if value.dtype.min <= low and high <= value.dtype.max:
                return low, high
        return known.low, known.high

    def assume(self, condition: Op) -> None:
        for part in (condition, *_last_conjuncts(condition)):
            self._narrow(part, 1, 1)
            if interval := int_info.as_interval(part):
                value, low, high = interval
                least, most = self.range_of(value)
                self._narrow(value, max(low, least), min(high, most))
            elif type(part) is Arith and part.kind == "not":
                self._narrow(part.args[0], 0, 0)

    def _narrow(self, value: Op, low: int, high: int) -> None:
        self.replaced.setdefault(value, self.ranges.get(value))
        self.ranges[value] = low, high

    def drop_assumptions(self) -> None:
        """Forget what was assumed in the region, which ends."""
        for value, before in self.replaced.items():
            if before is None:
                del self.ranges[value]
            else:
                self.ranges[value] = before
