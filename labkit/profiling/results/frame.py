"""The results frame: one row per configuration and kernel."""

import math
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from labkit.base.span import shown_file
from labkit.profiling.counters.counts import COMMON, PARTICULAR, column_types, columns_for, typed_frame
from labkit.profiling.knobs import CHOICE_DTYPES, KNOBS, show_value, shown_knobs, shown_name
from labkit.profiling.results import causes
from labkit.profiling.results.measurement import Measurement
from labkit.profiling.results.verdict import standing
from labkit.profiling.times import line_times
from labkit.profiling.workload import Expression

_MEASURED = {
    **dict.fromkeys(("time_ms", "time_iqr_ms"), "float64"),
    "launches": "Int64",
    **dict.fromkeys(("step_ms", "speedup", "compile_ms"), "float64"),
    "compile_cached": "boolean",
    "memory_bytes": "Int64",
    "matches": "boolean",
    "max_error": "float64",
    "quant_error": "float64",
    **column_types((*COMMON, "counter_source", "error", *PARTICULAR, "counter_error")),
    "version": "string",
    "verdict": "string",
    "differs": "string",
    **causes.COLUMNS,
    **dict.fromkeys(("match_note", "timing_note", "host", "worker"), "string"),
}
_LOOP = {"file": "string", "line": "Int64", "code": "string", **CHOICE_DTYPES, "note": "string"}
RESERVED = ("kernel", *KNOBS, "step_ms", "speedup", "matches", "match_note", "host")
"""No variable may take these columns, because `viz.machines` reads them from saved results."""
_ONLY_IF_KNOWN = (
    "quant_error",
    *PARTICULAR,
    *causes.COLUMNS,
    "counter_error",
    "match_note",
    "timing_note",
    "host",
    "worker",
)


def build_frame(measurements: Iterable[Measurement], variables: Sequence[str]) -> pd.DataFrame:
    measurements = list(measurements)
    quantized = any(each.accuracy or each.accuracy_error for each in measurements)
    rows = {each: list(_rows(each, quantized)) for each in measurements}
    known = {name for own in rows.values() for row in own for name in row if row[name] is not None}
    dtypes = {name: kind for name, kind in _MEASURED.items() if name in known or name not in _ONLY_IF_KNOWN}
    return build_details(rows, variables, dtypes, keys=())


def column_name(name: str, variables: Container[str]) -> str:
    """The name of one of the lab's columns. A variable keeps its own name, so the lab's gets a prefix."""
    return column_name(f"lab_{name}", variables) if name in variables else name


def setting_columns(measurements: Sequence[Measurement], variables: Sequence[str]) -> dict[str, str]:
    """The name of the column for each knob and variable that has one, by its key."""
    taken = set[str]().union(*(each.values for each in measurements))
    keys = (*shown_knobs(each.changes for each in measurements), *variables)
    return {key: shown_name(key, taken) for key in keys}


def build_attribution(
    measurements: Iterable[Measurement], variables: Sequence[str], by: Sequence[str]
) -> pd.DataFrame:
    """The counts of each configuration, split `by` some members of `Origin`."""
    rows = {
        each: [row | {"counter_source": each.counts.source} for row in each.counts.rows(by)]
        if each.counts
        else []
        for each in measurements
    }
    counters = columns_for(each.counts for each in rows if each.counts)
    return build_details(rows, variables, column_types([*by, *counters, "counter_source"]))


def build_loop_plans(measurements: Iterable[Measurement], variables: Sequence[str]) -> pd.DataFrame:
    """The plan that each loop of each configuration was compiled with."""
    rows = {
        each: [
            {
                "kernel": kernel.name,
                "file": shown_file(span.file),
                "line": span.line,
                "code": span.text.strip(),
            }
            | plan.choices()
            | {"tile": plan.tile and show_value("loop.tile", plan.tile), "note": "; ".join(notes) or None}
            for kernel in each.kernels
            for span, plan, notes in kernel.loop_plans
        ]
        for each in measurements
    }
    return build_details(rows, variables, _LOOP, keys=_LOOP)


