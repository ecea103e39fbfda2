"""Decides whether two runs gave the same result."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from labkit.profiling.verdicts.pieces import Piece, Positions, Result, sample, side_by_side, take
from labkit.profiling.verdicts.scattered import Lists, Scattered, numbered

Size = tuple[int | tuple[int, ...], ...]
"""The shape of a field or an array. That of a vector or matrix field ends in the shape of its elements."""


class _Tolerance(NamedTuple):
    """Allowed differences, as fractions of a float's scale. No float may differ by more than `limit`.

    However little the step changed it, it may differ by `updated`, or by `overwritten` if the step did not
    read its old value.
    """

    limit: float
    overwritten: float
    updated: float


_TOLERANCES = {  # By bytes per float.
    2: _Tolerance(1e-2, 4e-3, 4e-3),
    4: _Tolerance(1e-4, 1e-5, 5e-7),
    8: _Tolerance(1e-10, 1e-11, 1e-13),
}
_SHARE_OF_CHANGE = 1e-2
_MOST_SHARE_OF_RESULT = 1e-2  # However large the inputs are.
_MOST_SUSPECTS = 8192  # In one result.
_MOST_MISPAIRED = 1024  # In one list.
_EXPONENTS = np.arange(-1073, 1025)  # All that `frexp` gives.


class Agreement(NamedTuple):
    """`max_error` is the largest absolute difference.

    It is infinite where only one side is finite, and where the two have different lengths or kinds.
    """

    matches: bool = True
    max_error: float = 0.0


class Criteria(NamedTuple):
    """How one result is judged. Its floats are no more precise than `float_bytes`, its sums than `sum_bytes`.

    With `only_rounding`, both runs are known to compute the same formula from the same `inputs`. With
    `same_rounding`, no sum leads to the result, so two programs that agree differ in the last digits only.
    """

    float_bytes: int = 8
    sum_bytes: int | None = None
    inputs: frozenset[str] = frozenset()
    only_rounding: bool = False
    same_rounding: bool = False
    is_scattered: bool = False


class _Cells(NamedTuple):
    """Some floats of the reference's result, and how far those of the other run lie from them."""

    positions: Positions
    wanted: NDArray[Any]
    distances: NDArray[np.float64]


