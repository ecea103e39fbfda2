"""The panel's table of results."""

from html import escape
from typing import Any

import pandas as pd

from labkit.profiling.counters.counts import COMMON, PARTICULAR
from labkit.profiling.experiment import Experiment
from labkit.profiling.knobs import KNOBS, shown_name
from labkit.profiling.results.frame import build_frame, column_name
from labkit.profiling.results.measurement import Measurement
from labkit.profiling.results.verdict import standing
from labkit.viz.panel.views import hint
from labkit.viz.text import shorten, show_bytes, show_count

_MOST_CONFIGURATIONS_IN_TABLE = 40
_LONGEST_NOTE = 48
_MEASURED = ("time_ms", "time_iqr_ms", "step_ms", "speedup", "verdict", "matches")
_CAUSES = ("bound", "model_ms", "vector_ops", "gathers", "shuffles", "lane_use", "thread_balance")
_NOTES = ("match_note", "timing_note")
_DETAILS = ("memory_bytes", "compile_ms", "compile_cached")
_COUNTED, _DULL_WHEN_ZERO = (*COMMON, *PARTICULAR), ("atomics", *PARTICULAR)


def table_html(experiment: Experiment, current: Measurement | None = None) -> str:
    """The latest rows of the results, without the columns that are empty or never vary."""
    every = experiment.measurements
    latest = {every[0], current, *every[-_MOST_CONFIGURATIONS_IN_TABLE:]}
    shown = [each for each in every if each in latest]
    frame, variables = build_frame(shown, ()), experiment.variables
    keys = [key for key in KNOBS if key == "layout" or any(key in each.changes for each in shown)]
    varied = [shown_name(key, experiment.as_written) for key in keys]
    troubles = ["max_error"] * any(standing(each).agreement.max_error for each in shown)
    troubles += ["quant_error"] * ("quant_error" in frame)
    troubles += ["error"] * any(each.error for each in shown)
    troubles += [name for name in _NOTES if name in frame]
    repeated = ["launches"] * any(kernel.launches > 1 for each in shown for kernel in each.kernels)
    counted = [name for name in _COUNTED if name in frame and frame[name].notna().any()]
    counted = [name for name in counted if name not in _DULL_WHEN_ZERO or frame[name].any()]
    counted += ["counter_source"] * bool(counted)
    causes = [name for name in _CAUSES if name in frame]
    owners = [each for each in shown for _ in each.kernels or (None,)]
    columns = {"kernel": [_cell_html("kernel", each) for each in frame["kernel"]]}
    if any(each.other_version for each in shown):
        columns[column_name("version", variables)] = [_cell_html("", each.version) for each in owners]
    for name in varied:
        columns[name] = [_cell_html(name, "auto" if pd.isna(each) else each) for each in frame[name]]
    columns |= {name: [_cell_html("", each.values.get(name)) for each in owners] for name in variables}
    for name in (
        *repeated,
        *_MEASURED,
        *troubles,
        *causes,
        *counted,
        *_DETAILS,
        *["host"] * ("host" in frame),
    ):
        columns[column_name(name, variables)] = [_cell_html(name, each) for each in frame[name].tolist()]
    rows = ["<thead><tr>", *(f"<th>{escape(name)}</th>" for name in columns), "</tr></thead><tbody>"]
    for owner, *cells in zip(owners, *columns.values(), strict=True):
        rows += ['<tr class="labkit-current">' if owner is current else "<tr>", *cells, "</tr>"]
    cut = hint(f"{len(shown)} of {len(every)} configurations; .results has all.") * (len(shown) < len(every))
    return f"<table>{''.join(rows)}</tbody></table>{cut}"


def _cell_html(column: str, value: Any) -> str:
    if column in (*_NOTES, "error") and isinstance(value, str):
        return f'<td class="labkit-note" title="{escape(value)}">{escape(shorten(value, _LONGEST_NOTE))}</td>'
    return f"<td>{escape(_cell_text(column, value))}</td>"


def _cell_text(column: str, value: Any) -> str:
    if pd.isna(value) is True:
        return ""
    if column in ("memory_bytes", "dram_bytes"):
        return show_bytes(value)
    if column in ("line_use", "lane_use", "thread_balance"):
        return f"{value:.0%}"
    if column in (*_COUNTED, "vector_ops", "gathers", "shuffles"):
        return show_count(value)
    if isinstance(value, float) and column in (*_MEASURED, *_DETAILS, "model_ms", "max_error", "quant_error"):
        return f"{value:.3g}" if value < 100 else f"{value:,.0f}"
    return str(value).partition("\n")[0][:80]
