"""The picture of a field's values after one step."""

import math
from html import escape
from typing import Any

import numpy as np

from labkit.profiling.field_records import FieldRecord
from labkit.viz.picture import (
    Picture,
    new_figure,
    set_title,
    to_picture,
)


def single_cell_html(field: FieldRecord) -> str:
    assert field.picture is not None
    what = "The norm of " * (len(field.components) > 1) + f"<code>{escape(field.name)}</code>"
    return f"{what} after one step: {field.picture.item():.6g}"


def draw_field(field: FieldRecord) -> Picture:
    """The kept sample of a field: a curve for one axis, or else an image whose rows are the first index."""
    assert field.picture is not None
    figure = new_figure(480, 340)
    axes = figure.add_axes((0.13, 0.08, 0.82, 0.83))
    values, sizes = np.ma.masked_invalid(field.picture), [n for n in field.shape if n > 1]
    spans, remarks = [(0, n) for n in sizes[:2]], ", its norm" * (len(field.components) > 1)
    if field.window:
        layout, leaf = field.components[0]
        origin = layout.placements[leaf].origin
        spans = [(origin[at] + low, origin[at] + high) for at, low, high in zip(*field.window, strict=True)]
        remarks += ", the largest value in each pixel"
    else:
        remarks += ", middle slice" * (len(sizes) > 2) + ", sampled" * (values.size < math.prod(sizes[:2]))
    if len(spans) == 2:
        lengths = [high - low for low, high in spans]
        aspect: Any = "equal" if max(lengths) <= 4 * min(lengths) else "auto"
        extent = (spans[1][0], spans[1][1], spans[0][1], spans[0][0])
        image = axes.imshow(values, extent=extent, aspect=aspect, interpolation="nearest", origin="upper")
        figure.colorbar(image).ax.tick_params(labelsize=8)
    else:
        positions = np.linspace(*(spans or [(0, 1)])[0], values.size, endpoint=False)
        marker = "o" if values.size < 50 or field.window else ""
        axes.plot(positions, values.ravel(), marker=marker, markersize=3, linewidth=1)
    axes.tick_params(labelsize=8)
    set_title(axes, f"{field.name} after one step{remarks}")
    return to_picture(figure)
