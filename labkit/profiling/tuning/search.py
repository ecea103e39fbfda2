"""The order in which to try configurations. It knows nothing of kernels or clocks."""

import math
from collections.abc import Iterator, Sequence

Point = tuple[int, ...]
"""The number of a value on each axis. All zeros is the start."""


class Search:
    """Always proposes a change of one axis from the best point that still has an untried one.

    Values that have never been tried come first, from each axis in turn, and then those that did well.
    Given the time, it proposes every point. Record each point's cost, infinite if it must not win.
    """

    def __init__(self, sizes: Sequence[int]) -> None:
        self._sizes = sizes
        self.costs: dict[Point, float] = {}
        self._regrets: dict[tuple[int, int], float] = {}
        """For an axis and a value, its least cost over that of the point from which it was reached."""

    def __iter__(self) -> Iterator[Point]:
        start = (0,) * len(self._sizes)
        yield start
        while moves := next(
            filter(None, map(self._moves, sorted(self.costs, key=self.costs.__getitem__))), None
        ):
            origin, axis, value = min(moves, key=lambda m: (self._regrets.get(m[1:], 0), m[2], m[1]))
            point = _moved(origin, axis, value)
            yield point
            ratio = self.costs[point] / self.costs[origin] if self.costs[origin] < math.inf else math.inf
            self._regrets[axis, value] = min(ratio, self._regrets.get((axis, value), math.inf))

    def _moves(self, origin: Point) -> list[tuple[Point, int, int]]:
        return [
            (origin, axis, value)
            for axis, size in enumerate(self._sizes)
            for value in range(size)
            if _moved(origin, axis, value) not in self.costs
        ]


def _moved(point: Point, axis: int, value: int) -> Point:
    return (*point[:axis], value, *point[axis + 1 :])
