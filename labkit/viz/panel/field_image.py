"""The picture of a field's values after one step."""

import math
from html import escape
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from labkit.profiling.results.field_records import FieldRecord
from labkit.viz.picture import FAINT, Picture, add_axes, new_figure, set_title, to_smooth_picture
from labkit.viz.text import AXES


def single_cell_html(field: FieldRecord) -> str:
    assert field.picture is not None
    what = "The norm of " * (len(field.components) > 1) + f"<code>{escape(field.name)}</code>"
    return f"{what} after one step: {field.picture.item():.6g}"


def draw_field(field: FieldRecord) -> Picture:
    """The kept sample of a field: a curve for one axis, or else an image whose rows are the first index."""
    assert field.picture is not None
    figure = new_figure(480, 350)
    axes = add_axes(figure, 72, 30, 384, 276)
    values, spans = np.ma.masked_invalid(field.picture), _spans(field)
    if len(spans) == 2:
        (top, bottom), (left, right) = spans.values()
        lengths = bottom - top, right - left
        aspect: Any = "equal" if max(lengths) <= 4 * min(lengths) else "auto"
        extent = left - 0.5, right - 0.5, bottom - 0.5, top - 0.5
        image = axes.imshow(values, extent=extent, aspect=aspect, interpolation="nearest", origin="upper")
        figure.colorbar(image).ax.tick_params(labelsize=8)
    else:
        positions = np.linspace(*next(iter(spans.values()), (0, 1)), values.size, endpoint=False)
        marker = "o" if values.size < 50 or field.window else ""
        axes.plot(positions, values.ravel(), marker=marker, markersize=3, linewidth=1)
    for ruler, axis in zip((axes.xaxis, axes.yaxis), reversed(spans), strict=False):
        ruler.set_major_locator(MaxNLocator(5, steps=[1, 2, 5], integer=True, min_n_ticks=1))
        ruler.set_major_formatter("{x:.0f}")
        ruler.set_label_text(AXES[axis], size=8.5, color=FAINT, rotation=0)
    axes.tick_params(labelsize=8)
    set_title(axes, f"{field.name} after one step{_remarks(field)}")
    return to_smooth_picture(figure)


def _spans(field: FieldRecord) -> dict[int, tuple[int, int]]:
    """The axes that the picture shows, each with its first index and the one past its last."""
    layout, leaf = field.components[0]
    origin = layout.placements[leaf].origin
    whole = [(axis, 0, size) for axis, size in enumerate(field.shape) if size > 1][:2]
    shown = zip(*field.window, strict=True) if field.window else whole
    return {axis: (origin[axis] + start, origin[axis] + stop) for axis, start, stop in shown}


def _remarks(field: FieldRecord) -> str:
    assert field.picture is not None
    norm, sizes = ", its norm" * (len(field.components) > 1), [size for size in field.shape if size > 1]
    if field.window:
        return f"{norm}, the largest value in each pixel"
    return (
        norm + ", middle slice" * (len(sizes) > 2) + ", sampled" * (field.picture.size < math.prod(sizes[:2]))
    )
