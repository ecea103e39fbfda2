"""What the panel shows of one measurement, as HTML and pictures. All of the user's text is escaped here."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from html import escape
from typing import Any

import numpy as np
import pandas as pd
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

from labkit.profiling.counters.counts import COMMON, PARTICULAR, Counts
from labkit.profiling.experiment import Experiment
from labkit.profiling.field_records import FieldRecord
from labkit.profiling.frame import build_frame
from labkit.profiling.knobs import KNOBS
from labkit.profiling.measurement import KernelRecord, Measurement
from labkit.viz.chart import label, show_time, verdict
from labkit.viz.heat import Heat
from labkit.viz.picture import INK, Picture, new_figure, show_bytes, show_count, to_picture

_MOST_CONFIGURATIONS_IN_TABLE = 40
_LONGEST_LISTING = 200_000
_MEASURED = ("time_ms", "time_iqr_ms", "step_ms", "speedup", "matches")
_DETAILS = ("memory_bytes", "compile_ms", "compile_cached")
_COUNTED, _DULL_WHEN_ZERO = (*COMMON, *PARTICULAR), ("atomics", *PARTICULAR)


def hint(text: str) -> str:
    return f'<div class="labkit-hint">{escape(text)}</div>'


def problem(text: str) -> str:
    return f'<pre class="labkit-problem">{escape(text)}</pre>'


def summary_html(measurement: Measurement) -> str:
    """One sentence on a configuration, or its error."""
    if measurement.step is None:
        return problem(f"{label(measurement)} failed. {measurement.error}")
    text = f"{show_time(measurement.step.median)} per step"
    if measurement.baseline and measurement.baseline_step:
        whose = "for " * bool(measurement.baseline.changes) + label(measurement.baseline)
        beside = f"{show_time(measurement.baseline_step.median)} {whose}"
        text += f", against {beside}: {verdict(measurement)[0]}"
    if not measurement.agreement.matches and not (measurement.accuracy and measurement.accuracy.is_coarser):
        return problem(f"{label(measurement)}: {text}, by up to {measurement.agreement.max_error:.3g}.")
    uncounted = problem(f"No counters: {measurement.counter_error}") if measurement.counter_error else ""
    return f"<b>{escape(label(measurement))}</b>: {escape(text)}.{uncounted}"


def counting_html(text: str, share: float | None) -> str:
    bar = "<progress></progress>" if share is None else f'<progress value="{share:.2f}"></progress>'
    return f"{bar} {escape(text)}. An interrupt keeps the times."


def source_html(kernels: Sequence[KernelRecord], counts: Counts | None = None) -> str:
    """With the line numbers that the notes refer to, and beside them each line's share of the misses."""
    sources = dict.fromkeys(source for kernel in kernels for source in kernel.sources)
    heat = Heat(counts) if counts else None
    pieces = []
    for file, first_line, text in sources:
        formatter = HtmlFormatter(linenos="inline", linenostart=first_line, linespans="labkit-line")
        markup = highlight(text, PythonLexer(), formatter)
        pieces.append(heat.with_gutter(markup, file) if heat else markup)
    return "".join(pieces) + (hint(heat.legend) if heat else "") or hint("The step launches no kernel.")


def notes_html(kernels: Sequence[KernelRecord]) -> str:
    return chosen_notes_html(kernels, lambda _: True) or hint("The compiler has no notes.")


def chosen_notes_html(kernels: Sequence[KernelRecord], is_chosen: Callable[[str], bool]) -> str:
    notes = [
        f"<li><code>{escape(each.name)}</code> {_with_code(note)}</li>"
        for each in kernels
        for note in merge_notes(filter(is_chosen, each.notes))
    ]
    return f'<ul class="labkit-notes">{"".join(notes)}</ul>' if notes else ""


