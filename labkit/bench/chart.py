"""The chart of a benchmark: a panel of bars for each quantity, with the published figures beside ours."""

import textwrap

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from PIL import Image

from labkit.viz.picture import BLUE, FAINT, GREEN, GREY, INK, RED, Picture, new_figure, to_picture

# In CSS pixels.
_WIDTH, _ROW, _TITLE, _LINE, _IMAGE = 760, 24, 30, 15, 320
_LETTERS_IN_A_LINE = 125


def draw(frame: pd.DataFrame, heading: str, about: str, image: Image.Image | None) -> Picture:
    checks = frame[frame.limit.notna()]
    panels = list(frame[frame.limit.isna()].groupby("quantity", sort=False))
    lines = [(line, FAINT) for line in textwrap.wrap(about, _LETTERS_IN_A_LINE)]
    for check in checks.to_dict("records"):
        verdict, colour = ("limit", GREEN) if check["passed"] else ("FAILED; limit", RED)
        text = f"{check['quantity']}, {check['case']}: {check['ours']:.2g} ({verdict} {check['limit']:.2g})"
        lines.append((text, colour))

    heights = [_LINE * (len(lines) + 2), *(_TITLE + _ROW * len(rows) for _, rows in panels)]
    heights += [_IMAGE] if image else []
    figure = new_figure(_WIDTH, sum(heights))
    top = 0
    for at, height in enumerate(heights):
        left, title = (0.3, _TITLE) if 0 < at <= len(panels) else (0.02, 6)
        top += height
        figure.add_axes((left, 1 - top / sum(heights), 0.98 - left, (height - title) / sum(heights)))
    header, *rest = figure.axes
    header.set(ylim=(len(lines) + 1.5, -0.5))
    header.axis("off")
    header.text(0, 0.3, heading, size=10, color=INK, weight="bold", parse_math=False)
    for at, (text, colour) in enumerate(lines):
        header.text(0, at + 1.5, text, size=7.5, color=colour, parse_math=False)
    for axes, (quantity, rows) in zip(rest, panels, strict=False):
        _bars(axes, str(quantity), rows)
    if image:
        rest[-1].imshow(image)
        rest[-1].axis("off")
    return to_picture(figure)


def _rounded(value: float) -> str:
    return f"{value:,.0f}" if value >= 999.5 else f"{value:.3g}"


def _bars(axes: Axes, quantity: str, rows: pd.DataFrame) -> None:
    places, paired = np.arange(len(rows)), rows.published.notna().to_numpy()
    ours = axes.barh(places - 0.21 * paired, rows.ours, np.where(paired, 0.42, 0.6), color=BLUE)
    axes.bar_label(ours, fmt=_rounded, size=7, padding=3)
    if paired.any():
        theirs = axes.barh(places[paired] + 0.21, rows.published[paired], 0.42, color=GREY)
        axes.bar_label(
            theirs, fmt=lambda value: f"{_rounded(value)} published", size=7, padding=3, color=FAINT
        )
    axes.set_yticks(places, rows.case, size=8, parse_math=False)
    axes.set(xticks=[], ylim=(len(rows) - 0.4, -0.6), xlim=(0, 1.15 * axes.get_xlim()[1]))
    axes.tick_params(length=0)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    axes.set_title(quantity, loc="left", size=9, color=INK, pad=3, parse_math=False)
