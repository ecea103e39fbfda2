"""Pictures of the active cells of sparse trees, one for each sparse node."""

from collections.abc import Sequence

import numpy as np
from matplotlib.colors import ListedColormap

from labkit.lang.fields.field import Field
from labkit.profiling.results.activity import Activity
from labkit.profiling.results.field_records import FieldRecord, describe_now
from labkit.viz.picture import BLUE, FAINT, PALE, Picture, add_axes, new_figure, set_title, to_picture
from labkit.viz.text import AXES

_SIDE, _TITLE, _LEFT, _BOTTOM = 190, 40, 66, 22
_MOST_PANELS, _PANELS_PER_ROW = 8, 4
_MOST_RULED = 32
_COLOURS = ListedColormap([PALE, BLUE])


def active_blocks(**fields: Field) -> Picture:
    """A map of the active cells of each sparse node above the fields, projected onto two axes."""
    records = describe_now(fields)
    if not any(record.activity for record in records):
        raise ValueError("name at least one field under a sparse node, as in active_blocks(x=x)")
    return draw_activity(records)


def show_activity(activity: Activity) -> str:
    if activity.total is None:
        return f"{activity.active:,} active, some outside the shape"
    total = f"{activity.total:,}" if activity.total < 1e9 else f"{activity.total:.3g}"
    return f"{activity.active:,} of {total} active"


def draw_activity(fields: Sequence[FieldRecord]) -> Picture:
    panels = []
    for node, activity in {node: each for field in fields for node, each in field.activity.items()}.items():
        leaves = set(node.leaves())
        if names := [field.name for field in fields if any(leaf in leaves for _, leaf in field.components)]:
            above = ", ".join(names[:3]) + ", …" * (len(names) > 3)
            panels.append((f"{node.kind} above {above}\n{show_activity(activity)}", activity))
    del panels[_MOST_PANELS:]
    side = _SIDE if any(activity.picture.ndim == 2 for _, activity in panels) else _SIDE // 8
    rows, row_height = -(-len(panels) // _PANELS_PER_ROW), _TITLE + side + _BOTTOM
    columns = min(max(len(panels), 1), _PANELS_PER_ROW)
    figure = new_figure(columns * (_LEFT + _SIDE) + 30, max(rows, 1) * row_height)
    for at, (title, activity) in enumerate(panels):
        row, column = divmod(at, _PANELS_PER_ROW)
        axes = add_axes(figure, column * (_LEFT + _SIDE) + _LEFT, row * row_height + _TITLE, _SIDE, side)
        picture = np.atleast_2d(activity.picture)
        axes.imshow(picture, _COLOURS, vmin=0, vmax=1, aspect="auto", interpolation="nearest", origin="upper")
        set_title(axes, title)
        axes.set(xticks=[], yticks=[], frame_on=False)
        axes.tick_params(length=0, labelsize=7.5, labelcolor=FAINT)
        ends = reversed(list(zip(*activity.window, strict=True)))
        for ruler, rule, pixels, (axis, start, stop) in zip(
            (axes.xaxis, axes.yaxis), (axes.axvline, axes.axhline), picture.shape[::-1], ends, strict=False
        ):
            ruler.set_ticks([-0.5, (pixels - 1) / 2, pixels - 0.5], [str(start), AXES[axis], str(stop)])
            for edge in range(1, pixels if max(picture.shape) <= _MOST_RULED else 0):
                rule(edge - 0.5, color="white", linewidth=0.8)
    return to_picture(figure)
