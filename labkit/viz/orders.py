"""Pictures of the order of cells in memory, and of the order in which a kernel visited them.

The public functions take fields by keyword, and use the keywords as titles.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from numpy.typing import NDArray

from labkit.lang.fields.field import Field
from labkit.layouts.placement import Placement
from labkit.profiling.order import byte_offsets
from labkit.profiling.results.field_records import FieldRecord, describe_field
from labkit.viz.picture import FAINT, INK, Picture, add_axes, new_figure, set_title, to_picture
from labkit.viz.text import shorten
from labkit.viz.trees import allocation

_SIDE, _TITLE_LINE, _GAP = 230, 15, 22
_SMALLEST_WINDOW, _LARGEST_WINDOW = 16, 64
_MOST_NUMBERED, _LONGEST_NAME = 64, 26


def memory_order(**fields: Field) -> Picture:
    """Each field's cells, coloured and joined in address order. A large field shows a corner.

    Where blocks are allocated as they are needed, one block is shown.
    """
    return draw_memory_order([describe_field(name, field) for name, field in fields.items()])


def access_order(**fields: Field) -> Picture:
    """Each cell must hold the moment at which a kernel visited it. The line joins them in that order.

    The colours are the order in memory, as in `memory_order`. Inactive cells are white.
    """
    panels = []
    for name, field in fields.items():
        if len(field.shape) > 2 or field.element_shape or max(field.shape, default=1) > _LARGEST_WINDOW:
            raise ValueError(
                f"{name} must be a scalar field of at most {_LARGEST_WINDOW} x {_LARGEST_WINDOW}"
            )
        panels.append((name, np.atleast_2d(byte_offsets(field)), np.atleast_2d(field.to_numpy())))
    return _draw_paths(panels)


def draw_memory_order(fields: Sequence[FieldRecord]) -> Picture:
    panels = []
    for field in fields:
        layout, leaf = field.components[0]
        number, placement = allocation(layout, leaf)
        addresses = _corner(placement)
        if field.slots:
            addresses = np.atleast_2d(placement.axis_offset(0, np.array(field.slots[: addresses.size])))
        rows, columns = addresses.shape
        part = f"{rows} × {columns} cells" if len(field.shape) > 1 else f"{columns} cells"
        title = shorten(field.name, _LONGEST_NAME)
        title += ", one block" * bool(number) + ", reordered" * bool(field.slots)
        title += f"\nthe first {part}" * (addresses.size != placement.cells)
        panels.append((title, addresses, addresses))
    return _draw_paths(panels)


def _corner(placement: Placement) -> NDArray[np.int64]:
    """The addresses of the first cells along the last two long axes: two blocks each way, if that fits."""
    axes = [axis for axis, size in enumerate(placement.shape) if size != 1][-2:]
    blocks = [digit.divisor for digits in placement.digits for digit in digits]
    side = max([_SMALLEST_WINDOW, *(2 * block for block in blocks if 2 * block <= _LARGEST_WINDOW)])
    addresses = np.zeros((), np.int64)
    for axis in axes:
        addresses = np.add.outer(
            addresses, placement.axis_offset(axis, np.arange(min(placement.shape[axis], side)))
        )
    return np.atleast_2d(addresses)


def _draw_paths(panels: Sequence[tuple[str, NDArray[Any], NDArray[Any]]]) -> Picture:
    if not panels:
        raise ValueError("name at least one field, as in memory_order(x=x)")
    tallest = max(_cell_aspect(each) * len(each) / max(each.shape) for _, each, _ in panels) * _SIDE
    top = _TITLE_LINE * (2 + max(title.count("\n") for title, _, _ in panels)) - 2
    figure = new_figure(len(panels) * (_SIDE + _GAP), top + tallest + 4)
    for at, (title, addresses, moments) in enumerate(panels):
        axes = add_axes(figure, at * (_SIDE + _GAP) + _GAP / 2, top, _SIDE, tallest)
        axes.set_anchor("N")
        axes.set_axis_off()
        set_title(axes, title)
        visited = moments.ravel().argsort(kind="stable")
        draw_path(axes, addresses, visited[addresses.flat[visited] >= 0])
        axes.set_aspect(_cell_aspect(addresses))
    return to_picture(figure)


def _cell_aspect(addresses: NDArray[Any]) -> float:
    """A cell's aspect ratio. A single row is drawn taller, so that its numbers do not hide its colours."""
    rows, columns = addresses.shape
    return max(columns / 6, 1.0) if rows == 1 else 1.0


def draw_path(axes: Axes, addresses: NDArray[Any], visited: NDArray[Any]) -> None:
    """Colour a grid by the order of its addresses, and join the cells with the flat indices `visited`."""
    in_memory = addresses.ravel().argsort(kind="stable").argsort().reshape(addresses.shape)
    inactive = addresses < 0
    colours = colormaps["viridis"]((in_memory - inactive.sum()) / max((~inactive).sum() - 1, 1))[..., :3]
    colours[inactive] = 1
    axes.imshow(0.42 + 0.58 * colours, interpolation="nearest", origin="upper")
    points = np.column_stack(np.unravel_index(visited, addresses.shape))[:, ::-1]
    steps = np.stack([points[:-1], points[1:]], axis=1)
    is_jump = abs(steps[:, 0] - steps[:, 1]).max(axis=1) > 1
    thickness = min(18 / max(addresses.shape), 1.3)
    axes.add_collection(
        LineCollection(list(steps[is_jump]), colors=FAINT, linewidths=thickness / 2, alpha=0.6)
    )
    axes.add_collection(LineCollection(list(steps[~is_jump]), colors=INK, linewidths=thickness))
    if addresses.size <= _MOST_NUMBERED and max(addresses.shape) <= _SMALLEST_WINDOW:
        disc = {"boxstyle": "round,pad=0.15", "facecolor": "white", "linewidth": 0}
        size = min(88 / max(addresses.shape), 7)
        for number, (x, y) in enumerate(points):
            axes.text(x, y, str(number), size=size, color=INK, ha="center", va="center", bbox=disc)
