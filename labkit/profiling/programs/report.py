"""Where a program's time went, by kernel, loop and line, and what limits each hot loop."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from labkit.base.span import Line
from labkit.compiler.ir.remarks import Kind
from labkit.profiling.counters.counts import TaskKey
from labkit.profiling.counters.time_model.explanation import explain
from labkit.profiling.counters.time_model.prediction import Prediction, Seconds
from labkit.profiling.programs.model import FrameModel, model_frame
from labkit.profiling.programs.running import ProgramRun
from labkit.profiling.times import line_times
from labkit.profiling.times.line_times import LineTime
from labkit.runtime.program import Program
from labkit.runtime.progress import Progress

HOT_SHARE = 0.03
"""Of the time in kernels."""
_WITHOUT_VECTORS = (Kind.NOT_VECTORIZED, Kind.IN_ORDER, Kind.RACE, Kind.SERIAL_LOOP)


class LoopTime(NamedTuple):
    """A top-level loop, or the serial code between two. Only a hot one has a `why`."""

    line: Line | None
    seconds: float
    lines: Seconds[Line | None]
    time_source: str
    is_hot: bool
    why: str


class KernelTime(NamedTuple):
    name: str
    launches: int
    seconds: float
    loops: list[LoopTime]


@dataclass(frozen=True)
class Report:
    """Times are sums over the run, and the `parts` add up to it. Kernels and loops come longest first.

    `rows` has the columns of `line_times`. `ending` completes "The program ...".
    """

    script: Path
    ending: str
    frames: int
    seconds: float
    parts: Mapping[str, float]
    kernels: Sequence[KernelTime]
    rows: list[dict[str, Any]]
    notes: Sequence[str]
    accesses: Mapping[str, float]
    """As in `FrameModel`."""


def make_report(run: ProgramRun, progress: Progress) -> Report:
    model = model_frame(run.frame, progress) if run.frame else FrameModel()
    predictions = {
        key: model.predictions[place]
        for key in run.profile.tasks
        if (place := (run.programs[key.program], key.task)) in model.predictions
    }
    times = [*line_times.from_profile(run.profile, predictions), *_gpu_times(run, model)]
    parts = {"kernels": run.kernel_seconds.total(), "Python": 0.0}
    parts |= {"drawing": run.drawing_seconds, "compiling": run.compile_seconds}
    parts["Python"] = max(run.seconds - sum(parts.values()), 0)
    whole = sum(parts.values())
    rows = line_times.rows(times) + [
        {"code": f"({name})", "time_ms": 1e3 * seconds, "time_source": "timed"}
        for name, seconds in parts.items()
        if name != "kernels"
    ]
    columns = dict.fromkeys(["kernel", *line_times.COLUMNS])
    return Report(
        run.script,
        _ending(run),
        run.frames,
        whole,
        parts,
        sorted(_kernels(run, times, predictions, model), key=lambda each: -each.seconds),
        [columns | row | {"share": row["time_ms"] / 1e3 / whole} for row in rows],
        list(_notes(run, model)),
        model.accesses,
    )


def _gpu_times(run: ProgramRun, model: FrameModel) -> list[LineTime]:
    """A kernel that is not in the modelled frame has one time for all its lines."""
    on_cpu = {key.kernel for key in run.profile.tasks}
    seconds = {name: each for name, each in run.kernel_seconds.items() if name not in on_cpu}
    times = line_times.scaled_to(line_times.from_warps(model.warps), seconds)
    modelled = {each.key.kernel for each in times if each.key}
    rest = (name for name in seconds if name not in modelled)
    return times + [LineTime(TaskKey(name, 0, 0), None, None, seconds[name], "timed") for name in rest]


def _kernels(
    run: ProgramRun, times: list[LineTime], predictions: Mapping[TaskKey, Prediction], model: FrameModel
) -> Iterator[KernelTime]:
    launches = Counter[str]()
    for program, count in run.launches.items():
        launches[program.name] += count
    loops = defaultdict[str, defaultdict[Line | None, list[LineTime]]](lambda: defaultdict(list))
    for each in times:
        assert each.key is not None
        loops[each.key.kernel][each.loop].append(each)

    def loop_time(line: Line | None, own: list[LineTime]) -> LoopTime:
        lines, sources, tasks = Seconds[Line | None](), Seconds[str](), Seconds[Any]()
        for each in own:
            lines[each.line] += each.seconds
            sources[each.source] += each.seconds
            tasks[each.key] += each.seconds
        is_hot, why = lines.total() >= HOT_SHARE * run.kernel_seconds.total() > 0, ""
        if is_hot and (
            key := max(filter(predictions.__contains__, tasks), key=tasks.__getitem__, default=None)
        ):
            seconds = tasks[key] / max(run.launches[run.programs[key.program]], 1)
            found = explain([predictions[key]], seconds + model.launch_seconds * (key.task == 0))
            why = "" if found.bound == "unexplained" and not model.accesses else found.why
            why += _why_scalar(run.programs[key.program], line)
        return LoopTime(line, lines.total(), lines, max(sources, key=sources.__getitem__), is_hot, why)

    for name, own in loops.items():
        ranked = sorted((loop_time(*each) for each in own.items()), key=lambda each: -each.seconds)
        yield KernelTime(name, launches[name], sum(each.seconds for each in ranked), ranked)


def _why_scalar(program: Program, loop: Line | None) -> str:
    """The model's sentence refers to these notes, which the panel shows and a report does not."""
    remarks = (each for each in program.executable.remarks if Line.of(each.span) == loop)
    return "".join(dict.fromkeys(f" Note: {each.text}." for each in remarks if each.kind in _WITHOUT_VECTORS))


def _ending(run: ProgramRun) -> str:
    match run.error:
        case None:
            return "was stopped" if run.was_stopped else "finished"
        case KeyboardInterrupt():
            return "was interrupted"
        case SystemExit(code=int(code)):
            return f"exited with status {code}"
        case SystemExit():
            return "exited with an error"
    return f"raised {type(run.error).__name__}"


def _notes(run: ProgramRun, model: FrameModel) -> Iterator[str]:
    if run.profile.why_unsampled and run.programs:
        yield f"Lines are modelled and not sampled: {run.profile.why_unsampled}."
    if any(program.config.on_gpu for program in run.launches):
        yield "On CUDA, each launch is waited for and timed. Loops and lines are modelled, and have no cause."
    if run.frame and (model.predictions or model.warps):
        yield f"The model ran on the first launch of each kernel in frame {run.frame.number}."
    yield from model.notes
