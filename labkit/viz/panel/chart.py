"""The chart of an experiment: one bar per configuration."""

import math
import textwrap
from collections.abc import Iterable, Mapping, Sequence

from labkit.profiling.knobs import KNOBS, show_setting
from labkit.profiling.results.measurement import Measurement
from labkit.profiling.results.verdict import Verdict, standing
from labkit.profiling.verdicts.comparison import Size
from labkit.viz.picture import BLUE, FAINT, GREEN, GREY, INK, ORANGE, RED, YELLOW, Picture
from labkit.viz.sketch import Sketch, text_width
from labkit.viz.text import shorten, show_count, show_time

# Positions are in CSS pixels from the top left.
_ROW, _SECOND_LINE = 21, 27
_TIME_BARS, _VERDICT, _MISS_BARS, _MISS_TEXT = 170, 180, 115, 50
_LABEL_CHARACTERS, _LABEL_LINES, _LABEL_LINE_HEIGHT = 30, 4, 14
_MOST_LABELLED, _LONGEST_HEADING = 32, 60
_LONGEST_WHISKER = 1.3  # Times the longest bar.
_THIN_ROWS_HEIGHT = 300
_LEGEND = ("Time per step: median and quartiles.", "A tick marks the reference, timed beside each.")
_UNPROVEN = ", unproven"
_HIGHLIGHT, _AMBER = "#fff3c4", "#e39b2d"
_COLOURS = {
    Verdict.FASTER: GREEN,
    Verdict.SLOWER: BLUE,
    Verdict.WITHIN_NOISE: GREY,
    Verdict.TOO_NOISY: GREY,
    Verdict.LESS_ACCURATE: _AMBER,
    Verdict.RESULT_DIFFERS: RED,
    Verdict.FAILED: RED,
}
# Each level's misses are among those of the one before, so its bar lies over that one's.
_MISSES = {
    "sectors": ("sectors", "#8fc1b5"),
    "l1_misses": ("L1", YELLOW),
    "l2_misses": ("L2", ORANGE),
    "llc_misses": ("last", "#9c3d2e"),
}


def label(measurement: Measurement) -> str:
    """How the configuration differs from the cell as written."""
    changes = measurement.changes
    names = sorted(changes, key=lambda name: list(KNOBS).index(name) if name in KNOBS else len(KNOBS))
    words = [
        changes[name] if name == "layout" else show_setting(name, changes[name], measurement.values)
        for name in names
    ]
    return ", ".join(words) or "as written"


def varied_variables(measurements: Iterable[Measurement]) -> list[str]:
    return list(dict.fromkeys(name for each in measurements for name in each.changes if name not in KNOBS))


def label_lines(measurement: Measurement, variables: Sequence[str] = ()) -> list[str]:
    """Wrapped and not cut, because neighbouring bars often differ only in their last words.

    The cell as written also gives its values of `variables`, to compare with those of the other bars.
    """
    words = label(measurement)
    if variables and not measurement.changes:
        words += f" ({', '.join(f'{name}={measurement.values[name]}' for name in variables)})"
    return textwrap.wrap(" ".join(words.split()), _LABEL_CHARACTERS, max_lines=_LABEL_LINES, placeholder=" …")


def verdict(measurement: Measurement) -> tuple[str, str]:
    """A few words on how it compares with its baseline, and the colour of its bar."""
    compared = standing(measurement)
    kind, speedup = compared.verdict, compared.speedup or 1
    if kind is Verdict.FASTER and compared.is_unproven:
        return f"{speedup:.3g}× {kind}{_UNPROVEN}", _AMBER
    factor = f"{max(speedup, 1 / speedup):.3g}× " * (kind in (Verdict.FASTER, Verdict.SLOWER))
    return (f"{factor}{kind}", _COLOURS[kind]) if kind else ("reference", GREY)


def draw_chart(
    measurements: Sequence[Measurement], current: Measurement | None, *, with_misses: bool = False
) -> Picture:
    """Each size has its own scale. Among many bars, only the ones that matter most have words."""
    groups: dict[Measurement | None, list[Measurement]] = {}
    for each in measurements:
        groups.setdefault((each.baseline or each) if each.step else None, []).append(each)
    variables = varied_variables(measurements)
    labels = {each: label_lines(each, variables) for each in _worth_words(measurements, current)}
    headed = [key for key, group in groups.items() if len(groups) > 1 and labels.keys() & group]
    unlabelled = len(measurements) - len(labels)
    thin = min(_THIN_ROWS_HEIGHT / max(unlabelled, 1), 5)
    heights = dict.fromkeys(measurements, thin)
    heights |= {each: _ROW + _LABEL_LINE_HEIGHT * (len(lines) - 1) for each, lines in labels.items()}
    left = 14 + max(text_width(line) for lines in labels.values() for line in lines)

    right, top = left + _TIME_BARS + _VERDICT, _SECOND_LINE + 12.0
    right += text_width(_UNPROVEN) * any(verdict(each)[0].endswith(_UNPROVEN) for each in labels)
    width = right + (_MISS_BARS + _MISS_TEXT) * with_misses
    sketch = Sketch(width, top + _ROW * len(headed) + sum(heights.values()) + 4)
    for middle, words in zip((_ROW / 2, _SECOND_LINE), _LEGEND, strict=True):
        sketch.text(6, middle, words, FAINT)
    misses = {each: _misses(each) for each in measurements if with_misses and each.counts}
    if misses:
        _draw_misses_legend(sketch, misses, right)
    for baseline, group in groups.items():
        if baseline in headed:
            sketch.text(6, top + _ROW / 2, _heading(baseline, filter(None, groups)), FAINT)
            top += _ROW
        scale = _TIME_BARS / _full_scale(group)
        most = max((count for each in group for count in misses.get(each, {}).values()), default=0)
        for each in group:
            middle, height = top + heights[each] / 2, min(heights[each], _ROW)
            if each is current:
                sketch.bar(0, width, middle, heights[each], _HIGHLIGHT)
            _draw_row(sketch, each, labels.get(each, []), left, scale, middle, height)
            if misses.get(each):
                _draw_misses(sketch, misses[each], right, _MISS_BARS / max(most, 1), middle, height)
            top += heights[each]
    return sketch.picture()


