"""How much of a sparse tree is active, node by node, in a form that is small enough to keep."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from labkit.layouts.active_cells import active_cells, inside
from labkit.layouts.tree import Node, TreeLayout
from labkit.runtime.storage.memory import Storage

_SIDE = 128
_MOST_CELLS_PER_SHOWN = 16  # Along an axis. Beyond that, a picture closes in on what there is to see.


class Window(NamedTuple):
    """The indices that a picture covers along its rows, and then along its columns."""

    axes: tuple[int, ...]
    starts: tuple[int, ...]
    stops: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Activity:
    """The active cells of one sparse node. `total` is None if some lie outside the shape.

    `picture` is a projection along any further axes.
    """

    active: int
    total: int | None
    picture: NDArray[np.bool_]
    window: Window


def describe_activity(storage: Storage, layout: TreeLayout) -> dict[Node, Activity]:
    """The activity of each sparse node that has a field below it, from the root down."""
    found = {}
    for node in _sparse_nodes(layout.root):
        placement, depth = layout.placements[node.leaves()[0]], len(layout.cells[node].levels)
        axes, scales = placement.axes_above(depth), placement.cells_below(depth)
        shape = tuple(-(-size // scale) for size, scale in zip(placement.shape, scales, strict=True))
        positions: Any = active_cells(storage.for_reading(), placement, depth).positions // scales
        pixels, size, (shown, starts, stops) = project(positions, shape, shown_axes(placement.shape))
        picture = np.zeros(size, np.bool_)
        picture.flat[pixels] = True
        ends = (
            tuple(at * scales[axis] + placement.origin[axis] for at, axis in zip(each, shown, strict=True))
            for each in (starts, stops)
        )
        total = math.prod(shape[axis] for axis in axes) if inside(positions, shape).all() else None
        found[node] = Activity(len(positions), total, picture, Window(shown, *ends))
    return found


def _sparse_nodes(node: Node) -> list[Node]:
    below = [each for child in node.children if isinstance(child, Node) for each in _sparse_nodes(child)]
    return [node] * (node.kind.is_sparse and bool(node.leaves())) + below


def shown_axes(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The two axes that a picture shows: the first that are longer than one cell."""
    return tuple(sorted(sorted(range(len(shape)), key=lambda axis: shape[axis] == 1)[:2]))


def project(
    positions: NDArray[np.int64], shape: tuple[int, ...], axes: tuple[int, ...]
) -> tuple[NDArray[Any], tuple[int, ...], Window]:
    """The flat number of the pixel that each position falls on, the picture's shape, and its window."""
    pixels, size, starts, stops = np.zeros(len(positions), np.int64), [], [], []
    for axis in axes:
        along, start, stop = positions[:, axis].astype(np.int64), 0, shape[axis]
        if len(along):
            low, high = int(along.min()), int(along.max()) + 1
            if low < 0 or high > stop or stop > _MOST_CELLS_PER_SHOWN * max(high - low, 2):
                start, stop = low, high
        step = -(-(stop - start) // _SIDE)
        size.append(-(-(stop - start) // step))
        pixels = pixels * size[-1] + (along - start) // step
        starts.append(start)
        stops.append(start + size[-1] * step)
    return pixels, tuple(size), Window(axes, tuple(starts), tuple(stops))
