"""The chart of an experiment: one bar per configuration."""

import math
from collections.abc import Sequence

from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.transforms import Affine2D

from labkit.profiling.knobs import KNOBS, show_value
from labkit.profiling.measurement import Measurement
from labkit.viz.picture import BLUE, FAINT, GREEN, GREY, INK, RED, Picture, new_figure, to_picture

# Positions are in CSS pixels from the top left.
_WIDTH, _ROW, _LETTER, _VERDICT = 600, 21, 6.6, 165
_LONGEST_LABEL = 44
_MOST_LABELLED = 24
_THIN_ROWS_HEIGHT = 300
_HIGHLIGHT = "#fff3c4"

_Box = list[tuple[float, float]]


def label(measurement: Measurement) -> str:
    """How the configuration differs from the cell as written."""
    changes = measurement.changes
    names = sorted(changes, key=lambda name: list(KNOBS).index(name) if name in KNOBS else len(KNOBS))
    words = [
        changes[name] if name == "layout" else f"{name}={show_value(name, changes[name])}" for name in names
    ]
    return ", ".join(words) or "as written"


def show_time(milliseconds: float) -> str:
    if milliseconds >= 999.5:
        return f"{milliseconds / 1e3:.3g} s"
    return f"{milliseconds:.3g} ms" if milliseconds >= 0.1 else f"{milliseconds * 1e3:.3g} µs"


def verdict(measurement: Measurement) -> tuple[str, str]:
    """A few words on how it compares with its baseline, and the colour of its bar."""
    speedup = measurement.speedup
    if speedup is None:
        return "failed", RED
    if not measurement.agreement.matches:
        return "result differs", RED
    if measurement.baseline is None:
        return "reference", GREY
    if measurement.within_noise:
        return "within noise", GREY
    return (f"{speedup:.2f}× faster", GREEN) if speedup > 1 else (f"{1 / speedup:.2f}× slower", BLUE)


def draw_chart(measurements: Sequence[Measurement], current: Measurement | None) -> Picture:
    """Each size has its own scale. Among many bars, only the ones that matter most have words."""
    groups: dict[Measurement | None, list[Measurement]] = {}
    for each in measurements:
        groups.setdefault((each.baseline or each) if each.step else None, []).append(each)
    labelled = _worth_words(measurements, current)
    thin = min(_THIN_ROWS_HEIGHT / max(len(measurements) - len(labelled), 1), 5)
    labels = {each: _shorten(label(each)) for each in labelled}
    left = 14 + _LETTER * max(map(len, labels.values()), default=0)

    words: list[tuple[float, float, str, str, str]] = [
        (6, 12, "Time per step: median and quartiles", FAINT, "left")
    ]
    boxes: list[tuple[_Box, str]] = []
    whiskers: list[_Box] = []
    top = 26.0
    for baseline, group in groups.items():
        if len(groups) > 1 and not labelled.isdisjoint(group):
            words.append((6, top + _ROW / 2 + 2, _heading(baseline), FAINT, "left"))
            top += _ROW + 2
        scale = (_WIDTH - left - _VERDICT) / max((each.step.high for each in group if each.step), default=1)
        for each in group:
            height = _ROW if each in labelled else thin
            middle, end, (said, colour) = top + height / 2, left, verdict(each)
            if each is current:
                boxes.append((_box(0, _WIDTH, middle, height), _HIGHLIGHT))
            if each.step:
                low, median, end = (left + scale * time for time in each.step)
                boxes.append((_box(left, max(median, left + 1), middle, 0.68 * height), colour))
                whiskers.append([(low, middle), (end, middle)])
                said = f"{show_time(each.step.median)}   {said}"
            if each in labelled:
                words.append((left - 6, middle, labels[each], INK, "right"))
                words.append((end + 6, middle, said, RED if colour == RED else INK, "left"))
            top += height
    return _render(math.ceil(top) + 4, boxes, whiskers, words)


def _worth_words(measurements: Sequence[Measurement], current: Measurement | None) -> set[Measurement]:
    if len(measurements) <= _MOST_LABELLED:
        return set(measurements)
    reference = measurements[0]
    ranked = [each for each in measurements if each.baseline is reference and each.agreement.matches]
    ranked.sort(key=lambda each: each.step.median if each.step else math.inf)
    return {reference, *ranked[:3], *measurements[-8:], current or reference}


def _shorten(text: str) -> str:
    text = " ".join(text.split())
    return text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - 1] + "…"


def _heading(baseline: Measurement | None) -> str:
    if baseline is None:
        return "Failed"
    shapes = dict.fromkeys(" × ".join(map(str, shape)) for shape in baseline.shapes.values() if shape)
    return f"Size {', '.join(list(shapes)[:3])}"


def _box(left: float, right: float, middle: float, height: float) -> _Box:
    top, bottom = middle - height / 2, middle + height / 2
    return [(left, top), (right, top), (right, bottom), (left, bottom)]


def _render(
    height: int,
    boxes: list[tuple[_Box, str]],
    whiskers: list[_Box],
    words: list[tuple[float, float, str, str, str]],
) -> Picture:
    # Straight onto the figure: axes would double the time, and a slider waits for this.
    figure = new_figure(_WIDTH, height)
    pixels = Affine2D().scale(1 / _WIDTH, -1 / height).translate(0, 1) + figure.transFigure
    shapes, colours = [box for box, _ in boxes], [colour for _, colour in boxes]
    figure.add_artist(PolyCollection(shapes, facecolors=colours, linewidths=0, transform=pixels))
    figure.add_artist(LineCollection(whiskers, colors=INK, linewidths=1, transform=pixels))
    for x, y, text, colour, side in words:
        figure.text(
            x, y + 4, text, color=colour, ha=side, size=8.5, transform=pixels, parse_math=False, usetex=False
        )
    return to_picture(figure)
