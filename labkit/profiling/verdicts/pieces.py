"""Goes through results a piece at a time, in whichever form they are held."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from labkit.layouts.active_cells import inside
from labkit.profiling.sandbox.chunks import Box, Copy, boxes
from labkit.profiling.verdicts.large_fields import LargeField
from labkit.profiling.verdicts.scattered import Scattered, numbered

Result = NDArray[Any] | Scattered | LargeField | Copy
"""The values of a field or an array. An inactive cell is a zero."""
Positions = NDArray[Any]
"""A row of indices for each value."""

_SAMPLED_VALUES = 10_007


class Piece(NamedTuple):
    """The same cells of two results, as flat arrays. `locate` gives the positions of some, by number."""

    a: NDArray[Any]
    b: NDArray[Any]
    locate: Callable[[NDArray[np.intp]], Positions] | None


def side_by_side(a: Result, b: Result) -> Iterator[Piece]:
    """Yields matching pieces of two results of one shape. Cells that are zero in both may be left out."""
    if _is_mostly_empty(a) or _is_mostly_empty(b):
        if isinstance(a, LargeField) and isinstance(b, LargeField) and (tiles := _tiles_of_either(a, b)):
            yield from _by_tiles(a, b, *tiles)
            return
        a, b = (
            each.whole() if isinstance(each, LargeField) and each.is_mostly_empty else each for each in (a, b)
        )
    if isinstance(a, Scattered) and isinstance(b, Scattered):
        positions = a.positions
        if np.array_equal(positions, b.positions):
            yield from _listed(a.values, b.values, positions)
        else:
            both = np.concatenate([positions, b.positions])
            numbers = numbered(both)
            positions = np.empty((numbers.max(initial=-1) + 1, both.shape[1]), both.dtype)
            positions[numbers] = both
            x, y = (np.zeros(len(positions), each.dtype) for each in (a, b))
            x[numbers[: len(a.values)]], y[numbers[len(a.values) :]] = a.values, b.values
            yield from _listed(x, y, positions)
    elif isinstance(b, Scattered):
        yield from (Piece(y, x, locate) for x, y, locate in side_by_side(b, a))
    elif isinstance(a, Scattered):
        array, outside = a.split()
        yield from side_by_side(array, b)
        if len(outside):
            yield Piece(outside, np.zeros(len(outside), b.dtype), _outside(a).__getitem__)
    else:
        for box in boxes(a.shape or (1,)):
            x = _read(a, box)
            yield Piece(x, x if b is a else _read(b, box), partial(_locate_in_box, box))


def take(result: Result, positions: Positions) -> NDArray[Any]:
    """The value at each position. Outside an array, that is 0."""
    if isinstance(result, LargeField):
        return result.take(positions)
    values = np.zeros(len(positions), result.dtype)
    if isinstance(result, Scattered):
        numbers = numbered(np.concatenate([result.positions, positions]))
        table = np.zeros(numbers.max(initial=-1) + 1, result.dtype)
        table[numbers[: len(result.values)]] = result.values
        return table[numbers[len(result.values) :]]
    if isinstance(result, np.ndarray):
        fits = inside(positions, result.shape or (1,))
        values[fits] = np.atleast_1d(result)[tuple(positions[fits].T)]
        return values
    for box, piece in result.pieces():
        within = positions - [each.start for each in box]
        fits = inside(within, piece.shape)
        values[fits] = piece[tuple(within[fits].T)]
    return values


def sample(result: Result) -> tuple[Positions, NDArray[Any]]:
    """Some thousands of evenly spaced values and their positions. A sparse result gives active ones."""
    if isinstance(result, Scattered):
        chosen = _spaced(len(result.values))
        return result.positions[chosen], result.values[chosen]
    if isinstance(result, LargeField) and result.is_mostly_empty:
        if (tiles := result.active_tiles()) is None:
            return sample(result.whole())
        corners, shape = tiles[0], (len(tiles[0]), *tiles[1], result.shape[-1])
        positions = _locate_in_tiles(corners, shape, _spaced(math.prod(shape)))
    else:
        shape = result.shape or (1,)
        positions = np.column_stack(np.unravel_index(_spaced(math.prod(shape)), np.maximum(shape, 1)))
    return positions, take(result, positions)


def _spaced(count: int) -> NDArray[np.intp]:
    return np.arange(0, count, count // _SAMPLED_VALUES | 1)


def _is_mostly_empty(result: Result) -> bool:
    return isinstance(result, LargeField) and result.is_mostly_empty


def _outside(result: Scattered) -> Positions:
    return result.positions[~inside(result.positions, result.shape)]


def _read(result: NDArray[Any] | LargeField | Copy, box: Box) -> NDArray[Any]:
    return np.ravel(result[box] if result.shape else result)  # type: ignore[arg-type]


def _locate_in_box(box: Box, numbers: NDArray[np.intp]) -> Positions:
    within = np.unravel_index(numbers, [each.stop - each.start for each in box])
    return np.column_stack([at + each.start for at, each in zip(within, box, strict=True)])


def _listed(a: NDArray[Any], b: NDArray[Any], positions: Positions) -> Iterator[Piece]:
    return (Piece(a[box], b[box], positions[box].__getitem__) for box in boxes(a.shape))


def _tiles_of_either(a: LargeField, b: LargeField) -> tuple[Positions, tuple[int, ...]] | None:
    """Tiles that cover the active cells of both, if the blocks of one are made of the other's."""
    mine = a.active_tiles()
    if mine is None or (theirs := mine if b is a else b.active_tiles()) is None:
        return None
    extent = np.maximum(mine[1], theirs[1])
    if (extent % mine[1]).any() or (extent % theirs[1]).any():
        return None
    corners = np.concatenate([mine[0], theirs[0]]) // extent * extent
    return np.unique(corners, axis=0), tuple(extent.tolist())


def _by_tiles(a: LargeField, b: LargeField, corners: Positions, extent: tuple[int, ...]) -> Iterator[Piece]:
    for chosen, within in boxes((len(corners), math.prod(extent) * a.shape[-1])):
        if within.start == 0:  # A tile is never cut.
            x = a.tiles(corners[chosen], extent)
            y = x if b is a else b.tiles(corners[chosen], extent)
            yield Piece(x.ravel(), y.ravel(), partial(_locate_in_tiles, corners[chosen], x.shape))


def _locate_in_tiles(corners: Positions, shape: tuple[int, ...], numbers: NDArray[np.intp]) -> Positions:
    tile, *within, component = np.unravel_index(numbers, np.maximum(shape, 1))
    return np.column_stack([corners[tile] + np.column_stack(within), component])
