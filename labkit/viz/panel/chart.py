"""The chart of an experiment: one bar per configuration."""

import math
import textwrap
from collections.abc import Iterable, Mapping, Sequence

from labkit.profiling.knobs import KNOBS, show_setting
from labkit.profiling.results.measurement import Measurement
from labkit.profiling.results.verdict import Verdict, standing
from labkit.profiling.verdicts.comparison import Size
from labkit.viz.picture import BLUE, FAINT, GREEN, GREY, HIGHLIGHT, INK, ORANGE, PURPLE, RED, YELLOW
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
_AMBER = "#e39b2d"
_KERNEL_COLOURS = ("#5b6fd6", "#3fb5c4", PURPLE, "#a58a5c", "#8a9a2b")
_OTHER_KERNELS, _PYTHON = "other kernels", "Python and the rest"
_LONGEST_KERNEL_NAME, _LONGEST_FAILURE = 20, 46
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
    if measurement.other_version:
        return measurement.other_version.title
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
    if variables and not (measurement.changes or measurement.other_version):
        words += f" ({', '.join(f'{name}={measurement.values[name]}' for name in variables)})"
    return textwrap.wrap(" ".join(words.split()), _LABEL_CHARACTERS, max_lines=_LABEL_LINES, placeholder=" …")


def verdict(measurement: Measurement) -> tuple[str, str]:
    """The verdict in a few words, and its colour."""
    compared = standing(measurement)
    kind, speedup = compared.verdict, compared.speedup or 1
    if kind is Verdict.FASTER and compared.is_unproven:
        return f"{speedup:.3g}× {kind}{_UNPROVEN}", _AMBER
    factor = f"{max(speedup, 1 / speedup):.3g}× " * (kind in (Verdict.FASTER, Verdict.SLOWER))
    return (f"{factor}{kind}", _COLOURS[kind]) if kind else ("reference", GREY)


def _counterpart(measurement: Measurement) -> str:
    """Names what a bar is compared with. After an edit, that is not always the bar that says "reference"."""
    compared = standing(measurement)
    if compared.reference and (measurement.against_earlier or compared.reference.against_earlier):
        return f" vs {shorten(label(compared.reference), _LABEL_CHARACTERS)}"
    return ""


def draw_chart(
    measurements: Sequence[Measurement], current: Measurement | None, *, with_misses: bool = False
) -> Sketch:
    """Each problem size has its own scale. If there are many bars, only the most important are labelled."""
    groups: dict[Measurement | None, list[Measurement]] = {}
    earlier = [each for each in reversed(measurements) if each.is_earlier]
    for each in dict.fromkeys([*earlier, *measurements]):
        groups.setdefault((each.baseline or each) if each.step else None, []).append(each)
    variables = varied_variables(measurements)
    labels = {each: label_lines(each, variables) for each in _labelled(measurements, current)}
    headed = [key for key, group in groups.items() if len(groups) > 1 and labels.keys() & group]
    unlabelled = len(measurements) - len(labels)
    thin = min(_THIN_ROWS_HEIGHT / max(unlabelled, 1), 5)
    heights = dict.fromkeys(measurements, thin)
    heights |= {each: _ROW + _LABEL_LINE_HEIGHT * (len(lines) - 1) for each, lines in labels.items()}
    left = 14 + max(text_width(line) for lines in labels.values() for line in lines)

    right, top = left + _TIME_BARS + _VERDICT, _SECOND_LINE + 12.0
    right += text_width(_UNPROVEN) * any(verdict(each)[0].endswith(_UNPROVEN) for each in labels)
    right += max(text_width(_counterpart(each)) for each in labels)
    width = right + (_MISS_BARS + _MISS_TEXT) * with_misses
    colours = _part_colours(measurements)
    key = _lay_out_legend(colours, width, top)
    top = max((middle + _ROW / 2 for _, middle in key.values()), default=top)
    sketch = Sketch(width, top + _ROW * len(headed) + sum(heights.values()) + 4)
    for middle, words in zip((_ROW / 2, _SECOND_LINE), _LEGEND, strict=True):
        sketch.text(6, middle, words, FAINT)
    for part, (x, middle) in key.items():
        sketch.bar(x, x + 8, middle, 8, colours[part])
        sketch.text(x + 11, middle, shorten(part, _LONGEST_KERNEL_NAME), FAINT)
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
                sketch.bar(0, width, middle, heights[each], HIGHLIGHT)
            _draw_row(sketch, each, labels.get(each, []), colours, left, scale, middle, height)
            if misses.get(each):
                _draw_misses(sketch, misses[each], right, _MISS_BARS / max(most, 1), middle, height)
            top += heights[each]
    return sketch


