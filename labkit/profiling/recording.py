"""Times a configuration in turn with its baseline, and keeps what the rows and the panel need."""

import linecache
import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

from labkit.profiling.knobs import KNOBS, Traits
from labkit.profiling.results.field_records import describe_field
from labkit.profiling.results.measurement import (
    Accuracy,
    Evidence,
    Findings,
    KernelRecord,
    Measurement,
    Source,
    Timing,
    described,
)
from labkit.profiling.results.mesh_records import describe_mesh
from labkit.profiling.sandbox.chunks import Budget
from labkit.profiling.sandbox.isolation import Guard, Sandbox
from labkit.profiling.timing import time_in_turn, timing_note
from labkit.profiling.trial import Trial
from labkit.profiling.verdicts.accuracy import Errors, errors
from labkit.profiling.verdicts.comparison import same_size
from labkit.profiling.verdicts.judging import Judge, evidence_of
from labkit.profiling.verdicts.pairing import pair_results, results_that_count
from labkit.profiling.verdicts.pieces import Result
from labkit.runtime.program import Program

_MOST_FIELDS_DRAWN, _MOST_MESHES_DRAWN = 12, 4


def measure(
    sandbox: Sandbox,
    guard: Guard,
    changes: dict[str, Any],
    pinned: dict[str, Any],
    baselines: Iterable[Measurement],
) -> tuple[Measurement, Traits]:
    """Compares the row with the first of the `baselines` that has its problem size, if any has."""
    trial = Trial(sandbox, guard, pinned | changes)
    outcome, launches = trial.outcome, trial.launches
    # Another version may have padded a field, which only its results can tell.
    baseline = next(
        (
            it
            for it in baselines
            if it.other_version is not trial.version or same_size(it.shapes, outcome.shapes)
        ),
        None,
    )
    knobs = {name: changes.get(name, knob.as_written(trial.config)) for name, knob in KNOBS.items()}
    row = Measurement(changes, {**trial.values, **knobs}, baseline=baseline, pinned=pinned)
    row.memory_bytes, row.shapes = outcome.memory_bytes, outcome.shapes
    row.set_up_kernels = trial.set_up_kernels

    also = [*(baseline.evidence.changed if baseline else ()), *trial.returned_names]
    results = outcome.results(also, as_copies=bool(baseline or outcome.has_bits_to_lose))
    row.fields = tuple(
        describe_field(name, field, results.get(name), outcome.activity)
        for name, field in list(outcome.fields.items())[: 0 if trial.returned_names else _MOST_FIELDS_DRAWN]
    )
    row.meshes = tuple(describe_mesh(*each) for each in list(trial.meshes.items())[:_MOST_MESHES_DRAWN])
    results = results_that_count(trial, results)
    row.evidence = evidence_of(trial, results)
    row.findings = Findings(why_unproven=row.evidence.why_unproven)
    is_quantized = outcome.has_bits_to_lose and not trial.returned_names
    exact, own = _unquantized_twin(sandbox, guard, row, results) if is_quantized else (None, {})
    reference, judge, is_coarser = None, None, False
    if baseline:
        budget = None if trial.can_undo else Budget(0)  # Both will be set up again.
        reference = Trial(sandbox, guard, baseline.pinned | baseline.changes, budget=budget)
        if pair := pair_results(trial, results, reference):
            judge = Judge(row, own, trial, reference, pair)
        else:
            reference.release()
            row.baseline = baseline = reference = None
        del pair
    results.clear()  # They would keep the fields in memory.
    if judge:
        row.agreement, row.findings, is_coarser = judge.verdict()
        row.evidence = Evidence()  # Only a baseline's is needed again.

    trials = [each for each in (trial, reference, exact) if each]
    if baseline and not baseline.host:  # A worker's baseline may have been timed on another machine.
        row.step, *others = time_in_turn(trials, baseline.step_after_adding)
    else:
        row.step, *others = time_in_turn(trials)
    row.kernels, row.timing_note = _kernel_records(launches, trial), timing_note(trial, reference)
    if baseline and reference:
        row.baseline_step = others[0]
        if not baseline.host:
            baseline.add_times(others[0], reference.launch_times())
    if exact:
        row.accuracy = Accuracy(own, row.step, exact.outcome.memory_bytes, others[-1], is_coarser)
    return row, outcome.traits


def _unquantized_twin(
    sandbox: Sandbox, guard: Guard, row: Measurement, results: Mapping[str, Result]
) -> tuple[Trial | None, Errors]:
    """Runs the row unquantized, and returns that trial and the errors of `results`.

    A failure is only noted.
    """
    try:
        exact = Trial(sandbox, guard, row.pinned | row.changes, exact=True)
        compared = results.keys() - (exact.outcome.effects.python_values - exact.outcome.effects.computed)
        found = errors({name: results[name] for name in results if name in compared}, exact.outcome.results())
    except Exception as error:
        row.accuracy_error = described(error)
        return None, {}
    if not exact.can_undo:
        exact.release()
    return exact, found


def _kernel_records(launches: Mapping[Program, int], trial: Trial) -> tuple[KernelRecord, ...]:
    """A record for each kernel. `launches` are those of the trial's first step, which compiled them."""
    by_name: dict[str, list[Program]] = {}
    for program in launches:
        by_name.setdefault(program.name, []).append(program)
    return tuple(
        KernelRecord(
            name=name,
            sources=_sources(programs[0]),
            remarks=(
                *dict.fromkeys(remark for each in programs for remark in each.executable.remarks),
                *(remark for remark in trial.fused_remarks if remark.get("kernel") == name),
            ),
            listings=tuple(each.executable.recipe.listings for each in programs),
            cuda_c=tuple(each.executable.recipe.cuda_c for each in programs),
            time=Timing.of(trial.launch_seconds.get(name, [math.nan])),
            launches=sum(launches[each] for each in programs),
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
