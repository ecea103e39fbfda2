"""Decides whether two runs gave the same result."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from labkit.profiling.verdicts.pieces import Piece, Positions, Result, sample, side_by_side
from labkit.profiling.verdicts.scattered import Lists, Scattered, numbered

Size = tuple[int | tuple[int, ...], ...]
"""The shape of a field or an array. That of a vector or matrix field ends in the shape of its elements."""


class _Tolerance(NamedTuple):
    """Shares of a float's scale. It may differ by `value`, and by `updated` or `recomputed` however
    little the step changed it. A sum that is made anew rounds far more than one update does.
    """

    value: float
    updated: float
    recomputed: float


# By bytes per float. Sums may be reordered and multiply-adds fused, so equal bits are too much to ask.
_TOLERANCES = {
    2: _Tolerance(1e-2, 4e-3, 4e-3),
    4: _Tolerance(1e-4, 5e-7, 1e-5),
    8: _Tolerance(1e-10, 1e-13, 1e-11),
}
_SHARE_OF_CHANGE = 1e-2
_MOST_DOUBTFUL = 8192  # In one result.
_MOST_MISPAIRED = 1024  # In one list.


class Agreement(NamedTuple):
    """`max_error` is the largest absolute difference.

    It is infinite where only one side is finite, and where the two have different lengths or kinds.
    """

    matches: bool = True
    max_error: float = 0.0


class _Cells(NamedTuple):
    """Some floats of the reference's result, and how far those of the other run lie from them."""

    positions: Positions
    wanted: NDArray[Any]
    distances: NDArray[np.float64]
    shares: NDArray[np.float64]
    """The distances, over the floats' scales."""


class Comparison:
    """Of one result with the reference's. Floats are taken to be no more precise than `float_bytes`.

    `agreement` first goes by the values alone. If that leaves `doubtful` cells, read what both runs had
    there before the step, and give it to `weigh_change`. It refers to neither result.
    """

    def __init__(self, result: Result, reference: Result, float_bytes: int = 8) -> None:
        self.agreement = Agreement()
        self._close: _Cells | None = None
        self._sampled: tuple[Positions, NDArray[Any]] | None = None
        self._tolerance, self._typical = _tolerance(result, reference, float_bytes), 0.0
        if not _are_comparable(result, reference):
            self.agreement = Agreement(False, math.inf)
            return
        for piece in paired(result, reference):
            if (numbers := np.flatnonzero(piece.a != piece.b)).size:
                if self._tolerance and reference.dtype != object and not self._sampled:
                    self._sampled = sample(reference)
                    self._typical = _typical_magnitude(self._sampled[1])
                self._add(piece, numbers)

    @property
    def doubtful(self) -> Positions | None:
        """The floats that differ by more than rounding, if all are close, and then a sample of all."""
        if not (self.agreement.matches and self._close and self._sampled):
            return None
        return np.concatenate([self._close.positions, self._sampled[0]])

    def weigh_change(
        self, start: NDArray[Any], other_start: NDArray[Any], *, updated: bool, slack: float
    ) -> None:
        """`start` is the reference's. If the step `updated` the result, it read it before it wrote it.

        A float may differ by `slack` for other reasons.
        """
        assert self._close and self._sampled and self._tolerance
        _, wanted, apart, _ = self._close
        changes = distances(np.concatenate([wanted, self._sampled[1]]), start)
        change = changes[: len(wanted)]
        rounding = (self._tolerance.updated if updated else self._tolerance.recomputed) * _scale(
            wanted, self._typical
        )
        # The set-up may have rounded differently too.
        gaps = distances(start, other_start)
        slack += 2 * gaps[np.isfinite(gaps)].max(initial=0)
        allowed = rounding + _SHARE_OF_CHANGE * (change + _typical_magnitude(changes)) + slack
        # What the reference only computed again says nothing of how it rounds.
        if ((apart > allowed) & (updated | (change > rounding))).any():
            self.agreement = self.agreement._replace(matches=False)

    def _add(self, piece: Piece, numbers: NDArray[np.intp]) -> None:
        """These values of the piece differ."""
        got, wanted = piece.a[numbers], piece.b[numbers]
        if "O" in (got.dtype.kind, wanted.dtype.kind):
            self.agreement = Agreement(False, math.inf)
            return
        apart = distances(got, wanted)
        matches, largest = self.agreement.matches, max(self.agreement.max_error, float(apart.max()))
        if not self._tolerance:
            matches, largest = False, max(largest, 1.0)  # Large integers may be equal as doubles.
        elif matches:
            with np.errstate(over="ignore"):
                shares = apart / _scale(wanted, self._typical).clip(min=np.finfo(np.float64).tiny)
            matches = bool(shares.max() <= self._tolerance.value)
            if matches and piece.locate and (kept := _furthest(shares, self._tolerance.updated)).size:
                self._keep(_Cells(piece.locate(numbers[kept]), wanted[kept], apart[kept], shares[kept]))
        self.agreement = Agreement(matches, largest)

    def _keep(self, cells: _Cells) -> None:
        if self._close:
            cells = _Cells(*(np.concatenate(pair) for pair in zip(self._close, cells, strict=True)))
        kept = _furthest(cells.shares, 0)
        self._close = _Cells(*(each[kept] for each in cells))


