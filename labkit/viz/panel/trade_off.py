"""The chart of what quantization trades: error against memory, and against time."""

import math
from collections.abc import Sequence

from labkit.profiling.results.measurement import Accuracy, Measurement
from labkit.viz.panel.chart import label, varied_variables, verdict
from labkit.viz.picture import FAINT, GREY, INK, PALE, YELLOW
from labkit.viz.sketch import Sketch, text_width
from labkit.viz.text import shorten, show_bytes, show_time

# In CSS pixels. The labels stand in a column between the two plots.
_LEFT, _TOP, _BOTTOM, _GAP = 56, 26, 46, 18
_PLOT_WIDTH, _LEAST_PLOT_HEIGHT, _LINE = 220, 180, 14
_LONGEST_LABEL, _MOST_LABELS = 30, 24
_TITLE = "Error against the same code unquantized: relative RMS, of the worst field"


def with_trade_off(chart: Sketch, measurements: Sequence[Measurement], current: Measurement | None) -> Sketch:
    """Puts the errors of the quantized configurations that have the current one's size above the chart.

    Only a variable can change a type, so nothing is added until one is varied.
    """
    measured = {each: each.accuracy for each in measurements if each.accuracy}
    if not measured or not varied_variables(measurements):
        return chart
    alike = [each for each in measured if current and _size(each) is _size(current)]
    chosen = current if current in measured else (alike or list(measured))[-1]
    assert chosen is not None
    points = {each: accuracy for each, accuracy in measured.items() if _size(each) is _size(chosen)}
    return _draw(points, points[chosen], current).above(chart)


def _size(measurement: Measurement) -> Measurement:
    return measurement.baseline or measurement


def _draw(points: dict[Measurement, Accuracy], chosen: Accuracy, current: Measurement | None) -> Sketch:
    """Each point is relative to its own unquantized run. A line joins it to its label."""
    varied = varied_variables(points)
    names = {each: _name(each, varied) for each in points}
    latest = [names[each] for each in (current, *reversed(points)) if each in names]
    labels = list(dict.fromkeys(latest))[:_MOST_LABELS]
    column, height = max(map(text_width, labels)), max(_LEAST_PLOT_HEIGHT, _LINE * (len(labels) + 1))
    labels_left, bottom = _LEFT + _PLOT_WIDTH + _GAP, _TOP + height
    time_left = labels_left + column + _GAP
    sketch = Sketch(time_left + _PLOT_WIDTH + _GAP, bottom + _BOTTOM)
    sketch.text(6, 11, _TITLE, FAINT)

    powers, ticks = _error_axis([accuracy.error for accuracy in points.values()])

    def y_of(power: float) -> float:
        return bottom - height * (power - min(ticks) + 0.4) / (max(ticks) - min(ticks) + 0.8)

    for power, words in ticks.items():
        sketch.text_before(_LEFT - 6, y_of(power), words, FAINT)
        for left in (_LEFT, time_left):
            sketch.line(left, y_of(power), left + _PLOT_WIDTH, y_of(power), PALE)
    sizes = [each.memory_bytes / accuracy.exact_bytes for each, accuracy in points.items()]
    times = [[time / each.exact_step.median for time in each.step] for each in points.values()]
    memory_words = f"memory (unquantized: {show_bytes(chosen.exact_bytes)})"
    time_words = f"time (unquantized: {show_time(chosen.exact_step.median)})"
    per_size = _draw_x_axis(sketch, _LEFT, bottom, max(sizes), memory_words)
    per_time = _draw_x_axis(sketch, time_left, bottom, max(median for _, median, _ in times), time_words)

    ys = dict(zip(points, map(y_of, powers), strict=True))
    wanted = {name: min(y for each, y in ys.items() if names[each] == name) for name in labels}
    rows = _spread(wanted, bottom - _LINE / 2)
    for name, row in rows.items():
        sketch.text(labels_left, row, name, INK)
    dots = []
    for (each, y), size, quartiles in zip(ys.items(), sizes, times, strict=True):
        low, median, high = (time_left + min(per_time * time, _PLOT_WIDTH) for time in quartiles)
        memory = _LEFT + per_size * size
        if names[each] in rows:
            sketch.line(memory, y, labels_left - 4, rows[names[each]], GREY)
            sketch.line(median, y, labels_left + column + 4, rows[names[each]], GREY)
        sketch.bar(low, high, y, 2, INK)
        dots += [(each, memory, y), (each, median, y)]
    for each, x, y in sorted(dots, key=lambda dot: dot[0] is current):
        if each is current:
            sketch.dot(x, y, 7, YELLOW)
        sketch.dot(x, y, 4, verdict(each)[1])
    return sketch


def _name(measurement: Measurement, varied: Sequence[str]) -> str:
    words = ", ".join(
        f"{name}={measurement.values[name]}" for name in varied if not measurement.other_version
    )
    return shorten(words or label(measurement), _LONGEST_LABEL)


def _draw_x_axis(sketch: Sketch, left: float, bottom: float, largest: float, words: str) -> float:
    """Draws ratios from 0, with a line at 1. Returns the pixels for a ratio of 1."""
    end = 1.08 * max(largest, 1)
    scale, step = _PLOT_WIDTH / end, 2.0 ** math.ceil(math.log2(end / 5))
    for tick in (step * number for number in range(int(end / step) + 1)):
        sketch.line(left + scale * tick, _TOP, left + scale * tick, bottom, PALE)
        sketch.text(left + scale * tick - text_width(f"{tick:g}") / 2, bottom + 11, f"{tick:g}", FAINT)
    sketch.line(left, bottom, left + _PLOT_WIDTH, bottom, FAINT)
    sketch.line(left + scale, _TOP, left + scale, bottom, FAINT)
    sketch.text(left, bottom + 27, words, FAINT)
    return scale


def _error_axis(errors: Sequence[float]) -> tuple[list[float], dict[int, str]]:
    """The errors as powers of ten, and the ticks. Zero and infinity each get a tick beyond the others."""
    powers = [math.log10(error) for error in errors if 0 < error < math.inf]
    low, high = math.floor(min(powers, default=0)), math.ceil(max(powers, default=0))
    stride = max(math.ceil((high - low) / 7), 1)
    ticks = {power: f"{10.0**power:g}" for power in range(low, high + stride, stride) if powers}
    ends = {0.0: (low - stride, "exact"), math.inf: (max(ticks, default=high) + stride, "inf")}
    ticks |= dict(ends[error] for error in errors if error in ends)
    return [ends[error][0] if error in ends else math.log10(error) for error in errors], ticks


def _spread(wanted: dict[str, float], lowest: float) -> dict[str, float]:
    """Moves labels a line apart, and keeps their order. None goes below `lowest`."""
    rows, previous = {}, -math.inf
    for number, name in enumerate(sorted(wanted, key=wanted.__getitem__), 1):
        previous = rows[name] = min(
            max(wanted[name], previous + _LINE), lowest - _LINE * (len(wanted) - number)
        )
    return rows
