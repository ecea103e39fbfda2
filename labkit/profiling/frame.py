"""The results frame: one row per configuration and kernel."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pandas as pd

from labkit.profiling.knobs import KNOBS
from labkit.profiling.measurement import Measurement
from labkit.profiling.subjects import Expression

_MEASURED = {
    **dict.fromkeys(("time_ms", "time_iqr_ms"), "float64"),
    "launches": "Int64",
    **dict.fromkeys(("step_ms", "speedup", "compile_ms"), "float64"),
    "compile_cached": "boolean",
    "memory_bytes": "Int64",
    "matches": "boolean",
    "max_error": "float64",
    **dict.fromkeys(("loads", "stores", "atomics", "l1_misses", "l2_misses", "llc_misses"), "Int64"),
    "dram_bytes": "Int64",
    "line_use": "Float64",
    **dict.fromkeys(("counter_source", "error"), "string"),
}
_CONFIGURATION = {
    "kernel": "string",
    **dict.fromkeys(KNOBS, "string"),
    "block_dim": "Int64",
    "threads": "Int64",
}
COLUMNS = (*_CONFIGURATION, *_MEASURED)


def build_frame(measurements: Iterable[Measurement], variables: Sequence[str]) -> pd.DataFrame:
    rows = [row for measurement in measurements for row in _rows(measurement)]
    dtypes = {**_CONFIGURATION, **dict.fromkeys(variables), **_MEASURED}
    return pd.DataFrame(
        {name: _column([row.get(name) for row in rows], kind) for name, kind in dtypes.items()}
    )


def _column(values: list[Any], dtype: Any) -> "pd.Series[Any]":
    return pd.Series(
        [str(value) if isinstance(value, Expression) else value for value in values], dtype=dtype
    )


def _rows(measurement: Measurement) -> Iterator[dict[str, Any]]:
    # Only variables with a column of their own may pass: a cell is free to assign `error` or `loads`.
    shared = {
        name: value for name, value in measurement.values.items() if name in KNOBS or name not in COLUMNS
    }
    shared |= {"counter_source": "off", "error": measurement.error}
    if measurement.step:
        shared |= {"step_ms": measurement.step.median, "speedup": measurement.speedup}
        shared |= {"memory_bytes": measurement.memory_bytes, **measurement.agreement._asdict()}
    if not measurement.kernels:
        yield shared
    for kernel in measurement.kernels:
        yield shared | {
            "kernel": kernel.name,
            "time_ms": kernel.time.median,
            "time_iqr_ms": kernel.time.iqr,
            "launches": kernel.launches,
            "compile_ms": kernel.compile_ms,
            "compile_cached": kernel.compile_cached,
        }