def _furthest(shares: NDArray[np.float64], least: float) -> NDArray[np.intp]:
    """The numbers of those above `least`, or of the largest if they are too many."""
    numbers = np.flatnonzero(shares > least)
    if len(numbers) <= _MOST_DOUBTFUL:
        return numbers
    return numbers[np.argpartition(-shares[numbers], _MOST_DOUBTFUL)[:_MOST_DOUBTFUL]]


def same_size(a: Mapping[str, Size], b: Mapping[str, Size]) -> bool:
    """Whether two runs, given as the shapes of their fields by name, solve a problem of the same size."""
    common = a.keys() & b.keys()
    if any(a[name] != b[name] for name in common):
        return False
    if any(isinstance(size, int) for name in common for size in a[name]):
        return True
    return set(a.values()) == set(b.values())


def paired(a: Result, b: Result) -> Iterator[Piece]:
    """As `side_by_side`, but the elements of unordered lists are paired by their values."""
    mine, theirs = _lists_of(a), _lists_of(b)
    if mine and theirs and (order := _pair_elements(mine, theirs)) is not None:
        for at, other in zip(mine.own, theirs.own, strict=True):
            yield Piece(mine.columns[at][order], theirs.columns[other], None)
    else:
        yield from side_by_side(a, b)


def _lists_of(result: Result) -> Lists | None:
    return result.lists if isinstance(result, Scattered) else None


def _are_comparable(a: Result, b: Result) -> bool:
    mine, theirs = _lists_of(a), _lists_of(b)
    return a.shape == b.shape and not (mine and theirs and not np.array_equal(mine.owners, theirs.owners))


def _pair_elements(a: Lists, b: Lists) -> NDArray[np.intp] | None:
    """The element of `a` that stands for each of `b`. None where they go by their positions."""
    is_alike = len(a.columns) == len(b.columns) and np.array_equal(a.owners, b.owners)
    if not (is_alike and (a.is_unordered or b.is_unordered)):
        return None
    lists, order = numbered(a.owners), np.empty(len(a.owners), np.intp)
    # Integers decide first, because they do not round.
    keys = sorted(range(len(a.columns)), key=lambda at: (a.columns[at].dtype.kind != "f", -at))
    mine, theirs = (np.lexsort([*(side.columns[at] for at in keys), lists]) for side in (a, b))
    order[theirs] = mine
    typical = [_typical_magnitude(column) for column in b.columns]

    def differ(mine: Any, theirs: Any) -> Any:
        columns = zip(a.columns, b.columns, typical, strict=True)
        return ~np.all([_is_close(x[mine], y[theirs], size) for x, y, size in columns], axis=0)

    # Rounding may have sorted two elements the other way round, if their first floats are nearly equal.
    loose = np.flatnonzero(differ(order, slice(None)))
    for rows in np.split(loose, np.flatnonzero(np.diff(lists[loose])) + 1):
        if not 1 < len(rows) <= _MOST_MISPAIRED:
            break
        from scipy.optimize import linear_sum_assignment

        costs = differ(order[rows], rows[:, None])
        if costs[pairs := linear_sum_assignment(costs)].any():
            break
        order[rows] = order[rows[pairs[1]]]
    return order


def distances(a: NDArray[Any], b: NDArray[Any]) -> NDArray[np.float64]:
    """A NaN or an infinity is at no distance from itself, and infinitely far from all else."""
    with np.errstate(all="ignore"):
        apart = abs(np.subtract(a, b, dtype=np.float64))
    if np.isfinite(apart).all():
        return np.asarray(apart)
    is_same = (a == b) | (np.isnan(a) & np.isnan(b))
    return np.where(is_same, 0, np.nan_to_num(apart, nan=np.inf, posinf=np.inf))


def _tolerance(a: Result, b: Result, float_bytes: int = 8) -> _Tolerance | None:
    """That of the coarser type. Integers have none."""
    sizes = [each.dtype.itemsize for each in (a, b) if each.dtype.kind == "f"]
    return _TOLERANCES[min(*sizes, float_bytes)] if sizes else None


def _scale(wanted: NDArray[Any], typical: float) -> NDArray[np.float64]:
    return np.where(np.isfinite(wanted), abs(wanted.astype(np.float64)), 0) + typical


def _is_close(got: NDArray[Any], wanted: NDArray[Any], typical: float) -> Any:
    if tolerance := _tolerance(got, wanted):
        return distances(got, wanted) <= tolerance.value * _scale(wanted, typical)
    return got == wanted


def _typical_magnitude(values: NDArray[Any]) -> float:
    """What a value that nearly cancelled is judged against. A few huge values do not raise it."""
    sizes = abs(values.astype(np.float64))
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    return float(np.quantile(sizes, 0.75, method="lower")) if sizes.size else 0.0
