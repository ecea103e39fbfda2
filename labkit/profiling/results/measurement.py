"""What is kept of one configuration. It refers to no field and to no compiled kernel."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from labkit.base.span import Span
from labkit.compiler.ir.loop_plan import LoopPlan
from labkit.compiler.ir.remarks import Kind, Remark
from labkit.profiling.counters.counts import Counts
from labkit.profiling.knobs import KNOBS
from labkit.profiling.results.field_records import FieldRecord
from labkit.profiling.verdicts.accuracy import Errors
from labkit.profiling.verdicts.comparison import Agreement, Size

# The same configuration differs by this much from one allocation to the next, however steady its samples.
_LEAST_NOISE = 0.05
_MOST_RESULTS_NAMED = 6


def described(error: Exception) -> str:
    """As a row holds it."""
    return f"{type(error).__name__}: {error}"


class Timing(NamedTuple):
    """The quartiles of some samples, in milliseconds."""

    low: float
    median: float
    high: float

    @classmethod
    def of(cls, seconds: Sequence[float]) -> "Timing":
        return cls(*(np.quantile(seconds, (0.25, 0.5, 0.75)) * 1e3).tolist())

    @property
    def iqr(self) -> float:
        return self.high - self.low


class Accuracy(NamedTuple):
    """A quantized configuration against the same one unquantized, which took `exact_bytes` and `exact_step`.

    `step` is its own time, taken in turn with that. `is_coarser` says that only a larger error keeps it from
    matching its baseline.
    """

    errors: Errors
    step: Timing
    exact_bytes: int
    exact_step: Timing
    is_coarser: bool

    @property
    def error(self) -> float:
        """The relative error of the worst field."""
        return max((each.relative for each in self.errors.values()), default=0.0)


class Evidence(NamedTuple):
    """What one step gives a comparison to go by, as names of results.

    `telling` are those that it changed to something other than zeros and NaNs. `why_none` says why it has
    nothing to go by, if so. `kept` has the small values that it left in Python.
    """

    changed: frozenset[str] = frozenset()
    telling: frozenset[str] = frozenset()
    why_none: str = ""
    kept: Mapping[str, NDArray[Any]] = {}


class Findings(NamedTuple):
    """What a comparison found, beside the agreement. `why_unproven` is empty if a match would mean something.

    Of the results that a step changed, the `unpaired` are in one run only, and the `unrepeatable` differ
    even between two runs of the baseline, as a clock's reading does. Neither kind was compared.
    """

    differing: tuple[str, ...] = ()
    why_unproven: str = ""
    unpaired: tuple[str, ...] = ()
    unrepeatable: tuple[str, ...] = ()


class Host(NamedTuple):
    """Where a Dask worker measured. `description` is as `describe_machine` gives it."""

    name: str
    worker: str
    description: dict[str, Any]


class Source(NamedTuple):
    """The text of a kernel or of a function that it inlined."""

    file: str
    first_line: int
    text: str


@dataclass(frozen=True, slots=True)
class KernelRecord:
    """One kernel of the step, over all its instantiations. `listings` and `cuda_c` compile when called."""

    name: str
    sources: tuple[Source, ...]
    remarks: tuple[Remark, ...]
    listings: tuple[Callable[[], dict[str, str]], ...]
    cuda_c: tuple[Callable[[], str], ...]
    time: Timing
    launches: int
    compile_ms: float
    compile_cached: bool

    @property
    def notes(self) -> tuple[str, ...]:
        """The remarks as sentences, apart from the plans."""
        return tuple(dict.fromkeys(str(each) for each in self.remarks if each.kind is not Kind.PLAN))

    @property
    def loop_plans(self) -> list[tuple[Span, LoopPlan, list[str]]]:
        """Each parallel loop with its final plan, and a sentence for each choice that was not carried out."""
        refusals = [each for each in self.remarks if each.kind is Kind.NOT_AS_PLANNED]
        return [
            (each.span, plan, [refusal.text for refusal in refusals if refusal.span == each.span])
            for each in self.remarks
            if each.span and isinstance(plan := each.get("plan"), LoopPlan)
        ]


@dataclass(eq=False, slots=True)
class Measurement:
    """`changes` is how the configuration differs from the subject as written; `values` has every setting.

    `baseline` is the first measurement of the same size, or None for that one itself. `baseline_step` is
    the baseline's time, taken in turn with this one. A measurement with an `error` has no `step`.
    `pinned` has the variables that were held at their values as written. `counts` come after the
    time, unless `counter_error` says why they could not. One with quantized fields has an `accuracy`,
    unless `accuracy_error` says why it could not run unquantized. `timing_note` says how it was timed, if
    not in the usual way.
    """

    changes: dict[str, Any]
    values: dict[str, Any]
    error: str | None = None
    step: Timing | None = None
    baseline: "Measurement | None" = None
    baseline_step: Timing | None = None
    agreement: Agreement = field(default_factory=Agreement)
    evidence: Evidence = field(default_factory=Evidence)
    findings: Findings = field(default_factory=Findings)
    timing_note: str | None = None
    accuracy: Accuracy | None = None
    accuracy_error: str | None = None
    pinned: dict[str, Any] = field(default_factory=dict)
    memory_bytes: int = 0
    shapes: dict[str, Size] = field(default_factory=dict)
    kernels: tuple[KernelRecord, ...] = ()
    fields: tuple[FieldRecord, ...] = ()
    counts: Counts | None = None
    counter_error: str | None = None
    host: Host | None = None
    _takes: list[list[Timing]] = field(default_factory=list)

    def retake(self, step: Timing, launches: Mapping[str, Timing]) -> None:
        """A baseline shows the median of all its takes, so that one unlucky moment does not stay."""
        assert self.step is not None
        self._takes = self._takes or [[self.step, *(each.time for each in self.kernels)]]
        self._takes.append([step, *(launches.get(each.name, each.time) for each in self.kernels)])
        self.step, *times = (Timing(*quartiles) for quartiles in np.median(self._takes, axis=0).tolist())
        self.kernels = tuple(replace(each, time=time) for each, time in zip(self.kernels, times, strict=True))

    @property
    def proves_nothing(self) -> bool:
        """Whether it matches, but might have with a wrong result too."""
        return self.agreement.matches and bool(self.findings.why_unproven)

    @property
    def may_win(self) -> bool:
        """A knob leaves the program as it is. Another value of a variable has to prove that it does."""
        sets_variables = bool(self.changes.keys() - KNOBS.keys())
        return bool(self.step) and self.agreement.matches and not (sets_variables and self.proves_nothing)

    @property
    def match_note(self) -> str | None:
        """What there is to say about `matches`."""
        differing, why_unproven, unpaired, unrepeatable = self.findings
        notes = (
            f"differs in {_listed(differing)}" * bool(differing and not self.agreement.matches),
            f"proves nothing, because {why_unproven}" * self.proves_nothing,
            f"not compared, as only one run has it: {_listed(unpaired)}" * bool(unpaired),
            f"not compared, as it differs from run to run: {_listed(unrepeatable)}" * bool(unrepeatable),
        )
        return "; ".join(filter(None, notes)) or None

    @property
    def speedup(self) -> float | None:
        return self.step and (self.baseline_step or self.step).median / self.step.median

    @property
    def within_noise(self) -> bool:
        """Whether the difference from the baseline is too small to be called a win or a loss."""
        if self.step is None or self.baseline_step is None:
            return True
        faster, slower = sorted((self.step, self.baseline_step), key=lambda timing: timing.median)
        return slower.low <= faster.high or slower.median <= (1 + _LEAST_NOISE) * faster.median


def _listed(names: Sequence[str]) -> str:
    more = len(names) - _MOST_RESULTS_NAMED
    return ", ".join(names[:_MOST_RESULTS_NAMED]) + f" and {more} more" * (more > 0)