def _draw_row(
    sketch: Sketch,
    row: Measurement,
    name: Sequence[str],
    left: float,
    scale: float,
    middle: float,
    height: float,
) -> None:
    (said, colour), end = verdict(row), left
    if row.step:
        edge, tick = left + _TIME_BARS, left + scale * (row.baseline_step or row.step).median
        low, median, high = (left + scale * time for time in row.step)
        end = max(min(high, edge), tick)
        said = f"{show_time(row.step.median)}   {said}"
        sketch.bar(left, median, middle, 0.68 * height, colour)
        if name:
            sketch.bar(low, min(high, edge), middle, 1.4, INK)
        if name and high > edge + 1:
            sketch.text(edge - 4, middle - 1, "▸", INK)
        if name and row.baseline_step:
            sketch.bar(tick - 0.7, tick + 0.7, middle, 0.9 * height, FAINT)
    for number, line in enumerate(name):
        below = _LABEL_LINE_HEIGHT * (number - (len(name) - 1) / 2)
        sketch.text(left - 6 - text_width(line), middle + below, line, INK)
    if name:
        sketch.text(end + 6, middle, said, RED if colour == RED else INK)


def _misses(measurement: Measurement) -> dict[str, float]:
    """Those of the whole step. The model of warps has no cache, and shows its sectors."""
    total = measurement.counts.total() if measurement.counts else {}
    return {
        name: total[name]
        for name in _MISSES
        if name in total and (name != "sectors" or "l1_misses" not in total)
    }


def _draw_misses_legend(
    sketch: Sketch, misses: Mapping[Measurement, Mapping[str, float]], left: float
) -> None:
    source, *others = {each.counts.source for each in misses if each.counts}
    sketch.text(left, _ROW / 2, "Misses, mixed sources" if others else f"Misses, {source}", FAINT)
    for name, (word, colour) in _MISSES.items():
        if any(name in each for each in misses.values()):
            sketch.bar(left, left + 8, _SECOND_LINE, 8, colour)
            sketch.text(left + 11, _SECOND_LINE, word, FAINT)
            left += 17 + text_width(word)


def _draw_misses(
    sketch: Sketch, misses: Mapping[str, float], left: float, scale: float, middle: float, height: float
) -> None:
    for depth, (name, count) in enumerate(misses.items()):
        if count:
            sketch.bar(left, left + scale * count, middle, (0.68 - 0.2 * depth) * height, _MISSES[name][1])
    if height == _ROW:
        sketch.text(
            left + scale * max(misses.values()) + 5, middle, show_count(next(iter(misses.values()))), INK
        )


def _worth_words(measurements: Sequence[Measurement], current: Measurement | None) -> set[Measurement]:
    if len(measurements) <= _MOST_LABELLED:
        return set(measurements)
    reference = measurements[0]
    ranked = [each for each in measurements if each.baseline is reference and each.may_win]
    ranked.sort(key=lambda each: each.step.median if each.step else math.inf)
    return {reference, *ranked[:3], *measurements[-8:], current or reference}


def _full_scale(group: Sequence[Measurement]) -> float:
    """The time at the right edge. A wide spread is cut there, or it would squeeze all the bars."""
    steps = [each.step for each in group if each.step]
    ticks = [each.baseline_step for each in group if each.baseline_step]
    longest = max((each.median for each in (*steps, *ticks)), default=1)
    return max([longest, *(min(each.high, _LONGEST_WHISKER * longest) for each in steps)])


def _heading(baseline: Measurement | None, baselines: Iterable[Measurement]) -> str:
    """Names the fields and arrays whose shapes set this size apart from the others."""
    if baseline is None:
        return "Failed"
    shapes = {name: shape for name, shape in baseline.shapes.items() if shape}
    differing = {name for other in baselines for name in shapes if other.shapes.get(name) != shapes[name]}
    names_of: dict[Size, list[str]] = {}
    for name, shape in shapes.items():
        if name in differing or not differing:
            names_of.setdefault(shape, []).append(name)
    sizes = (
        f"{', '.join(names[:2])}{', …' * (len(names) > 2)}: {_show_size(shape)}"
        for shape, names in names_of.items()
    )
    return shorten(f"Size of {'; '.join(sizes)}", _LONGEST_HEADING) if shapes else "No size"


def _show_size(size: Size) -> str:
    """As in `64 × 64, 3 each` for a field of vectors."""
    cells = " × ".join(f"{n:,}" for n in size if isinstance(n, int)) or "1"
    return cells + "".join(f", {_show_size(element)} each" for element in size if isinstance(element, tuple))
