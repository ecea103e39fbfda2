"""Decides whether a run's results are those of its baseline, and whether that proves anything."""

import math
from collections.abc import Iterable, Mapping
from functools import partial

import numpy as np

from labkit.profiling.fields import is_nameless
from labkit.profiling.knobs import KNOBS
from labkit.profiling.layout_choice import parse_layout
from labkit.profiling.results.measurement import Evidence, Findings, Measurement
from labkit.profiling.trial import Trial
from labkit.profiling.verdicts import accuracy
from labkit.profiling.verdicts.comparison import Agreement, Comparison, Criteria, distances
from labkit.profiling.verdicts.effects import KERNEL_VALUE, RETURNED
from labkit.profiling.verdicts.outputs import only
from labkit.profiling.verdicts.pairing import Pair
from labkit.profiling.verdicts.pieces import Result, side_by_side

_MOST_KEPT_VALUES = 4096  # Of one name.


def evidence_of(trial: Trial, results: Mapping[str, Result]) -> Evidence:
    outcome = trial.outcome
    computed = {name: each for name, each in results.items() if name in outcome.effects.computed}
    contents = {name: _contents(each) for name, each in computed.items() if each.dtype != object}
    informative = frozenset(name for name in contents.keys() & outcome.effects.changed if not contents[name])
    lost = [
        name for name, held in contents.items() if held == "NaN" and name not in outcome.effects.python_values
    ]
    if not (outcome.traits.kernels or trial.returned_names):
        why_unproven = "the step launches no kernel"
    elif lost or (not informative and "NaN" in contents.values()):
        why_unproven = f"{lost[0] if lost else 'the result'} is all NaN or infinite"
    elif not informative:
        why_unproven = (
            "the result is all zero" if set(contents.values()) == {"zero"} else "the step changes nothing"
        )
    else:
        why_unproven = ""
    kept = {
        name: each
        for name, each in results.items()
        if name in outcome.effects.new_in_python
        and isinstance(each, np.ndarray)
        and each.size <= _MOST_KEPT_VALUES
    }
    return Evidence(
        frozenset(outcome.effects.changed),
        informative,
        why_unproven,
        {name: it.copy() for name, it in kept.items()},
    )


def _contents(result: Result) -> str:
    """Returns `zero` or `NaN` if the result has no finite value other than zero, and otherwise nothing."""
    found = "zero"
    for values, _, _ in side_by_side(result, result):
        if (values := values[values != 0]).size:
            if np.isfinite(values).any():
                return ""
            found = "NaN"
    return found