def merge_notes(notes: Iterable[str]) -> list[str]:
    """In the order of the source. A note that several lines share appears once."""
    lines_of: dict[str, list[int]] = {}
    for note in notes:
        placed = re.fullmatch(r"line (\d+): (.*)", note, re.DOTALL)
        lines_of.setdefault(placed[2] if placed else note, []).extend([int(placed[1])] if placed else [])
    merged = []
    for lines, text in sorted((sorted(set(lines)), text) for text, lines in lines_of.items()):
        place = f"line{'s' * (len(lines) > 1)} {', '.join(map(str, lines))}: "
        merged.append(place * bool(lines) + text)
    return merged


def _with_code(note: str) -> str:
    return re.sub("`([^`]+)`", r"<code>\1</code>", escape(note))


def is_on_caching(note: str) -> bool:
    return "block_local:" in note or "mesh_local:" in note


def block_local_html(measurement: Measurement, why_inert: str) -> str:
    """The compiler's notes give a footprint or a refusal. Where it has none, this says why."""
    notes = chosen_notes_html(measurement.kernels, is_on_caching)
    if notes or measurement.error or "bls" not in measurement.changes:
        return notes
    return hint(f"Nothing is cached: {why_inert or 'no loop has blocks or patches that reuse a field'}.")


def listing_html(text: str) -> str:
    cut = hint(f"Only the first {_LONGEST_LISTING:,} characters are shown.") * (len(text) > _LONGEST_LISTING)
    return f'<pre class="labkit-listing">{escape(text[:_LONGEST_LISTING])}</pre>{cut}'


def table_html(experiment: Experiment, current: Measurement | None = None) -> str:
    """The latest rows of the results, without the columns that say nothing."""
    every = experiment.measurements
    latest = {every[0], current, *every[-_MOST_CONFIGURATIONS_IN_TABLE:]}
    shown = [each for each in every if each in latest]
    frame = build_frame(shown, experiment.variables)
    varied = [name for name in KNOBS if name == "layout" or any(name in each.changes for each in shown)]
    troubles = ["max_error"] * any(each.agreement.max_error for each in shown)
    troubles += ["quant_error"] * ("quant_error" in frame)
    troubles += ["error"] * any(each.error for each in shown)
    repeated = ["launches"] * any(kernel.launches > 1 for each in shown for kernel in each.kernels)
    counted = [name for name in _COUNTED if name in frame and frame[name].notna().any()]
    counted = [name for name in counted if name not in _DULL_WHEN_ZERO or frame[name].any()]
    counted += ["counter_source"] * bool(counted)
    columns = [
        "kernel",
        *varied,
        *experiment.variables,
        *repeated,
        *_MEASURED,
        *troubles,
        *counted,
        *_DETAILS,
        *["host"] * ("host" in frame),
    ]
    owners = [each for each in shown for _ in each.kernels or (None,)]
    rows = ["<thead><tr>", *(f"<th>{escape(name)}</th>" for name in columns), "</tr></thead><tbody>"]
    for owner, *values in zip(owners, *(frame[name].tolist() for name in columns), strict=True):
        rows.append('<tr class="labkit-current">' if owner is current else "<tr>")
        rows += (f"<td>{escape(_cell_text(*pair))}</td>" for pair in zip(columns, values, strict=True))
        rows.append("</tr>")
    cut = hint(f"{len(shown)} of {len(every)} configurations; .results has all.") * (len(shown) < len(every))
    return f"<table>{''.join(rows)}</tbody></table>{cut}"


def _cell_text(column: str, value: Any) -> str:
    if pd.isna(value) is True:
        return "auto" if column == "block_dim" else ""
    if column in ("memory_bytes", "dram_bytes"):
        return show_bytes(value)
    if column in _COUNTED:
        return f"{value:.0%}" if column == "line_use" else show_count(value)
    if isinstance(value, float) and column in (*_MEASURED, *_DETAILS, "max_error", "quant_error"):
        return f"{value:.3g}" if value < 100 else f"{value:,.0f}"
    return str(value).partition(":" if column == "error" else "\n")[0][:80]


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
    axes.set_title(f"{field.name} after one step{remarks}", size=9, color=INK, parse_math=False)
    return to_picture(figure)