def _draw_row(
    sketch: Sketch,
    row: Measurement,
    name: Sequence[str],
    colours: Mapping[str, str],
    left: float,
    scale: float,
    middle: float,
    height: float,
) -> None:
    (said, colour), end, beside = verdict(row), left, standing(row).reference_step
    if row.step:
        edge, tick = left + _TIME_BARS, left + scale * (beside or row.step).median
        low, median, high = (left + scale * time for time in row.step)
        end = max(min(high, edge), tick)
        said = f"{show_time(row.step.median)}   {said}{_counterpart(row)}"
        if colours:
            _draw_stack(sketch, row, colours, left, median, middle, 0.68 * height)
        else:
            sketch.bar(left, median, middle, 0.68 * height, colour)
        if name:
            sketch.bar(low, min(high, edge), middle, 1.4, INK)
        if name and high > edge + 1:
            sketch.text(edge - 4, middle - 1, "▸", INK)
        if name and beside:
            sketch.bar(tick - 0.7, tick + 0.7, middle, 0.9 * height, FAINT)
    elif row.error:
        said = shorten(f"{said}: {row.error.splitlines()[0].split(': ', 1)[-1]}", _LONGEST_FAILURE)
    for number, line in enumerate(name):
        below = _LABEL_LINE_HEIGHT * (number - (len(name) - 1) / 2)
        sketch.text_before(left - 6, middle + below, line, INK)
    if name:
        # The colours of a stacked bar stand for kernels, so its words take the colour of the verdict.
        sketch.text(end + 6, middle, said, colour if colour == RED or (colours and colour != GREY) else INK)


def _part_colours(measurements: Sequence[Measurement]) -> dict[str, str]:
    """The colour of each part of a stacked bar. It is empty if no step has several kernels."""
    if all(len(each.kernels) < 2 for each in measurements):
        return {}
    times: dict[str, float] = {}
    for kernel in (kernel for each in measurements for kernel in each.kernels):
        times.setdefault(kernel.name, kernel.time.median * kernel.launches)
    longest = sorted(times, key=times.__getitem__)[-len(_KERNEL_COLOURS) :]
    colours = dict(zip((name for name in times if name in longest), _KERNEL_COLOURS, strict=False))
    return colours | ({_OTHER_KERNELS: "#6f7b8a"} if len(times) > len(colours) else {}) | {_PYTHON: GREY}


def _lay_out_legend(parts: Iterable[str], width: float, top: float) -> dict[str, tuple[float, float]]:
    """The left end and the middle of each part's entry in the legend, in as many lines as it takes."""
    places, x, middle = {}, 6.0, top + _LABEL_LINE_HEIGHT / 2 - 3
    for part in parts:
        length = 23 + text_width(shorten(part, _LONGEST_KERNEL_NAME))
        if x + length > width:
            x, middle = 6, middle + _LABEL_LINE_HEIGHT + 2
        places[part], x = (x, middle), x + length
    return places


def _draw_stack(
    sketch: Sketch,
    row: Measurement,
    colours: Mapping[str, str],
    left: float,
    right: float,
    middle: float,
    height: float,
) -> None:
    """Medians do not add up exactly, so the parts are scaled to fill the step's bar."""
    assert row.step is not None
    times = dict.fromkeys(colours, 0.0)
    for kernel in row.kernels:
        times[kernel.name if kernel.name in colours else _OTHER_KERNELS] += (
            kernel.time.median * kernel.launches
        )
    times[_PYTHON] = max(row.step.median - sum(times.values()), 0)
    scale = (right - left) / sum(times.values())
    for part, time in times.items():
        if time:
            sketch.bar(left, left + scale * time, middle, height, colours[part], f"{part}: {show_time(time)}")
            left += scale * time


def _misses(measurement: Measurement) -> dict[str, float]:
    """The misses of the whole step at each level. The warp model has no cache, so it gives sectors."""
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


def _labelled(measurements: Sequence[Measurement], current: Measurement | None) -> set[Measurement]:
    if len(measurements) <= _MOST_LABELLED:
        return set(measurements)
    reference = measurements[0]
    ranked = [each for each in measurements if each.baseline is reference and each.may_win]
    ranked.sort(key=lambda each: each.step.median if each.step else math.inf)
    versions = [each for each in measurements if each.other_version]
    return {reference, *versions, *ranked[:3], *measurements[-8:], current or reference}


def _full_scale(group: Sequence[Measurement]) -> float:
    """The time at the right edge. A wide spread is cut there, or it would squeeze all the bars."""
    steps = [each.step for each in group if each.step]
    ticks = [beside for each in group if (beside := standing(each).reference_step)]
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
