"""Linear equations over bounded integers, narrowed by propagating ranges and divisibility."""

import math
from collections.abc import Hashable, Mapping

MAX_ROUNDS = 8
_UNBOUNDED = (-(1 << 200), 1 << 200)


class Equations:
    """A system of equations. `ranges` over-approximates its solutions: each of them lies within."""

    def __init__(self) -> None:
        self.ranges: dict[Hashable, tuple[int, int]] = {}
        self._sums: list[dict[Hashable, int]] = []

    def bound(self, unknown: Hashable, low: int, high: int) -> None:
        least, most = self.ranges.get(unknown, _UNBOUNDED)
        self.ranges[unknown] = max(least, low), min(most, high)

    def require(self, factors: Mapping[Hashable, int], low: int, high: int, modulus: int = 0) -> None:
        """Add `sum(factor * unknown) + c == 0` for some c from `low` to `high`, modulo any `modulus`."""
        slack, turns = object(), object()
        self.ranges[slack] = low, high
        terms = {unknown: k for unknown, k in {**factors, slack: 1, turns: modulus}.items() if k}
        for unknown in terms:
            self.ranges.setdefault(unknown, _UNBOUNDED)
        self._sums.append(terms)

    def may_hold(self) -> bool:
        """Narrow the ranges. False means that there is no solution."""
        if any(low > high for low, high in self.ranges.values()):
            return False
        for _ in range(MAX_ROUNDS):
            before = dict(self.ranges)
            if not all(self._narrow(terms, unknown) for terms in self._sums for unknown in terms):
                return False
            if self.ranges == before:
                break
        return True

    def _narrow(self, terms: dict[Hashable, int], unknown: Hashable) -> bool:
        """The other terms add up to `fixed`, plus a multiple of `step` from `least` to `most`."""
        sign = 1 if terms[unknown] > 0 else -1
        fixed = step = least = most = 0
        for other, factor in terms.items():
            if other is not unknown:
                ends = [sign * factor * end for end in self.ranges[other]]
                if ends[0] == ends[1]:
                    fixed += ends[0]
                else:
                    step, least, most = math.gcd(step, factor), least + min(ends), most + max(ends)
        factor, (low, high) = abs(terms[unknown]), self.ranges[unknown]
        low, high = max(low, -((fixed + most) // factor)), min(high, (-fixed - least) // factor)
        common = math.gcd(factor, step)
        if fixed % common:
            return False
        if period := step // common:
            residue = -fixed // common * pow(factor // common, -1, period)
            low, high = low + (residue - low) % period, high - (high - residue) % period
        self.ranges[unknown] = low, high
        return low <= high
