"""Samples where one result differs from the reference's. The lab keeps neither, so both run again."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from labkit.profiling.results.activity import shown_axes
from labkit.profiling.sandbox.chunks import Budget
from labkit.profiling.sandbox.isolation import Sandbox
from labkit.profiling.trial import Trial
from labkit.profiling.verdicts.comparison import distances
from labkit.profiling.verdicts.pairing import origin_of, pair_results, results_that_count
from labkit.profiling.verdicts.pieces import Positions, Result, side_by_side, take

FEWEST_CELLS_SHOWN = 8
_MOST_PIXELS = 128


class View(NamedTuple):
    """The part of a result to show. `centre` has an index for each shown axis; None is the worst cell."""

    zoom: int = 1
    centre: tuple[int, ...] | None = None


class Difference(NamedTuple):
    """Two results in a window on the plane through the `worst` value, whose last index is the component.

    `window` has the indices of each shown axis, and `extent` all that there are. Where a pixel covers
    several cells, both pictures show the one that differs most. `unequal` counts values in the whole result.
    """

    own: NDArray[np.float64]
    wanted: NDArray[np.float64]
    window: dict[int, range]
    extent: dict[int, range]
    worst: tuple[int, ...]
    largest: float
    unequal: int
    shape: tuple[int, ...]


def sample_difference(
    sandbox: Sandbox, settings: dict[str, Any], reference_settings: dict[str, Any], name: str, view: View
) -> Difference | str:
    """Returns the reason if there is nothing to draw."""
    with sandbox.repeats([settings, reference_settings]) as guard:
        trial = Trial(sandbox, guard, settings, budget=Budget(0))
        results = trial.outcome.results([name, *trial.returned_names], as_copies=True)
        reference = Trial(sandbox, guard, reference_settings, budget=Budget(0))
        pair = pair_results(trial, results_that_count(trial, results), reference)
        if not pair or name not in pair.results or name not in pair.wanted:
            return "only one of the two runs has it"
        own, wanted = pair.results[name], pair.wanted[name]
        if own.shape != wanted.shape:
            return f"its shape is {own.shape[:-1]}, and the reference's is {wanted.shape[:-1]}"
        if object in (own.dtype, wanted.dtype):
            return "it does not hold numbers"
        origin = np.array(pair.padded.get(name, origin_of(reference.outcome, name, wanted)))
        return _sample(own, wanted, origin, view)


def _sample(own: Result, wanted: Result, origin: NDArray[np.int64], view: View) -> Difference | str:
    worst, largest, unequal = origin, 0.0, 0
    for positions, apart in _unequal(own, wanted):
        unequal += len(apart)
        if apart.max() > largest:
            worst, largest = positions[apart.argmax()], float(apart.max())
    if not unequal:
        return "it was equal when both ran again, so it changes from run to run"

    axes = list(shown_axes(own.shape[:-1]))
    extent = [range(min(0, worst[axis]), max(own.shape[axis], worst[axis] + 1)) for axis in axes]
    centre = np.array(view.centre) - origin[axes] if view.centre else worst[axes]
    window = [_around(int(at), cells, view.zoom) for at, cells in zip(centre, extent, strict=True)]
    size = [len(each) for each in window]
    first, stop, step = np.array([(it.start, it.stop, it.step) for it in window], np.int64).reshape(-1, 3).T
    chosen, best = np.tile(worst, (math.prod(size), 1)), np.zeros(math.prod(size))
    chosen[:, axes] = first + step * np.indices(size).reshape(len(size), len(chosen)).T
    for positions, apart in _unequal(own, wanted) if (step > 1).any() else ():
        is_shown = np.delete(positions == worst, axes, axis=1).all(axis=1)
        is_shown &= ((first <= positions[:, axes]) & (positions[:, axes] < stop)).all(axis=1)
        positions, apart = positions[is_shown], apart[is_shown]
        pixels = np.ravel_multi_index(tuple(((positions[:, axes] - first) // step).T), size)
        np.maximum.at(best, pixels, apart)
        chosen[pixels[apart == best[pixels]]] = positions[apart == best[pixels]]

    def indices(ranges: list[range]) -> dict[int, range]:
        shifts = origin[axes].tolist()
        return {
            axis: range(it.start + by, it.stop + by)
            for axis, it, by in zip(axes, ranges, shifts, strict=True)
        }

    a, b = (take(each, chosen).astype(np.float64).reshape(size) for each in (own, wanted))
    index = tuple((worst + origin).tolist())
    return Difference(a, b, indices(window), indices(extent), index, largest, unequal, own.shape)


def _unequal(a: Result, b: Result) -> Iterator[tuple[Positions, NDArray[np.float64]]]:
    """The positions of the values that differ, and by how much, a piece at a time."""
    for x, y, locate in side_by_side(a, b):
        apart = distances(x, y)
        if locate and (numbers := np.flatnonzero(apart)).size:
            yield locate(numbers), apart[numbers]


def _around(centre: int, cells: range, zoom: int) -> range:
    """The first cell of each pixel."""
    length = min(max(math.ceil(len(cells) / zoom), FEWEST_CELLS_SHOWN), len(cells))
    start = min(max(centre - length // 2, cells.start), cells.stop - length)
    return range(start, start + length, math.ceil(length / _MOST_PIXELS))