class Comparison:
    """Compares one result with the reference's, and keeps neither in memory.

    A *suspect* is a float that differs in more than its last digits. `agreement` first goes by the results
    alone. If it `needs_start`, call `check_against_start`. `criteria` is called only if a float differs.
    """

    def __init__(
        self, result: Result, reference: Result, criteria: Callable[[], Criteria] = Criteria
    ) -> None:
        self.agreement, self.criteria = Agreement(), Criteria()
        self.suspects: _Cells | None = None
        """Those that differ most."""
        self._differing, self._suspect_count = 0, 0
        self._by_exponent = np.zeros(len(_EXPONENTS), np.int64)
        self._typical_of_all, self._needed_typical = 0.0, 0.0
        self._shape, self._bytes = reference.shape, _float_bytes(result, reference)
        if not _are_comparable(result, reference):
            self.agreement = Agreement(False, math.inf)
            return
        is_first = True
        for piece in paired(result, reference):
            if (numbers := np.flatnonzero(piece.a != piece.b)).size:
                if self._bytes and reference.dtype != object and is_first:
                    self.criteria, self._typical_of_all = criteria(), _typical_magnitude(sample(reference)[1])
                is_first = False
                self._add(piece, numbers)
        if self.needs_start:
            self._require(self._needed_typical <= self._typical(inputs=math.inf))

    @property
    def needs_start(self) -> bool:
        return self.agreement.matches and self._suspect_count > 0

    def check_against_start(
        self, starts: Mapping[str, Result], name: str, *, updated: bool, slack: float
    ) -> None:
        """Compares each suspect's difference with how far the step moved it.

        `starts` has the reference's result, called `name`, and its inputs from before the step. `updated`
        says that the step read the result before it wrote it. `slack` is a further allowance.
        """
        criteria, tolerance = self.criteria, self._tolerance(self.criteria.float_bytes)
        inputs = {it: starts[it] for it in criteria.inputs & starts.keys() if _float_bytes(starts[it])}
        magnitudes = (
            _typical_magnitude(sample(each)[1]) for each in inputs.values() if criteria.only_rounding
        )
        typical = self._typical(inputs=max(magnitudes, default=0))
        self._require(self._needed_typical <= typical)
        if criteria.same_rounding and not slack:
            self._require(2 * self._suspect_count <= self._differing)
        if not self.suspects or (criteria.only_rounding and criteria.sum_bytes):
            return  # Small terms that are added one by one to a large value round by much.
        positions, wanted, apart = self.suspects
        rounding = (tolerance.updated if updated else tolerance.overwritten) * _scale(wanted, typical)

        def check_change(base: NDArray[Any], *, is_operand: bool) -> None:
            change = distances(wanted, base)
            allowed = rounding + _SHARE_OF_CHANGE * (change + _typical_magnitude(change)) + slack
            # A value that the reference only computed again says nothing of how it rounds.
            self._require(not ((apart > allowed) & (is_operand | (change > rounding))).any())

        if (old := self.values_in(starts.get(name))) is not None:
            check_change(old, is_operand=updated)
        for other, start in inputs.items():
            if other != name and start.shape == self._shape:
                check_change(take(start, positions), is_operand=True)
            elif other == name and old is not None:  # As `x[t, i]` comes from `x[t - 1, i]`.
                axes = np.eye(positions.shape[1], dtype=np.intp)[:-1]
                for offset in (*axes, *-axes):
                    check_change(take(start, positions + offset), is_operand=True)

    def values_in(self, other: Result | None) -> NDArray[Any] | None:
        """Another array's values at the suspects' positions, or None if it has another number of axes."""
        if (
            other is None
            or not self.suspects
            or other.dtype == object
            or len(other.shape) != len(self._shape)
        ):
            return None
        return take(other, self.suspects.positions)

    def _require(self, condition: bool) -> None:
        self.agreement = self.agreement._replace(matches=self.agreement.matches and bool(condition))

    def _tolerance(self, *most_bytes: int) -> _Tolerance:
        return _TOLERANCES[min(self._bytes, *most_bytes)]

    @property
    def _limit(self) -> float:
        return self._tolerance(self.criteria.float_bytes, self.criteria.sum_bytes or 8).limit

    def _typical(self, inputs: float) -> float:
        """The magnitude against which a value that nearly cancelled is judged.

        If the two programs may differ, only the suspects count, so that no large value hides them.
        """
        counts = self._by_exponent.cumsum()
        median = 2.0 ** (_EXPONENTS[counts.searchsorted(counts[-1] / 2)] - 1)
        if not self.criteria.only_rounding:
            return float(median)
        most = _MOST_SHARE_OF_RESULT / self._limit * self._typical_of_all
        return max(float(median), self._typical_of_all, min(inputs, most))

    def _add(self, piece: Piece, numbers: NDArray[np.intp]) -> None:
        """Takes account of the piece's unequal values, whose indices are `numbers`."""
        got, wanted = piece.a[numbers], piece.b[numbers]
        if "O" in (got.dtype.kind, wanted.dtype.kind):
            self.agreement = Agreement(False, math.inf)
            return
        apart = distances(got, wanted)
        self._differing += int(np.count_nonzero(apart))
        # Large integers may be equal as doubles.
        largest = max(self.agreement.max_error, float(apart.max()), 0.0 if self._bytes else 1.0)
        self.agreement = Agreement(self.agreement.matches and self._bytes > 0 and largest < math.inf, largest)
        if not self.agreement.matches:
            return
        sizes = _scale(wanted, 0)
        # The second term is for a value that cancelled. It stops at 1, so that sentinels do not raise it.
        scales = 2 * sizes + min(self._typical_of_all, 1)
        tolerance = self._tolerance(self.criteria.float_bytes)
        # Terms that cancel in a cell, as inner forces do, leave the rounding errors of their own size.
        cancelled = tolerance.overwritten * self._typical_of_all * self.criteria.is_scattered
        suspects = np.flatnonzero((apart > tolerance.updated * scales) & (apart + sizes > cancelled))
        numbers, wanted, apart, sizes = numbers[suspects], wanted[suspects], apart[suspects], sizes[suspects]
        self._suspect_count += len(suspects)
        exponents = np.frexp(sizes[sizes > 0])[1] - _EXPONENTS[0]
        self._by_exponent += np.bincount(exponents, minlength=len(_EXPONENTS))
        with np.errstate(over="ignore"):
            self._needed_typical = (apart / self._limit - sizes).max(initial=self._needed_typical)
        if piece.locate and len(suspects):
            kept = self._furthest(wanted, apart)
            cells = _Cells(piece.locate(numbers[kept]), wanted[kept], apart[kept])
            if self.suspects:
                cells = _Cells(*(np.concatenate(pair) for pair in zip(self.suspects, cells, strict=True)))
            kept = self._furthest(cells.wanted, cells.distances)
            self.suspects = _Cells(*(each[kept] for each in cells))

    def _furthest(self, wanted: NDArray[Any], apart: NDArray[np.float64]) -> NDArray[np.intp]:
        """The indices of the values with the largest relative differences."""
        with np.errstate(all="ignore"):
            closeness = _scale(wanted, self._typical_of_all) / apart
        return np.argpartition(closeness, min(_MOST_SUSPECTS, len(apart) - 1))[:_MOST_SUSPECTS]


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
    """Absolute differences. A NaN or an infinity is 0 from itself, and infinitely far from all else."""
    with np.errstate(all="ignore"):
        apart = abs(np.subtract(a, b, dtype=np.float64))
    if np.isfinite(apart).all():
        return np.asarray(apart)
    is_same = (a == b) | (np.isnan(a) & np.isnan(b))
    return np.where(is_same, 0, np.nan_to_num(apart, nan=np.inf, posinf=np.inf))


def _float_bytes(*results: Result) -> int:
    """The size of the narrowest float among them, or 0 if there is none."""
    return min((min(each.dtype.itemsize, 8) for each in results if each.dtype.kind == "f"), default=0)


def _scale(wanted: NDArray[Any], typical: float) -> NDArray[np.float64]:
    return np.where(np.isfinite(wanted), abs(wanted.astype(np.float64)), 0) + typical


def _is_close(got: NDArray[Any], wanted: NDArray[Any], typical: float) -> Any:
    if nbytes := _float_bytes(got, wanted):
        return distances(got, wanted) <= _TOLERANCES[nbytes].limit * _scale(wanted, typical)
    return got == wanted


def _typical_magnitude(values: NDArray[Any]) -> float:
    """The third quartile of the magnitudes that are finite and not zero."""
    sizes = abs(values.astype(np.float64))
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    return float(np.quantile(sizes, 0.75, method="lower")) if sizes.size else 0.0
