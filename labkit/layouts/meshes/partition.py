"""Divides elements into patches of bounded size, by recursive bisection of their centres."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from labkit.layouts.meshes.topology import Indices


def bisect(centres: NDArray[np.float32], size: int, on_patch: Callable[[float], None]) -> Indices:
    """The patch of each column of `centres`. All but the last have `size` elements.

    `on_patch` is told what share of the elements have their patch.
    """
    count = centres.shape[1]
    patches = np.empty(count, np.int32)
    pending = [(0, np.arange(count, dtype=np.int32), centres)]
    while pending:
        first, members, points = pending.pop()
        if len(members) <= size:
            patches[members] = first
            on_patch((first * size + len(members)) / count)
            continue
        lower = -(-len(members) // size) // 2
        order = np.argpartition(points[np.argmax(points.std(axis=1))], lower * size)
        for start, half in ((first + lower, order[lower * size :]), (first, order[: lower * size])):
            pending.append((start, members[half], points.take(half, axis=1)))
    return patches


def centres_of(points: NDArray[np.floating], elements: Indices) -> NDArray[np.float32]:
    """A row for each axis. They are moved and scaled, so that single precision tells them apart."""
    moved = points / (abs(points).max() or 1)
    columns = np.ascontiguousarray((moved - moved.min(axis=0)).T, np.float32)
    return np.asarray(sum(columns.take(corner, axis=1) for corner in elements.T))
