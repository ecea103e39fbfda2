"""Chooses the order in which to try the points of a space. It knows nothing of kernels or clocks.

The search is a local one from the best point so far. A point's cost is a sum of parts, and each axis affects
only some of them. So a move that changes many axes at once shows for each part whether it helped, and the
next move can keep only what did.
"""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence

Point = tuple[int, ...]
"""The number of a value on each axis. All zeros is the start."""
Move = tuple[tuple[int, int], ...]
"""Some axes, each with the number of its new value."""

_PROMISING = 0.03  # A move that is expected to save this share of the cost goes before the probes.
_DOUBT = 0.15  # The parts that a move affects may cost this much less than expected.
_FAILURE_FACTOR = 10.0


class Search:
    """Iterate to get the next point, and `record` its cost. Given the time, it proposes every point.

    The `probes` are tried first, in their order, unless another move is expected to gain. `affected` has
    the names of the parts for each axis. An axis that has none affects them all.
    """

    def __init__(
        self, sizes: Sequence[int], probes: Sequence[Move], affected: Sequence[Collection[str]]
    ) -> None:
        self.costs: dict[Point, float] = {}
        self._sizes, self._probes, self._affected = sizes, list(probes), affected
        self._singles = [((axis, value),) for axis, size in enumerate(sizes) for value in range(size)]
        self._moves = list(dict.fromkeys([*probes, *self._singles]))
        self._parts: dict[Point, Mapping[str, float]] = {}
        self._factors: dict[tuple[int, int, str], float] = {}
        """How a value of an axis scales a part. Only the ratios between the values of one axis matter."""

    def __iter__(self) -> Iterator[Point]:
        yield (0,) * len(self._sizes)
        may_exploit = True
        for origin in iter(self._best_with_moves, None):
            move = self._promising(origin) if may_exploit else None
            is_exploit, move = bool(move), move or self._next_probe(origin) or self._likeliest(origin)
            yield (point := _moved(origin, move))
            self._learn(origin, point)
            # Noise promises gains too, so a promise that was not kept gives the turn to a probe.
            may_exploit = not is_exploit or self.costs[point] < self.costs[origin]

    def record(self, point: Point, cost: float, parts: Mapping[str, float]) -> None:
        """The cost is infinite for a point that must not win."""
        self.costs[point], self._parts[point] = cost, parts or {"": cost}

    def pruned(self, point: Point, tolerance: float) -> Point:
        """The point without its least useful changes, up to an expected loss of this share of its cost."""
        resets = sorted(
            (self._change(point, ((axis, 0),)), axis) for axis, value in enumerate(point) if value
        )
        for loss, axis in resets:
            if (tolerance := tolerance - max(loss, 0)) >= 0:
                point = _moved(point, ((axis, 0),))
        return point

    def _untried(self, origin: Point, moves: Sequence[Move]) -> list[Move]:
        return [move for move in moves if _moved(origin, move) not in self.costs]

    def _best_with_moves(self) -> Point | None:
        ranked = sorted(self.costs, key=self.costs.__getitem__)
        return next((origin for origin in ranked if self._untried(origin, self._singles)), None)

    def _promising(self, origin: Point) -> Move | None:
        """The move with the best expected gain. It may join single ones that affect different parts."""
        joined, taken = list[tuple[int, int]](), set[str]()
        for change, ((axis, value),) in sorted((self._change(origin, it), it) for it in self._singles):
            if change < -_PROMISING / 3 and taken.isdisjoint(parts := self._parts_of(origin, axis)):
                joined.append((axis, value))
                taken.update(parts)
        moves = self._untried(origin, [tuple(joined), *self._moves])
        change, move = min((self._change(origin, move), move) for move in moves)
        return move if change < -_PROMISING else None

    def _next_probe(self, origin: Point) -> Move | None:
        self._probes = self._untried(origin, self._probes)
        return self._probes.pop(0) if self._probes else None

    def _likeliest(self, origin: Point) -> Move:
        return min(
            self._untried(origin, self._moves), key=lambda move: self._change(origin, move, 1 - _DOUBT)
        )

    def _parts_of(self, origin: Point, axis: int) -> Collection[str]:
        parts = self._parts[origin]
        return [part for part in parts if part in self._affected[axis]] or parts

    def _ratios(self, origin: Point, move: Move) -> dict[str, float]:
        """How the move is expected to scale each part that it affects."""
        ratios: dict[str, float] = {}
        for axis, value in move:
            for part in self._parts_of(origin, axis) if value != origin[axis] else ():
                old = self._factors.get((axis, origin[axis], part), 1.0)
                ratios[part] = ratios.get(part, 1.0) * self._factors.get((axis, value, part), old) / old
        return ratios

    def _change(self, origin: Point, move: Move, optimism: float = 1.0) -> float:
        """The expected change of the cost, as a share of it."""
        if math.isinf(self.costs[origin]):
            return 0.0
        parts, ratios = self._parts[origin], self._ratios(origin, move)
        return sum(parts[part] * (optimism * ratios[part] - 1) for part in ratios) / self.costs[origin]

    def _learn(self, origin: Point, point: Point) -> None:
        """Shares the error of the expectation for each part evenly among the axes that affect it."""
        if math.isinf(self.costs[origin]):
            return
        move = tuple((axis, value) for axis, value in enumerate(point) if value != origin[axis])
        for part, expected in self._ratios(origin, move).items():
            before, after = self._parts[origin][part], self._parts[point].get(part, 0.0)
            actual = (
                _FAILURE_FACTOR
                if math.isinf(self.costs[point])
                else after / before
                if before and after
                else 1
            )
            causes = [(axis, value) for axis, value in move if part in self._parts_of(origin, axis)]
            for axis, value in causes:
                old = self._factors.setdefault((axis, origin[axis], part), 1.0)
                factor = self._factors.get((axis, value, part), old)
                self._factors[axis, value, part] = factor * (actual / expected) ** (1 / len(causes))


def _moved(point: Point, move: Move) -> Point:
    moved = list(point)
    for axis, value in move:
        moved[axis] = value
    return tuple(moved)
