"""The columns that say why a kernel takes its time."""

from typing import Any

from labkit.profiling.counters.counts import lane_use
from labkit.profiling.counters.time_model.explanation import Explanation, explain, thread_balance
from labkit.profiling.results.measurement import KernelRecord, Measurement
from labkit.profiling.results.verdict import standing

_EXECUTED = ("vector_ops", "gathers", "shuffles")
COLUMNS = {
    **dict.fromkeys(_EXECUTED, "Int64"),
    **dict.fromkeys(("lane_use", "thread_balance", "model_ms"), "Float64"),
    "bound": "string",
    "limit_share": "Float64",
    "why": "string",
}


def explanation_of(measurement: Measurement, kernel: KernelRecord) -> Explanation | None:
    if not (tasks := measurement.model_of(kernel.name)):
        return None
    reference, baseline = None, standing(measurement).reference
    for other in baseline.kernels if baseline else ():
        if baseline and other.name == kernel.name and (before := baseline.model_of(kernel.name)):
            reference = before, other.time.median / 1e3
    return explain(tasks, kernel.time.median / 1e3, reference)


def causes_of(measurement: Measurement, kernel: KernelRecord) -> dict[str, Any]:
    row: dict[str, Any] = {
        "lane_use": measurement.counts and lane_use(measurement.counts.tasks_of(kernel.name))
    }
    if explanation := explanation_of(measurement, kernel):
        tasks = measurement.model_of(kernel.name)
        row |= {name: round(sum(task.counts[name] for task in tasks)) for name in _EXECUTED}
        row |= {"thread_balance": thread_balance(tasks), **explanation._asdict()}
    return row