class Judge:
    """Compares the results of the row's `trial` with those of its baseline's `reference`, given as a `pair`.

    Make it while the reference's state is as its step left it. It keeps none of the results.
    `own` are the errors that quantization causes in the row.
    """

    def __init__(
        self,
        row: Measurement,
        own: accuracy.Errors,
        trial: Trial,
        reference: Trial,
        pair: Pair,
    ) -> None:
        assert row.baseline is not None
        self._trial, self._reference, self._own = trial, reference, own
        self._theirs = row.baseline.accuracy.errors if row.baseline.accuracy else {}
        mine, other, earlier = trial.outcome, reference.outcome, row.baseline.evidence
        results, wanted, self._padded = pair
        made = [it for it in mine.made if it in results], [it for it in other.made if it in wanted]
        self._names = _pair_names(results, wanted, *made)
        self._updated = other.effects.updated

        is_same_program = trial.version is reference.version and _variables(row) == _variables(row.baseline)
        has_same_terms = is_same_program and _is_sparse(row) == _is_sparse(row.baseline)

        def criteria(name: str, own_name: str) -> Criteria:
            ours, theirs = mine.dataflow.slice_of(own_name), other.dataflow.slice_of(name)
            is_computed = name in other.effects.computed or own_name in mine.effects.computed
            only_rounding = has_same_terms and is_computed and not other.dataflow.depends_on_order
            # Python has only f64, whatever the kernels computed in.
            is_python = name in other.effects.new_in_python
            float_bytes = 4 if is_python and not (mine.is_all_f64 and other.is_all_f64) else 8
            sum_bytes = min(filter(None, (ours.sum_bytes, theirs.sum_bytes)), default=None)
            is_from_kernels = is_computed and (not is_python or name.startswith(KERNEL_VALUE))
            return Criteria(
                min(float_bytes, theirs.float_bytes) if only_rounding else float_bytes,
                sum_bytes if is_computed else None,
                theirs.inputs if is_computed else frozenset(),
                only_rounding,
                same_rounding=is_from_kernels and not (is_same_program or sum_bytes or trial.returned_names),
                is_scattered=is_computed and theirs.is_scattered,
            )

        def compare(name: str, result: Result) -> Comparison:
            theirs = self._names[name]
            return Comparison(result, wanted[theirs], partial(criteria, theirs, name))

        self._comparisons = {name: compare(name, results[name]) for name in self._names}
        self._unrepeatable = [
            name
            for name, comparison in self._comparisons.items()
            if name in earlier.kept and name != RETURNED and not comparison.agreement.matches
            if not compare(name, earlier.kept[name]).agreement.matches
        ]
        for name in self._unrepeatable:
            del self._comparisons[name]
        kept = _without_kernel_values(self._comparisons.keys() & other.effects.python_values)
        self._keeps_numbers = bool(set(kept) - {RETURNED})
        self._produced = mine.effects.changed | mine.effects.computed
        self._produced |= {name for name, theirs in self._names.items() if theirs in other.effects.changed}
        unpaired = (mine.effects.changed - self._names.keys()) | (
            other.effects.changed - set(self._names.values())
        )
        self._unpaired = sorted(unpaired & (results.keys() | wanted.keys()))
        # The names may vary from run to run, as do the keys of a dict that come from a clock.
        self._must_pair = is_same_program and other.effects.changed == earlier.changed
        self._informative = [
            name
            for name in self._comparisons
            if name in row.evidence.informative and self._names[name] in earlier.informative
        ]
        self._why_unproven = (
            row.evidence.why_unproven
            or (earlier.why_unproven and f"in the reference, {earlier.why_unproven}")
            or ("" if self._informative else "the two runs change no result of the same name")
        )

    def verdict(self) -> tuple[Agreement, Findings, bool]:
        """Finishes the comparison, which may undo both steps.

        The flag says that the row is only less accurate.
        """
        self._check_changes()
        each = {name: comparison.agreement for name, comparison in self._comparisons.items()}
        if self._must_pair:
            each |= dict.fromkeys(self._unpaired, Agreement(False, math.inf))
        agreement, is_coarser = accuracy.judge(each, self._own, self._theirs)
        wrong = {name: it for name, it in each.items() if not it.matches}
        differing = list(wrong)
        unpaired = [name for name in self._unpaired if name not in each]
        if self._keeps_numbers:  # After `n += count()`, it is enough to speak of `n`.
            differing, unpaired = (
                _without_kernel_values(differing) or differing,
                _without_kernel_values(unpaired),
            )
        findings = Findings(
            differing=tuple(differing),
            why_unproven=self._why_unproven,
            unpaired=tuple(unpaired),
            unrepeatable=tuple(self._unrepeatable),
            padded=tuple(self._padded),
            agreeing=tuple(it for it in self._informative if _can_be_output(it) and not only(wrong, [it])),
        )
        return agreement, findings, is_coarser

    def _check_changes(self) -> None:
        pending = {
            name: it for name, it in self._comparisons.items() if it.needs_start and name in self._produced
        }
        if not pending:
            return
        for trial in (self._trial, self._reference):
            if not trial.can_undo:
                trial.release()
        updated = {name for name in pending if self._names[name] in self._updated}
        starts = self._trial.start_values(updated) if updated else {}
        own_starts = {name: pending[name].values_in(starts.pop(name, None)) for name in updated}
        needed = set().union(*({self._names[name], *it.criteria.inputs} for name, it in pending.items()))
        starts = self._reference.start_values(needed)
        for name, comparison in pending.items():
            theirs, slack = self._names[name], accuracy.furthest_apart(name, self._own, self._theirs)
            own, start = own_starts.get(name), comparison.values_in(starts.get(theirs))
            if own is not None and start is not None:  # The set-ups may have rounded differently too.
                gaps = distances(own, start)
                slack += gaps[np.isfinite(gaps)].max(initial=0)
            comparison.check_against_start(starts, theirs, updated=name in updated, slack=slack)


def _can_be_output(name: str) -> bool:
    return not (name.startswith((KERNEL_VALUE, RETURNED, "outer field ")) or is_nameless(name))


def _without_kernel_values(names: Iterable[str]) -> list[str]:
    return [name for name in names if not name.startswith(KERNEL_VALUE)]


def _variables(row: Measurement) -> dict[str, str]:
    return {name: repr(value) for name, value in row.changes.items() if name not in KNOBS}


def _is_sparse(row: Measurement) -> bool:
    return parse_layout(row.values["layout"]).is_sparse


def _pair_names(
    results: Mapping[str, Result], wanted: Mapping[str, Result], made: list[str], made_there: list[str]
) -> dict[str, str]:
    """The reference's name for each result that both runs have.

    A step may not reach a field that it leaves alone, which then has a number for a name. So where both
    runs declare fields of the same shapes, such a field is paired by its place among them.
    """

    def shapes(of: Mapping[str, Result], names: Iterable[str]) -> list[tuple[int, ...]]:
        return [of[name].shape for name in names]

    names = {name: name for name in results if name in wanted}
    if shapes(results, made) != shapes(wanted, made_there):
        return {
            name: name for name in names if not is_nameless(name) or results[name].shape == wanted[name].shape
        }
    pairs = zip(made, made_there, strict=True)
    by_place = {a: b for a, b in pairs if all(is_nameless(it) or it not in names for it in (a, b))}
    by_place = {a: b for a, b in by_place.items() if is_nameless(a) or is_nameless(b)}
    return {name: name for name in names if not is_nameless(name)} | by_place
