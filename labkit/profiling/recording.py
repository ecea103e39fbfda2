"""Times a configuration in turn with its baseline, and keeps what the rows and the panel need."""

import linecache
import math
import re
import time
from collections.abc import Iterable, Sequence
from typing import Any

from labkit.profiling.accuracy import errors, judge
from labkit.profiling.comparison import Agreement, same_size
from labkit.profiling.field_records import describe_field
from labkit.profiling.isolation import Guard, Sandbox
from labkit.profiling.knobs import KNOBS, Traits
from labkit.profiling.measurement import Accuracy, KernelRecord, Measurement, Source, Timing, described
from labkit.profiling.trial import Trial
from labkit.runtime.program import Program

_ROUNDS = 5
_FEWEST_ROUNDS = 3
_PATIENCE_SECONDS = 1.0
_MOST_FIELDS_DRAWN = 12


def measure(
    sandbox: Sandbox,
    guard: Guard,
    changes: dict[str, Any],
    pinned: dict[str, Any],
    baselines: Iterable[Measurement],
) -> tuple[Measurement, Traits]:
    trial = Trial(sandbox, guard, pinned | changes)
    outcome = trial.outcome
    baseline = next((each for each in baselines if same_size(each.shapes, outcome.shapes)), None)
    drawn = list(outcome.fields.items())[:_MOST_FIELDS_DRAWN]
    fields = tuple(
        describe_field(name, field, outcome.result.get(name), outcome.activity) for name, field in drawn
    )
    exact, accuracy_error = _unquantized_twin(sandbox, guard, pinned | changes, trial)
    own = errors(outcome.result, exact.outcome.result) if exact else {}
    trials, agreement, is_coarser = [trial], Agreement(), False
    if baseline is not None:
        trials.append(Trial(sandbox, guard, baseline.pinned | baseline.changes))
        theirs = baseline.accuracy.errors if baseline.accuracy else {}
        agreement, is_coarser = judge(outcome.result, trials[1].outcome.result, own, theirs)
    trials += [exact] if exact else []
    step, *others = time_in_turn(trials)
    baseline_step = None
    if baseline is not None:
        baseline_step = others[0]
        baseline.retake(baseline_step, {name: Timing.of(s) for name, s in trials[1].launch_seconds.items()})
    accuracy = Accuracy(own, step, exact.outcome.memory_bytes, others[-1], is_coarser) if exact else None
    knobs = {name: changes.get(name, knob.as_written(trial.config)) for name, knob in KNOBS.items()}
    measurement = Measurement(
        changes=changes,
        pinned=pinned,
        values={**trial.values, **knobs},
        step=step,
        baseline=baseline,
        baseline_step=baseline_step,
        agreement=agreement,
        accuracy=accuracy,
        accuracy_error=accuracy_error,
        memory_bytes=outcome.memory_bytes,
        shapes=outcome.shapes,
        kernels=_kernel_records(trial),
        fields=fields,
    )
    return measurement, outcome.traits


def _unquantized_twin(
    sandbox: Sandbox, guard: Guard, settings: dict[str, Any], trial: Trial
) -> tuple[Trial | None, str | None]:
    """The twin, or why there is none. It takes more memory, and its failure must not cost the row."""
    try:
        return Trial(sandbox, guard, settings, exact=True) if trial.outcome.has_bits_to_lose else None, None
    except Exception as error:
        return None, described(error)


def time_in_turn(trials: Sequence[Trial]) -> list[Timing]:
    """The time of each one's step. Their results are dropped first, to free the memory."""
    for trial in trials:
        trial.outcome.result.clear()
    started = time.perf_counter()
    for done in range(_ROUNDS):
        if done >= _FEWEST_ROUNDS and time.perf_counter() - started > _PATIENCE_SECONDS:
            break
        for trial in trials:
            trial.time_one_round()
    return [Timing.of(trial.step_seconds) for trial in trials]


def _kernel_records(trial: Trial) -> tuple[KernelRecord, ...]:
    by_name: dict[str, list[Program]] = {}
    for program in trial.launches:
        by_name.setdefault(program.name, []).append(program)
    return tuple(
        KernelRecord(
            name=name,
            sources=_sources(programs[0]),
            notes=tuple(dict.fromkeys(str(note) for each in programs for note in each.executable.notes)),
            listings=tuple(each.executable.recipe.listings for each in programs),
            cuda_c=tuple(each.executable.recipe.cuda_c for each in programs),
            time=Timing.of(trial.launch_seconds.get(name, [math.nan])),
            launches=sum(trial.launches[each] for each in programs),
            compile_ms=sum(each.compile_seconds for each in programs) * 1e3,
            compile_cached=all(each.executable.cached for each in programs),
        )
        for name, programs in by_name.items()
    )


def _sources(program: Program) -> tuple[Source, ...]:
    """Finds each function of the program's source in its file, for the line numbers that notes use."""
    files = dict.fromkeys(op.span.file for op in program.kernel.body.walk() if op.span)
    texts = {file: _unindented("".join(linecache.getlines(file))) for file in files}
    sources = []
    for function in re.split(r"\n\n(?=\S)", program.source):
        wanted = _unindented(function)
        file = next((file for file, text in texts.items() if wanted in text), "")
        lines_before = texts[file].partition(wanted)[0].count("\n") if file else 0
        sources.append(Source(file, lines_before + 1, function))
    return tuple(sources)


def _unindented(text: str) -> str:
    return "\n".join(line.strip() for line in text.splitlines())
