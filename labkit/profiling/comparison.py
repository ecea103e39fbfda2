"""Decides whether two runs gave the same result."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from labkit.profiling.scattered import Lists, Scattered, Values, numbered

# By bytes per float. Sums may be reordered and multiply-adds fused, so equal bits are too much to ask.
_RELATIVE_TOLERANCE = {2: 1e-2, 4: 1e-4, 8: 1e-10}
_SAMPLED_CELLS = 10_007
_MOST_MISPAIRED = 1024  # In one list.


class Agreement(NamedTuple):
    """`max_error` is the largest absolute difference.

    It is infinite where only one side is finite, and where a list is longer on one side.
    """

    matches: bool = True
    max_error: float = 0.0


def compare(result: Mapping[str, Values], reference: Mapping[str, Values]) -> Agreement:
    """Compares the arrays that have the same name and shape on both sides. An inactive cell is a zero."""
    pairs = [(result[name], reference[name]) for name in result.keys() & reference.keys()]
    each = [_compare_values(a, b) for a, b in pairs if a.shape == b.shape]
    return Agreement(all(one.matches for one in each), max((one.max_error for one in each), default=0.0))


def same_size(a: Mapping[str, tuple[int, ...]], b: Mapping[str, tuple[int, ...]]) -> bool:
    """Whether two runs, given as the shapes of their fields by name, solve a problem of the same size."""
    common = a.keys() & b.keys()
    if any(a[name] != b[name] for name in common):
        return False
    return any(a[name] for name in common) or set(a.values()) == set(b.values())


def side_by_side(a: Values, b: Values) -> tuple[NDArray[Any], NDArray[Any]]:
    """Two arrays that hold the same cells in the same order. Cells that are zero in both may be missing."""
    if not isinstance(a, Scattered):
        return side_by_side(b, a)[::-1] if isinstance(b, Scattered) else (a, b)
    if not isinstance(b, Scattered):
        array, outside = a.split()
        if not len(outside):
            return array, b
        return np.append(array, outside), np.append(b, np.zeros(len(outside), b.dtype))
    if a.lists and b.lists and (order := _pair_elements(a.lists, b.lists)) is not None:
        return (
            np.column_stack([a.lists.columns[at][order] for at in a.lists.own]),
            np.column_stack([b.lists.columns[at] for at in b.lists.own]),
        )
    if np.array_equal(a.positions, b.positions):
        return a.values, b.values
    numbers = numbered(np.concatenate([a.positions, b.positions]))
    first, second = (np.zeros(numbers.max(initial=-1) + 1, each.values.dtype) for each in (a, b))
    first[numbers[: len(a.values)]], second[numbers[len(a.values) :]] = a.values, b.values
    return first, second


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


def _compare_values(result: Values, reference: Values) -> Agreement:
    mine, theirs = (each.lists if isinstance(each, Scattered) else None for each in (result, reference))
    if mine and theirs and not np.array_equal(mine.owners, theirs.owners):
        return Agreement(False, math.inf)
    a, b = side_by_side(result, reference)
    differs = a != b
    if not differs.any():
        return Agreement()
    got, wanted = a[differs], b[differs]
    largest = float(distances(got, wanted).max())
    if "f" not in (a.dtype.kind, b.dtype.kind):
        return Agreement(False, max(largest, 1.0))  # Large integers may be equal as doubles.
    return Agreement(bool(_is_close(got, wanted, _typical_magnitude(b)).all()), largest)


def distances(a: NDArray[Any], b: NDArray[Any]) -> NDArray[np.float64]:
    """A NaN or an infinity is at no distance from itself, and infinitely far from all else."""
    with np.errstate(all="ignore"):
        apart = np.nan_to_num(abs(a.astype(np.float64) - b.astype(np.float64)), nan=np.inf, posinf=np.inf)
    return np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, apart)


def _is_close(got: NDArray[Any], wanted: NDArray[Any], typical: float) -> Any:
    float_bytes = [min(array.itemsize, 8) for array in (got, wanted) if array.dtype.kind == "f"]
    if not float_bytes:
        return got == wanted
    scale = np.nan_to_num(abs(wanted.astype(np.float64)), posinf=0) + typical
    return distances(got, wanted) <= _RELATIVE_TOLERANCE[min(float_bytes)] * scale


def _typical_magnitude(values: NDArray[Any]) -> float:
    """What a value that nearly cancelled is judged against. A few huge values do not raise it."""
    sample = abs(values.flat[:: values.size // _SAMPLED_CELLS | 1].astype(np.float64))
    sample = sample[np.isfinite(sample) & (sample > 0)]
    return float(np.quantile(sample, 0.75, method="lower")) if sample.size else 0.0
