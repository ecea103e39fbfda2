"""Pictures of the accesses that a kernel really made, from `labkit.profiling.counters.trace`.

The public functions take traces by keyword, and use the keywords as titles.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from labkit.profiling.counters import Accesses
from labkit.viz.orders import draw_path
from labkit.viz.picture import (
    FAINT,
    INK,
    ORANGE,
    PALE,
    PURPLE,
    RED,
    YELLOW,
    Picture,
    add_axes,
    new_figure,
    set_title,
    to_picture,
)

_SIDE, _TITLE, _LEGEND, _GAP = 250, 40, 30, 56
_LONGEST_PATH_SIDE, _LONGEST_OUTLINED_SIDE = 32, 64
_MOST_PANELS = 8
_HIT, _UNTOUCHED = "#9fd4b5", "#e0e0e0"
_MISSES = (YELLOW, ORANGE, PURPLE)  # Served by the second level, the third and the fourth.


class _Panel(NamedTuple):
    """One field of one trace. `addresses` has two axes: a long vector is folded into rows."""

    title: str
    rows: pd.DataFrame
    addresses: NDArray[np.int64]
    line_bytes: int

    @property
    def caption(self) -> str:
        misses = int((self.rows.served_by != "L1").sum())
        return f"{self.title}\n{misses:,} of {len(self.rows):,} accesses miss"


def access_paths(field: str | None = None, /, **traces: Accesses) -> Picture:
    """The order of the accesses to a field over its order in memory, and below, each address against time.

    White rules part the cache lines. Without a name, each field that was used is drawn.
    """
    panels = list(_panels(traces, field))
    if any(max(panel.addresses.shape) > _LONGEST_PATH_SIDE for panel in panels):
        raise ValueError(
            f"a path can be followed on at most {_LONGEST_PATH_SIDE} x {_LONGEST_PATH_SIDE} cells"
        )
    grid_height, plot_height = _grid_height(panels), 170
    figure = _figure(panels, grid_height + 14 + plot_height + 36)
    for at, panel in enumerate(panels):
        axes = _grid_axes(figure, at, panel, grid_height)
        cells = panel.rows.cell.drop_duplicates().to_numpy()
        draw_path(axes, panel.addresses, cells)
        _outline_lines(axes, panel, "white", 3.0)
        _draw_timeline(_axes(figure, at, _TITLE + grid_height + 14, plot_height), panel)
    _legend(figure, panels, untouched=False)
    return to_picture(figure)


def hits_and_misses(field: str | None = None, /, **traces: Accesses) -> Picture:
    """Each cell of a field, coloured by the farthest level that had to serve an access to it.

    Dark rules part the cache lines, and inactive cells are white. Without a name, each field that was
    used is drawn.
    """
    panels = list(_panels(traces, field))
    height = _grid_height(panels)
    figure = _figure(panels, height + 4)
    for at, panel in enumerate(panels):
        axes, colours = _grid_axes(figure, at, panel, height), _colours(panel)
        farthest = np.full(panel.addresses.size, -1)
        np.maximum.at(farthest, panel.rows.cell.to_numpy(), panel.rows.served_by.cat.codes.to_numpy())
        palette = ListedColormap([_UNTOUCHED, *colours.values()])
        picture = np.ma.masked_where(panel.addresses < 0, farthest.reshape(panel.addresses.shape))
        axes.imshow(
            picture, cmap=palette, vmin=-1.5, vmax=len(colours) - 0.5, interpolation="auto", origin="upper"
        )
        if max(picture.shape) <= _LONGEST_OUTLINED_SIDE:
            _outline_lines(axes, panel, INK, min(20 / max(picture.shape), 1.0))
    _legend(figure, panels, untouched=any(p.rows.cell.nunique() < (p.addresses >= 0).sum() for p in panels))
    return to_picture(figure)


def _panels(traces: Mapping[str, Accesses], field: str | None) -> Iterator[_Panel]:
    if not traces or not all(isinstance(each, Accesses) for each in traces.values()):
        raise TypeError("name at least one trace, as in hits_and_misses(walk=counters.trace(kernel))")
    drawn = 0
    for title, trace in traces.items():
        used = set(trace.frame.field[trace.frame.cell >= 0].unique())
        flat = [name for name, grid in trace.grids.items() if name in used and 1 <= grid.squeeze().ndim <= 2]
        if field not in (None, *flat) or not flat:
            wanted = "no field" if field is None else f"no field {field!r}"
            raise ValueError(
                f"{title} has {wanted} of one or two axes to draw; it has: {', '.join(flat) or 'none'}"
            )
        for name in flat if field is None else [field]:
            rows = trace.frame[(trace.frame.field == name) & (trace.frame.cell >= 0)]
            label = title.replace("_", " ") + f": {name}" * (field is None and len(flat) > 1)
            if (drawn := drawn + 1) > _MOST_PANELS:
                raise ValueError(f"at most {_MOST_PANELS} grids fit side by side; name one field")
            yield _Panel(label, rows, _folded(trace.grids[name].squeeze()), trace.caches.line_bytes)


def _folded(grid: NDArray[np.int64]) -> NDArray[np.int64]:
    """Folds a vector into rows, and pads the last row with cells that are never accessed."""
    if grid.ndim == 2:
        return grid
    width = min(next(1 << power for power in range(4, 32) if 4**power >= grid.size), grid.size)
    return np.pad(grid, (0, -grid.size % width), mode="edge").reshape(-1, width)


def _colours(panel: _Panel) -> dict[str, str]:
    levels = list(panel.rows.served_by.cat.categories)
    return dict(zip(levels, [_HIT, *_MISSES[: len(levels) - 2], RED], strict=True))


def _grid_height(panels: Sequence[_Panel]) -> float:
    return _SIDE * float(max(len(panel.addresses) / max(panel.addresses.shape) for panel in panels))


def _figure(panels: Sequence[_Panel], height: float) -> Figure:
    return new_figure(len(panels) * (_SIDE + _GAP) + _GAP / 2, _TITLE + height + _LEGEND)


def _axes(figure: Figure, column: int, top: float, height: float) -> Axes:
    return add_axes(figure, _GAP + column * (_SIDE + _GAP), top, _SIDE, height)


def _grid_axes(figure: Figure, column: int, panel: _Panel, height: float) -> Axes:
    axes = _axes(figure, column, _TITLE, height)
    axes.set_anchor("N")
    axes.set_axis_off()
    set_title(axes, panel.caption)
    return axes


def _outline_lines(axes: Axes, panel: _Panel, colour: str, width: float) -> None:
    lines = panel.addresses // panel.line_bytes
    rules: list[Any] = [
        [(j + 0.5, i - 0.5), (j + 0.5, i + 0.5)] for i, j in np.argwhere(np.diff(lines, axis=1))
    ]
    rules += [[(j - 0.5, i + 0.5), (j + 0.5, i + 0.5)] for i, j in np.argwhere(np.diff(lines, axis=0))]
    axes.add_collection(LineCollection(rules, colors=colour, linewidths=width, zorder=1), autolim=False)


def _draw_timeline(axes: Axes, panel: _Panel) -> None:
    start = panel.addresses[panel.addresses >= 0].min() // panel.line_bytes * panel.line_bytes
    heights = (panel.rows.address.to_numpy() - start) / panel.line_bytes
    lines = int(max((panel.addresses.max() - start) // panel.line_bytes, heights.max())) + 1
    axes.barh(np.arange(0, lines, 2), len(heights) + 1, 1, left=-1, align="edge", color=PALE)
    colours = panel.rows.served_by.map(_colours(panel)).tolist()
    size = float(np.clip(1200 / len(heights), 2, 20))
    axes.scatter(np.arange(len(heights)), heights + 2 / panel.line_bytes, size, colours, linewidths=0)
    axes.set(xlim=(-1, len(heights)), ylim=(lines, 0))
    axes.yaxis.set_major_locator(MaxNLocator(8, integer=True, steps=[1, 2, 4, 8]))
    axes.set_xlabel("access, in order of time", size=8, color=FAINT)
    axes.set_ylabel("address, in cache lines", size=8, color=FAINT)
    axes.tick_params(labelsize=7.5, length=2)
    axes.spines[["top", "right"]].set_visible(False)


def _legend(figure: Figure, panels: Sequence[_Panel], *, untouched: bool) -> None:
    colours = {level: colour for panel in panels for level, colour in _colours(panel).items()}
    entries = {"hit" if level == "L1" else f"from {level}": colour for level, colour in colours.items()}
    entries |= {"not used": _UNTOUCHED} if untouched else {}
    handles = [Patch(color=colour, label=label) for label, colour in entries.items()]
    handles.append(Patch(color="none", label="(simulated)"))
    style: dict[str, Any] = {"handlelength": 0.9, "handletextpad": 0.4, "columnspacing": 0.8, "fontsize": 7.5}
    figure.legend(handles=handles, loc="lower center", ncols=len(handles), frameon=False, **style)
