"""The picture of a result beside the reference's, and of their difference."""

from html import escape
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from labkit.profiling.verdicts.difference import Difference
from labkit.viz.picture import (
    BLUE,
    GREY,
    INK,
    RED,
    Picture,
    add_axes,
    new_figure,
    set_title,
    to_smooth_picture,
)
from labkit.viz.text import AXES, shorten

_SIDE, _TOP, _LEFTS = 210, 24, (52, 290, 584)
_LONGEST_TITLE = 32


def difference_html(name: str, difference: Difference) -> str:
    """One sentence on how a result differs."""
    code = f"<code>{escape(name)}</code>"
    if not difference.window and difference.shape[-1] == 1:
        return f"{code} is {difference.own.item():.9g}, and {difference.wanted.item():.9g} in the reference."
    *cell, component = difference.worst
    where = f"{cell}" + f", component {component}" * (difference.shape[-1] > 1)
    is_slice = sum(size > 1 for size in difference.shape) > len(difference.window) > 0
    return (
        f"{code} is unequal in {difference.unequal:,} of its values, most at {where}, "
        f"by {difference.largest:.3g}." + " The pictures are slices through that value." * is_slice
    )


def draw_difference(difference: Difference, title: str, reference_title: str) -> Picture:
    """The two results share one scale. That of their difference is centred on zero."""
    figure = new_figure(860, _TOP + _SIDE + 42)
    own, wanted = difference.own, difference.wanted
    with np.errstate(all="ignore"):
        apart = np.where((own == wanted) | (np.isnan(own) & np.isnan(wanted)), 0, own - wanted)
    titles = shorten(reference_title, _LONGEST_TITLE), shorten(title, _LONGEST_TITLE), "difference"
    draw = _draw_images if len(difference.window) == 2 else _draw_curves
    for axes in draw(figure, difference, (wanted, own, apart), titles):
        axes.tick_params(labelsize=8)
        for ruler, axis in zip((axes.xaxis, axes.yaxis), reversed(difference.window), strict=False):
            ruler.set_major_locator(MaxNLocator(4, steps=[1, 2, 5], integer=True, min_n_ticks=1))
            ruler.set_major_formatter("{x:.0f}")
            if ruler is axes.xaxis or axes is figure.axes[0]:
                ruler.set_label_text(AXES[axis], size=8.5, color=INK, rotation=0)
    return to_smooth_picture(figure)


def _draw_images(
    figure: Figure, difference: Difference, pictures: tuple[NDArray[Any], ...], titles: tuple[str, ...]
) -> list[Axes]:
    """A NaN or an infinity is black."""
    rows, columns = difference.window.values()
    extent = columns.start - 0.5, columns.stop - 0.5, rows.stop - 0.5, rows.start - 0.5
    both, most = _finite(np.stack(pictures[:2])), abs(_finite(pictures[2])).max() or 1
    scales = [("viridis", both.min(), both.max())] * 2 + [("RdBu_r", -most, most)]
    plots = [add_axes(figure, left, _TOP, _SIDE, _SIDE) for left in _LEFTS]
    for axes, left, values, title, (colours, low, high) in zip(
        plots, _LEFTS, pictures, titles, scales, strict=True
    ):
        image = axes.imshow(
            np.ma.masked_invalid(values),
            colormaps[colours].with_extremes(bad="black"),
            vmin=low,
            vmax=high,
            extent=extent,
            aspect="auto",
            interpolation="nearest",
            origin="upper",
        )
        set_title(axes, title)
        if axes is not plots[0]:
            axes.tick_params(labelleft=False)
            bar = figure.colorbar(image, add_axes(figure, left + _SIDE + 8, _TOP, 10, _SIDE), format="%.3g")
            bar.ax.tick_params(labelsize=8)
    row, column = (difference.worst[axis] for axis in difference.window)
    if row in rows and column in columns:  # One wrong cell among many is too small to see.
        plots[2].plot(column, row, "o", markersize=14, color=INK, fillstyle="none", markeredgewidth=0.8)
    return plots


def _draw_curves(
    figure: Figure, difference: Difference, pictures: tuple[NDArray[Any], ...], titles: tuple[str, ...]
) -> list[Axes]:
    (cells,) = difference.window.values()
    at = np.linspace(cells.start, cells.stop, len(pictures[0]), endpoint=False)
    both, apart = (add_axes(figure, left, _TOP, 350, _SIDE) for left in (62, 492))
    lines = [
        axes.plot(
            at, np.ma.masked_invalid(values), color=colour, linewidth=width, marker="." * (len(at) < 50)
        )
        for axes, values, colour, width in zip(
            (both, both, apart), pictures, (GREY, BLUE, RED), (3, 1, 1), strict=True
        )
    ]
    for text in both.legend([line for (line,) in lines[:2]], titles[:2], fontsize=8).get_texts():
        text.set_parse_math(False)
    set_title(apart, titles[2])
    return [both, apart]


def _finite(values: NDArray[Any]) -> NDArray[Any]:
    return values[np.isfinite(values)] if np.isfinite(values).any() else np.zeros(1)
