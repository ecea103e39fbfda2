"""The chart of what quantization trades: error against memory, and against time."""

import io
import math
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from PIL import Image

from labkit.profiling.results.measurement import Accuracy, Measurement
from labkit.viz.panel.chart import label, varied_variables, verdict
from labkit.viz.picture import (
    FAINT,
    INK,
    SHARPNESS,
    Picture,
    add_axes,
    encode,
    finish_axes,
    new_figure,
    to_picture,
)
from labkit.viz.text import shorten, show_bytes, show_time

_HEIGHT, _TOP, _BOTTOM = 250, 26, 40
_LEAST_WIDTH, _LEFT, _BETWEEN, _RIGHT = 520, 56, 18, 10
_TEXT_HEIGHT = 11
_LONGEST_LABEL = 30
_RING = "#e0b000"


def with_trade_off(
    chart: Picture, measurements: Sequence[Measurement], current: Measurement | None
) -> Picture:
    """The chart, under the errors of the quantized configurations that have the current one's size.

    Only a variable can change a type, so until one is varied there is no trade to show.
    """
    measured = {each: each.accuracy for each in measurements if each.accuracy}
    if not measured or not varied_variables(measurements):
        return chart
    alike = [each for each in measured if current and _size(each) is _size(current)]
    chosen = current if current in measured else (alike or list(measured))[-1]
    assert chosen is not None
    points = {each: accuracy for each, accuracy in measured.items() if _size(each) is _size(chosen)}
    width = max(chart.width, _LEAST_WIDTH)
    top, bottom = (
        Image.open(io.BytesIO(each.png)) for each in (_draw(points, chosen, current, width), chart)
    )
    both = Image.new("RGB", (round(width * SHARPNESS), top.height + bottom.height), "white")
    both.paste(top)
    both.paste(bottom, (0, top.height))
    return encode(both)


def _size(measurement: Measurement) -> Measurement:
    return measurement.baseline or measurement


def _draw(
    points: dict[Measurement, Accuracy], chosen: Measurement, current: Measurement | None, width: float
) -> Picture:
    """Each point is a share of its own unquantized run, which was timed beside it."""
    figure, each_width = new_figure(width, _HEIGHT), (width - _LEFT - _BETWEEN - _RIGHT) / 2
    memory, time = (
        add_axes(figure, left, _TOP, each_width, _HEIGHT - _TOP - _BOTTOM)
        for left in (_LEFT, _LEFT + each_width + _BETWEEN)
    )
    title = "Error against the same cell unquantized: relative RMS, of the worst field"
    figure.text(6 / width, 1 - 15 / _HEIGHT, title, size=9, color=FAINT)
    heights, ticks = _error_axis([accuracy.error for accuracy in points.values()])
    sizes = [each.memory_bytes / accuracy.exact_bytes for each, accuracy in points.items()]
    quartiles = [[time / each.exact_step.median for time in each.step] for each in points.values()]
    lows, times, highs = map(list, zip(*quartiles, strict=True))
    time.hlines(heights, lows, highs, color=INK, linewidth=1)
    exact = points[chosen]
    for axes, shares, words in (
        (memory, sizes, f"memory (1 = unquantized, {show_bytes(exact.exact_bytes)})"),
        (time, times, f"time (1 = unquantized, {show_time(exact.exact_step.median)})"),
    ):
        axes.axvline(1, color=FAINT, linewidth=1, linestyle="--")
        axes.scatter(shares, heights, s=26, c=[verdict(each)[1] for each in points], zorder=3)
        if current in points:
            at = list(points).index(current)
            axes.plot(shares[at], heights[at], "o", markersize=11, color=_RING, fillstyle="none")
        axes.set(xlim=(0, 1.08 * max(1, *shares)), ylim=(min(ticks) - 0.4, max(ticks) + 0.4))
        axes.set_yticks(list(ticks), [words if axes is memory else "" for words in ticks.values()])
        axes.xaxis.set_major_locator(MaxNLocator(5))
        finish_axes(axes, words)
    named = sorted(zip(points, sizes, heights, strict=True), key=lambda point: point[0] is not current)
    _name_points(memory, named)
    memory.set_zorder(1)  # A long name may reach into the other plot.
    return to_picture(figure)


def _error_axis(errors: Sequence[float]) -> tuple[list[float], dict[int, str]]:
    """Heights in powers of ten, and the ticks. No error and an unbounded one get a tick beyond each end."""
    powers = [math.log10(error) for error in errors if 0 < error < math.inf]
    low, high = math.floor(min(powers, default=0)), math.ceil(max(powers, default=0))
    stride = max(math.ceil((high - low) / 7), 1)
    ticks = {power: f"{10.0**power:g}" for power in range(low, high + stride, stride) if powers}
    ends = {0.0: (low - stride, "exact"), math.inf: (max(ticks, default=high) + stride, "inf")}
    ticks |= dict(ends[error] for error in errors if error in ends)
    return [ends[error][0] if error in ends else math.log10(error) for error in errors], ticks


def _name_points(axes: Axes, points: Sequence[tuple[Measurement, float, float]]) -> None:
    """Each set of variables is named once. A name that would cover another moves by a line, or is dropped."""
    varied = varied_variables(each for each, _, _ in points)
    low, high = axes.get_ylim()
    apart, taken = _TEXT_HEIGHT * (high - low) / (_HEIGHT - _TOP - _BOTTOM), dict[str, float]()
    for measurement, x, y in points:
        words = ", ".join(f"{name}={measurement.values[name]}" for name in varied) or label(measurement)
        near = (y, y + apart, y - apart)
        free = [at for at in near if all(abs(at - other) > 0.99 * apart for other in taken.values())]
        if free and words not in taken:
            taken[words] = free[0]
            side, shift = ("right", -8) if x > 0.52 * axes.get_xlim()[1] else ("left", 8)
            axes.annotate(
                shorten(words, _LONGEST_LABEL),
                (x, free[0]),
                (shift, 0),
                textcoords="offset points",
                ha=side,
                va="center",
                size=8,
                color=INK,
                parse_math=False,
            )
