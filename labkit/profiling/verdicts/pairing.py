"""Reads the results of two runs, and brings those of different versions to the same shapes."""

import math
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from labkit.layouts.active_cells import inside
from labkit.profiling.sandbox.chunks import Copy
from labkit.profiling.trial import Trial
from labkit.profiling.verdicts.comparison import same_size
from labkit.profiling.verdicts.effects import RETURNED
from labkit.profiling.verdicts.large_fields import LargeField
from labkit.profiling.verdicts.outcome import Outcome
from labkit.profiling.verdicts.outputs import only
from labkit.profiling.verdicts.pieces import Result
from labkit.profiling.verdicts.scattered import Scattered
from labkit.runtime.storage import memory

_MOST_GROWTH = 1.25  # Of a field whose new cells are not all zero, if they are to count as padding.


class Pair(NamedTuple):
    """The results of a run, and those `wanted` by its reference.

    A `padded` one is cut to the cells that both runs have, and this gives the index of its first cell.
    """

    results: dict[str, Result]
    wanted: dict[str, Result]
    padded: dict[str, tuple[int, ...]]


def results_that_count(trial: Trial, results: dict[str, Result]) -> dict[str, Result]:
    return only(only(results, trial.outputs), trial.returned_names)


def pair_results(trial: Trial, results: dict[str, Result], reference: Trial) -> Pair | None:
    """Call it while the reference's state is as its step left it. None if the problem sizes differ."""
    available = reference.outcome.results(results.keys())
    pair = Pair(dict(results), only(available, trial.outputs), {})
    if trial.returned_names:
        pair.wanted.pop(RETURNED, None)
        _shape_returned(pair, [name for name in available if name != RETURNED])
    elif trial.version is not reference.version and not _cut_padding(pair, trial, reference):
        return None
    return pair


def origin_of(outcome: Outcome, name: str, result: Result) -> NDArray[np.int64]:
    """The index of a result's first value, on each of its axes."""
    field = outcome.fields.get(name)
    first = (*field.scalar_fields()[0].placement.origin, 0) if field is not None else [0] * len(result.shape)
    return np.array(first, np.int64)


def _shape_returned(pair: Pair, known: Collection[str]) -> None:
    """An added function returns a field of vectors or matrices as `to_numpy` does."""
    for name, result in pair.results.items():
        if name not in known:
            raise ValueError(f"the function returns {name!r}, but the results are: {', '.join(known)}")
        shape = pair.wanted[name].shape
        has_same_cells = result.shape[: len(shape) - 1] == shape[:-1]
        if result.shape != shape and has_same_cells and math.prod(result.shape) == math.prod(shape):
            values = _in_memory(result)
            pair.results[name] = values.reshape(shape) if isinstance(values, np.ndarray) else values


def _cut_padding(pair: Pair, trial: Trial, reference: Trial) -> bool:
    """Returns False if a field differs by more than padding, so that the versions solve other problems."""
    sides = (trial, pair.results), (reference, pair.wanted)
    shared = [
        it for it in pair.results if it in pair.wanted and all(it in t.outcome.shapes for t, _ in sides)
    ]
    if not any(len(pair.results[name].shape) > 1 for name in shared):
        return same_size(trial.outcome.shapes, reference.outcome.shapes)
    for name in shared:
        if len(pair.results[name].shape) != len(pair.wanted[name].shape):
            continue
        firsts = np.array([origin_of(each.outcome, name, results[name]) for each, results in sides])
        ends = firsts + [results[name].shape for _, results in sides]
        if (firsts[0] == firsts[1]).all() and (ends[0] == ends[1]).all():
            continue
        first = firsts.max(axis=0)
        shape = tuple((ends.min(axis=0) - first).clip(min=0).tolist())
        for (each, results), origin in zip(sides, firsts, strict=True):
            whole = _in_memory(results[name])
            results[name] = part = _cut(whole, first - origin, shape)
            has_grown_little = not each.version and math.prod(whole.shape) <= _MOST_GROWTH * math.prod(shape)
            if not has_grown_little and _non_zeros(whole) > _non_zeros(part):
                return False
        pair.padded[name] = tuple(first.tolist())
    return True


def _in_memory(result: Result) -> NDArray[Any] | Scattered:
    if isinstance(result, LargeField):
        return result.whole()
    if not isinstance(result, Copy):
        return result
    memory.require(math.prod(result.shape) * result.dtype.itemsize, "the comparison of two versions")
    array = np.empty(result.shape, result.dtype)
    for box, values in result.pieces():
        array[box] = values
    return array


def _cut(
    values: NDArray[Any] | Scattered, first: NDArray[np.int64], shape: tuple[int, ...]
) -> NDArray[Any] | Scattered:
    if isinstance(values, np.ndarray):
        return values[tuple(map(slice, first, first + shape))]
    kept = inside(values.positions - first, shape)
    return Scattered(shape, values.positions[kept] - first, values.values[kept])


def _non_zeros(values: NDArray[Any] | Scattered) -> int:
    return int(np.count_nonzero(values.values if isinstance(values, Scattered) else values))
