"""The results frame: one row per configuration and kernel."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pandas as pd

from labkit.profiling.counters.counts import COMMON, PARTICULAR, column_types, columns_for, typed_frame
from labkit.profiling.knobs import KNOBS
from labkit.profiling.results.measurement import Measurement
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
    **dict.fromkeys(("match_note", "timing_note", "host", "worker"), "string"),
}
_CONFIGURATION = {
    "kernel": "string",
    **dict.fromkeys(KNOBS, "string"),
    "block_dim": "Int64",
    "threads": "Int64",
}
COLUMNS = (*_CONFIGURATION, *_MEASURED)
_ONLY_IF_KNOWN = ("quant_error", *PARTICULAR, "counter_error", "match_note", "timing_note", "host", "worker")


def build_frame(measurements: Iterable[Measurement], variables: Sequence[str]) -> pd.DataFrame:
    measurements = list(measurements)
    quantized = any(each.accuracy or each.accuracy_error for each in measurements)
    rows = [row for measurement in measurements for row in _rows(measurement, quantized)]
    dtypes = {**_CONFIGURATION, **dict.fromkeys(variables), **_MEASURED}
    unknown = [name for name in _ONLY_IF_KNOWN if all(row.get(name) is None for row in rows)]
    return typed_frame(rows, {name: kind for name, kind in dtypes.items() if name not in unknown})


def build_attribution(
    measurements: Iterable[Measurement], variables: Sequence[str], by: Sequence[str]
) -> pd.DataFrame:
    """The counts of each configuration, split `by` some members of `Origin`."""
    counted = {each: each.counts for each in measurements if each.counts}
    columns = {f"{name}_value" if name in by else name: name for name in (*KNOBS, *variables)}
    rows = [
        {column: _settings(each)[name] for column, name in columns.items()}
        | row
        | {"counter_source": counts.source}
        for each, counts in counted.items()
        for row in counts.rows(by)
    ]
    counters = column_types([*by, *columns_for(counted.values()), "counter_source"])
    return typed_frame(
        rows, _CONFIGURATION | {column: _CONFIGURATION.get(column) for column in columns} | counters
    )


def _settings(measurement: Measurement) -> dict[str, Any]:
    return {
        name: str(each) if isinstance(each, Expression) else each for name, each in measurement.values.items()
    }


def _rows(measurement: Measurement, quantized: bool) -> Iterator[dict[str, Any]]:
    # Only variables with a column of their own may pass: a cell is free to assign `error` or `loads`.
    shared = {
        name: value for name, value in _settings(measurement).items() if name in KNOBS or name not in COLUMNS
    }
    counts = measurement.counts
    counted = {row["kernel"]: row for row in counts.rows(["kernel"])} if counts else {}
    shared |= {"counter_source": counts.source if counts else "off", "error": measurement.error}
    shared["counter_error"] = measurement.counter_error
    if measurement.host:
        shared |= {"host": measurement.host.name, "worker": measurement.host.worker}
    if measurement.step:
        shared |= {"step_ms": measurement.step.median, "speedup": measurement.speedup}
        shared |= {"memory_bytes": measurement.memory_bytes, **measurement.agreement._asdict()}
        shared |= {"match_note": measurement.match_note, "timing_note": measurement.timing_note}
        if quantized:
            unknown = math.nan if measurement.accuracy_error else 0.0
            shared["quant_error"] = measurement.accuracy.error if measurement.accuracy else unknown
    if not measurement.kernels:
        yield shared
    for kernel in measurement.kernels:
        yield shared | {
            **counted.get(kernel.name, {}),
            "kernel": kernel.name,
            "time_ms": kernel.time.median,
            "time_iqr_ms": kernel.time.iqr,
            "launches": kernel.launches,
            "compile_ms": kernel.compile_ms,
            "compile_cached": kernel.compile_cached,
        }