def build_times(
    measurements: Iterable[Measurement], variables: Sequence[str], *, by_loop: bool
) -> pd.DataFrame:
    """The time of each line or loop in a step of each configuration."""
    rows = {each: line_times.rows(times_of(each), by_loop=by_loop) for each in measurements}
    return build_details(rows, variables, line_times.COLUMNS)


def times_of(measurement: Measurement) -> list[line_times.LineTime]:
    if not measurement.step:
        return []
    seconds = {each.name: each.time.median * each.launches / 1e3 for each in measurement.kernels}
    in_kernels = line_times.scaled_to(measurement.line_shares or (), seconds)
    return line_times.with_python(in_kernels, measurement.step.median / 1e3)


def build_details(
    rows: Mapping[Measurement, Iterable[Mapping[str, Any]]],
    variables: Sequence[str],
    dtypes: Mapping[str, Any],
    keys: Container[str] = ("field", "file", "line"),
) -> pd.DataFrame:
    """A frame of the kernel, the settings of each row's configuration, and then the columns in `dtypes`.

    `keys` are the columns that identify a row. They keep their names, and a setting of such a name ends in
    `_value`. Any other column gives way to a variable, as `column_name` says.
    """
    names = setting_columns(list(rows), variables)
    if any(each.other_version for each in rows):
        dtypes = {**dtypes, "version": "string"}
    settings = {
        key: f"{name}_value" if name in keys and name in dtypes else name for key, name in names.items()
    }
    columns = {name: column_name(name, settings.values()) for name in ("kernel", *dtypes)}
    whole = []
    for measurement, own in rows.items():
        shared = {settings[key]: value for key, value in _settings(measurement).items() if key in settings}
        for row in own:
            values = {"version": measurement.version, **row}
            whole.append(shared | {column: values.get(name) for name, column in columns.items()})
    types = {"kernel": "string", **{column: _dtype(key) for key, column in settings.items()}}
    return typed_frame(whole, types | {columns[name]: kind for name, kind in dtypes.items()})


def _dtype(key: str) -> str | None:
    return KNOBS[key].dtype if key in KNOBS else None


def _settings(measurement: Measurement) -> dict[str, Any]:
    def cell(key: str, value: Any) -> Any:
        is_text = isinstance(value, Expression) or (value is not None and _dtype(key) == "string")
        return show_value(key, value) if is_text else value

    return {key: cell(key, value) for key, value in measurement.values.items()}


def _rows(measurement: Measurement, quantized: bool) -> Iterator[dict[str, Any]]:
    counts = measurement.counts
    counted = {row["kernel"]: row for row in counts.rows(["kernel"])} if counts else {}
    shared: dict[str, Any] = {
        "counter_source": counts.source if counts else "off",
        "error": measurement.error,
    }
    shared["counter_error"] = measurement.counter_error
    if measurement.host:
        shared |= {"host": measurement.host.name, "worker": measurement.host.worker}
    compared = standing(measurement)
    shared["verdict"] = compared.verdict and compared.verdict.value
    if measurement.step:
        is_added = measurement.other_version and not measurement.is_earlier
        shared["differs"] = ", ".join(compared.differing) or None
        shared |= {"step_ms": measurement.step.median, "speedup": compared.speedup}
        shared |= {
            "memory_bytes": None if is_added else measurement.memory_bytes,
            **compared.agreement._asdict(),
        }
        shared |= {"match_note": compared.match_note, "timing_note": measurement.timing_note}
        if quantized:
            unknown = math.nan if measurement.accuracy_error else 0.0
            shared["quant_error"] = measurement.accuracy.error if measurement.accuracy else unknown
    if not measurement.kernels:
        yield shared
    for kernel in measurement.kernels:
        yield shared | {
            **counted.get(kernel.name, {}),
            **causes.causes_of(measurement, kernel),
            "kernel": kernel.name,
            "time_ms": kernel.time.median,
            "time_iqr_ms": kernel.time.iqr,
            "launches": kernel.launches,
            "compile_ms": kernel.compile_ms,
            "compile_cached": kernel.compile_cached,
        }
