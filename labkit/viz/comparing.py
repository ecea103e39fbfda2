"""Results from several machines in one chart."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from labkit.profiling.knobs import key_of, show_value
from labkit.viz.picture import BLUE, FAINT, GREEN, INK, ORANGE, RED, Picture
from labkit.viz.sketch import Sketch, text_width
from labkit.viz.text import shorten, show_time

_COLOURS = (BLUE, ORANGE, GREEN, "#8e6bbf", "#9c6b3d", "#d670ad", "#4bb5b0", FAINT)
_ROW, _GAP, _BARS, _WORDS = 16, 7, 300, 230
_MOST_CONFIGURATIONS, _LONGEST_LABEL, _LONGEST_LEGEND = 24, 48, 90
_START = "as written"


def machines(*unnamed: pd.DataFrame, **named: pd.DataFrame) -> Picture:
    """The time per step of each configuration, with a bar for each frame of results, or each host in one.

    Of many configurations, it shows the reference and those that some machine ranks highest.
    """
    frames = [*(("", frame) for frame in unnamed), *named.items()]
    if not frames or not all(isinstance(f, pd.DataFrame) and "as_written" in f.attrs for _, f in frames):
        raise ValueError("give results with their `attrs`, such as `lab.results` or what `load` returns")
    starts = [frame.attrs["as_written"] for _, frame in frames]
    # Each machine starts with a thread for each of its cores, which the legend gives.
    differing = {name for a in starts for b in starts for name in a if a[name] != b.get(name, a[name])}
    series = [each for name, frame in frames for each in _series(name, frame, differing - {"threads"})]
    ranks = itertools.zip_longest(*(_ranked(rows) for _, rows in series))
    firsts = [label for _, rows in series for label in list(rows)[:1]]
    shown = list(dict.fromkeys(filter(None, itertools.chain(firsts, *ranks))))
    left_out, shown = len(shown[_MOST_CONFIGURATIONS:]), shown[:_MOST_CONFIGURATIONS]
    if not shown:
        raise ValueError("these results have no row with a time")

    left = 14 + max(text_width(shorten(label, _LONGEST_LABEL)) for label in shown)
    longest = max(rows[label].step_ms for _, rows in series for label in shown if label in rows)
    width = max(left + _BARS + _WORDS, *(30 + text_width(legend) for legend, _ in series))
    top = _ROW * (len(series) + 1) + 2.0 * _GAP
    sketch = Sketch(width, top + len(shown) * (_ROW * len(series) + _GAP))
    heading = "Time per step, and the speed-up on each machine."
    sketch.text(6, _ROW / 2, heading + f" {left_out} slower ones are left out." * bool(left_out), FAINT)
    for number, ((legend, rows), colour) in enumerate(zip(series, itertools.cycle(_COLOURS))):
        sketch.bar(6, 16, _ROW * (number + 1.7), 10, colour)
        sketch.text(22, _ROW * (number + 1.7), legend, INK)
        for position, label in enumerate(shown):
            middle = top + position * (_ROW * len(series) + _GAP) + _ROW * (number + 0.5)
            if number == 0:
                words = shorten(label, _LONGEST_LABEL)
                sketch.text(left - 6 - text_width(words), middle + _ROW * (len(series) - 1) / 2, words, INK)
            if (row := rows.get(label)) is None:
                sketch.text(left, middle, "not measured", FAINT)
                continue
            end = left + _BARS * row.step_ms / longest
            sketch.bar(left, end, middle, 0.8 * _ROW, colour)
            verdict = f"{row.speedup:.3g}×" if row.matches else "result differs"
            verdict += ", unproven" * ("proves nothing" in str(row.get("match_note")))
            sketch.text(end + 6, middle, f"{show_time(row.step_ms)}   {verdict}", INK if row.matches else RED)
    return sketch.picture()


def _series(name: str, frame: pd.DataFrame, always: set[str]) -> Iterator[tuple[str, dict[str, Any]]]:
    """For each machine, its legend and its rows by their labels."""
    timed, start = frame[frame.step_ms.notna()], frame.attrs["as_written"]
    for host, rows in timed.groupby("host", sort=False) if "host" in timed else [("", timed)]:
        machine = frame.attrs.get("hosts", {}).get(host, frame.attrs)["machine"]
        parts = (
            machine["cpu"],
            f"{machine['cores']} cores",
            f"threads={start['threads']}",
            machine.get("gpu"),
        )
        title = " ".join(filter(None, (name, str(host))))
        legend = f"{title}{': ' * bool(title)}{', '.join(map(str, filter(None, parts)))}"
        yield (
            shorten(legend, _LONGEST_LEGEND),
            {_label(row, start, always): row for _, row in rows.iterrows()},
        )


def _label(row: "pd.Series[Any]", start: Mapping[str, str], always: set[str]) -> str:
    values = {name: None if pd.isna(row[name]) is True else row[name] for name in start}
    texts = {name: show_value(key_of(name, ()), value) for name, value in values.items()}
    changed = {
        name: text
        for name, text in texts.items()
        if text not in (start[name], f"{start[name]}.0") or name in always
    }
    return (
        ", ".join(text if name == "layout" else f"{name}={text}" for name, text in changed.items()) or _START
    )


def _ranked(rows: Mapping[str, Any]) -> list[str]:
    return sorted(rows, key=lambda label: (not rows[label].matches, rows[label].step_ms))
