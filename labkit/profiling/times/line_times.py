"""Shares a kernel's time among its loops and lines, by samples if there are enough, else by the model."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal, NamedTuple

from labkit.base.span import Line, shown_file
from labkit.profiling.counters.counts import TaskCounts, TaskKey
from labkit.profiling.counters.time_model.prediction import Prediction, Seconds
from labkit.profiling.times.profiler import Profile

FEWEST_SAMPLES = 20
COLUMNS = {
    "file": "string",
    "line": "Int64",
    "code": "string",
    "time_ms": "float64",
    "share": "float64",
    "time_source": "string",
}
"""They follow `kernel`."""
PYTHON = "(Python)"

Source = Literal["sampled", "modelled", "timed"]


class LineTime(NamedTuple):
    """The time of a `line` within one task. The time in Python has no `key`."""

    key: TaskKey | None
    loop: Line | None
    line: Line | None
    seconds: float
    source: Source
    loop_source: Source = "timed"


def from_profile(profile: Profile, model: Mapping[TaskKey, Prediction]) -> Iterator[LineTime]:
    """A loop with neither samples nor a prediction has all its time on its first line."""
    for key, (loop, seconds, samples) in profile.tasks.items():
        source: Source = "timed"
        weights: Mapping[Line | None, float] = {loop: 1}
        if samples.total() >= FEWEST_SAMPLES:
            source, weights = "sampled", samples
        elif key in model and (modelled := model[key].line_seconds()):
            source, weights = "modelled", modelled
        whole = sum(weights.values())
        yield from (LineTime(key, loop, at, seconds * part / whole, source) for at, part in weights.items())


def from_warps(tasks: Mapping[TaskKey, TaskCounts]) -> Iterator[LineTime]:
    """The ops that a GPU's warps issue, as times in an arbitrary unit."""
    for key, task in tasks.items():
        for span, work in task.issued_work.items():
            loop = Line.of(task.span)
            yield from [LineTime(key, loop, Line.of(span) or loop, work, "modelled", "modelled")] * bool(work)


def scaled_to(times: Iterable[LineTime], kernel_seconds: Mapping[str, float]) -> list[LineTime]:
    """The same shares of each kernel, of a time that was measured without sampling."""
    kept = [(each.key.kernel, each) for each in times if each.key and each.key.kernel in kernel_seconds]
    totals = Seconds[str]()
    for kernel, each in kept:
        totals[kernel] += each.seconds
    return [
        each._replace(seconds=each.seconds * kernel_seconds[kernel] / totals[kernel])
        for kernel, each in kept
        if totals[kernel]
    ]


def with_python(times: list[LineTime], whole_seconds: float) -> list[LineTime]:
    """What the kernels leave of the whole is spent in Python."""
    rest = max(whole_seconds - sum(each.seconds for each in times), 0)
    return [*times, LineTime(None, None, None, rest, "timed")]


def rows(times: list[LineTime], *, by_loop: bool = False) -> list[dict[str, Any]]:
    """One for each kernel and line, or loop, in the order of the source. Its source is that of most of it."""
    groups: dict[tuple[str | None, Line | None], Seconds[Source]] = {}
    for each in times:
        place = each.key and each.key.kernel, each.loop if by_loop else each.line
        groups.setdefault(place, Seconds())[each.loop_source if by_loop else each.source] += each.seconds
    kernels = list(dict.fromkeys(kernel for kernel, _ in groups))
    whole = sum(each.seconds for each in times) or 1
    return [
        {"kernel": kernel, "code": PYTHON if kernel is None else None}
        | ({"file": shown_file(line.file), "line": line.number, "code": line.code} if line else {})
        | {"time_ms": 1e3 * parts.total(), "share": parts.total() / whole}
        | {"time_source": max(parts, key=parts.__getitem__)}
        for (kernel, line), parts in sorted(
            groups.items(), key=lambda g: (kernels.index(g[0][0]), g[0][1] or ())
        )
    ]
