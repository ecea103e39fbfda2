"""Plots for the notebooks: a prediction beside its count and time, the roofline, images and curves."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, LogLocator, NullLocator
from numpy.typing import NDArray

from labkit.lang.core import diagnostics
from labkit.profiling.counters import Limits
from labkit.viz.picture import (
    BLUE,
    FAINT,
    GREEN,
    INK,
    ORANGE,
    PURPLE,
    RED,
    Picture,
    add_axes,
    finish_axes,
    new_figure,
    set_title,
    to_picture,
    to_smooth_picture,
)

_COLOURS = (BLUE, GREEN, ORANGE, PURPLE, RED)
_MOST_UPRIGHT_LETTERS = 50
_GALLERY_WIDTH, _LARGEST_IMAGE, _CAPTION = 880, 280, 24

Table: TypeAlias = "pd.DataFrame | pd.Series[Any]"


def side_by_side(*, predicted: Table, counted: Table, measured: Table, log: bool = False) -> Picture:
    """Predictions as lines and simulated counts as dots on the left, and times on the right.

    Each has one row for each case, and the first two have as many columns. `log` is for the times.
    """
    predicted, counted, measured = (
        pd.DataFrame(each).astype(float) for each in (predicted, counted, measured)
    )
    if predicted.shape != counted.shape or len(measured) != len(counted):
        raise ValueError("each count needs a prediction, and each case a time")
    figure = new_figure(860, 300)
    figure.set_layout_engine("constrained")
    left, right = figure.subplots(1, 2)
    cases = np.arange(len(counted))
    for at, name in enumerate(counted):
        colour = _COLOURS[at % len(_COLOURS)]
        left.plot(cases, predicted.iloc[:, at], color=colour, linewidth=1, alpha=0.6)
        left.plot(cases, counted[name], "o", color=colour, markersize=max(8 - 2 * at, 3))
    for at, name in enumerate(measured):
        colour = (INK, *_COLOURS)[at % len(_COLOURS)]
        right.plot(cases, measured[name], "o-", color=colour, linewidth=1, markersize=4)
    labels = [str(case) for case in counted.index]
    slant = 45 * (max(map(len, labels)) * len(labels) > _MOST_UPRIGHT_LETTERS)
    for axes, title in ((left, "Predicted (lines) and simulated (dots)"), (right, "Measured")):
        axes.set_xticks(cases, labels, rotation=slant, ha="right" if slant else "center", parse_math=False)
        top = axes.get_ylim()[1]
        if log and axes is right:
            axes.set(yscale="log", ylim=(0.7 * measured.min().min(), 2 * top))
            label_log_axis(axes.yaxis)
        else:
            axes.set_ylim(-0.04 * top, 1.2 * top)
        set_title(axes, title)
        finish_axes(axes, str(counted.index.name or ""))
    _legend(left, left.lines[1::2], counted, loc="upper left", ncols=3)
    _legend(right, right.lines, measured, loc="upper left", ncols=3)
    if left.get_ylim()[1] > 1e4:
        left.yaxis.set_major_formatter(EngFormatter())
    return to_picture(figure)


def roofline(limits: Limits, **steps: pd.DataFrame) -> Picture:
    """The kernels of each frame from `counters.intensity`, under the machine's two roofs.

    One that stays in the caches has no traffic to memory, and is drawn as an arrow at the right edge.
    """
    points: Mapping[str, tuple[float, float]] = {
        title.replace("_", " ") + f": {kernel}" * (len(frame) > 1): (per_byte, rate)
        for title, frame in steps.items()
        for kernel, per_byte, rate in zip(frame.kernel, frame.flops_per_byte, frame.gflops, strict=True)
    }
    if idle := [name for name, (_, rate) in points.items() if not rate > 0]:
        raise ValueError(f"{idle[0]} does no floating-point arithmetic, so it has no place on a roofline")
    bandwidth, peak = limits.bytes_per_second / 1e9, limits.flops_per_second / 1e9
    finite = [limits.ridge, *(x for x, _ in points.values() if np.isfinite(x))]
    low, high = min(*finite, limits.ridge / 16) / 2, max(finite) * 8
    figure = new_figure(620, 360)
    figure.set_layout_engine("constrained")
    axes = figure.subplots()
    axes.loglog([low, limits.ridge, high], [low * bandwidth, peak, peak], color=INK, linewidth=1.5)
    middle = (low * limits.ridge) ** 0.5
    for text, at, side in (
        (f"memory: {bandwidth:.3g} GB/s", (middle, middle * bandwidth), "right"),
        (f"arithmetic: {peak:.3g} GFLOP/s", (limits.ridge, peak), "left"),
    ):
        axes.annotate(text, at, (-4, 6), textcoords="offset points", ha=side, size=8, color=FAINT)
    for name, (per_byte, rate) in points.items():
        in_cache, x = per_byte > high, min(per_byte, high)
        axes.plot(x, rate, ">" if in_cache else "o", color=BLUE, markersize=6, clip_on=False)
        side, shift = ("right", -6) if in_cache else ("left", 6)
        text = name + " (in cache)" * in_cache
        axes.annotate(
            text, (x, rate), (shift, -9), textcoords="offset points", ha=side, size=8, parse_math=False
        )
    axes.set(xlim=(low, high), ylim=(None, 2.5 * max([peak, *(rate for _, rate in points.values())])))
    for axis in (axes.xaxis, axes.yaxis):
        label_log_axis(axis)
    set_title(axes, f"Roofline, measured with {diagnostics.counted(limits.threads, 'thread')}")
    finish_axes(axes, "operations per byte of memory traffic (simulated)", "GFLOP/s (measured)")
    return to_picture(figure)


def gallery(images: Mapping[str, NDArray[Any]]) -> Picture:
    """Grey or RGB images with values from 0 to 1, in a row. As in `ti.GUI`, x runs right and y up."""
    if not images:
        raise ValueError("give at least one image, as in gallery({'title': image})")
    side = min(_GALLERY_WIDTH / len(images), _LARGEST_IMAGE)
    figure = new_figure(side * len(images), side + _CAPTION)
    for at, (title, image) in enumerate(images.items()):
        axes = add_axes(figure, (at + 0.02) * side, _CAPTION, 0.96 * side, side)
        pixels = np.clip(np.swapaxes(image, 0, 1), 0, 1)
        axes.imshow(pixels, cmap="gray", vmin=0, vmax=1, origin="lower", interpolation="bilinear")
        axes.set(xticks=[], yticks=[])
        set_title(axes, title)
    return to_smooth_picture(figure)


def curves(table: Table, y_label: str, *, log: bool = False) -> Picture:
    """A line for each column, over the index."""
    frame = pd.DataFrame(table).astype(float)
    figure = new_figure(560, 280)
    figure.set_layout_engine("constrained")
    axes = figure.subplots()
    for at, name in enumerate(frame):
        axes.plot(frame.index, frame[name], color=_COLOURS[at % len(_COLOURS)])
    axes.set_yscale("log" if log else "linear")
    _legend(axes, axes.lines, frame)
    finish_axes(axes, str(frame.index.name or ""), y_label)
    return to_picture(figure)


def _legend(axes: Axes, lines: Sequence[Line2D], frame: pd.DataFrame, **placing: Any) -> None:
    placing |= {"handlelength": 1.2, "handletextpad": 0.4, "columnspacing": 0.8}
    legend = axes.legend(lines, [str(name) for name in frame], fontsize=8, frameon=False, **placing)
    for text in legend.get_texts():
        text.set_parse_math(False)


def label_log_axis(axis: Axis) -> None:
    axis.set_major_locator(LogLocator(subs=(1, 3)))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_locator(NullLocator())
