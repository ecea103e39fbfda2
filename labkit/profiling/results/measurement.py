"""What is kept of one configuration. It refers to no field and to no compiled kernel."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from labkit.base.span import Span
from labkit.compiler.ir.loop_plan import LoopPlan
from labkit.compiler.ir.remarks import Kind, Remark
from labkit.profiling.counters.counts import Counts, TaskKey
from labkit.profiling.counters.time_model.limits import MachineLimits
from labkit.profiling.counters.time_model.prediction import Prediction
from labkit.profiling.knobs import KNOBS
from labkit.profiling.results.field_records import FieldRecord
from labkit.profiling.results.mesh_records import MeshRecord
from labkit.profiling.times.line_times import LineTime
from labkit.profiling.times.profiler import Assembly
from labkit.profiling.verdicts.accuracy import Errors
from labkit.profiling.verdicts.comparison import Agreement, Size
from labkit.profiling.versions import VERSION, Version

# The same configuration differs by this much from one allocation to the next, however steady its samples.
_LEAST_NOISE = 0.05
_MOST_RESULTS_NAMED = 6


def described(error: Exception) -> str:
    """The text of an error, as the column `error` holds it."""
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

    def overlaps(self, other: "Timing") -> bool:
        """Whether the two are too close to tell apart."""
        faster, slower = sorted((self, other), key=lambda timing: timing.median)
        return slower.low <= faster.high or slower.median <= (1 + _LEAST_NOISE) * faster.median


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
    """The names of the results that one step offers for comparison.

    `informative` are those that it changed to something other than zeros and NaNs. `why_unproven` says why
    a match would prove nothing, if so. `kept` has the small values that the step left in Python.
    """

    changed: frozenset[str] = frozenset()
    informative: frozenset[str] = frozenset()
    why_unproven: str = ""
    kept: Mapping[str, NDArray[Any]] = {}


class Findings(NamedTuple):
    """What a comparison found, beside the agreement. `why_unproven` is empty if a match would mean something.

    Of the results that a step changed, the `unpaired` are in one run only, and the `unrepeatable` differ
    even between two runs of the baseline, as a clock's reading does. Neither kind was compared.
    `padded` ones were compared in part. `agreeing` has the named results that both steps computed alike.
    """

    differing: tuple[str, ...] = ()
    why_unproven: str = ""
    unpaired: tuple[str, ...] = ()
    unrepeatable: tuple[str, ...] = ()
    padded: tuple[str, ...] = ()
    agreeing: tuple[str, ...] = ()

    def note(self, matches: bool) -> str | None:
        """The text of the column `match_note`."""
        offer = f"if that does not matter, add --outputs {_as_argument(','.join(self.agreeing))}"
        notes = {
            f"differs in {_listed(self.differing)}": self.differing and not matches,
            offer: self.differing and self.agreeing and not matches,
            f"compared without padding: {_listed(self.padded)}": self.padded,
            f"proves nothing, because {self.why_unproven}": self.why_unproven and matches,
            f"not compared, as only one run has it: {_listed(self.unpaired)}": self.unpaired,
            f"not compared, as it differs from run to run: {_listed(self.unrepeatable)}": self.unrepeatable,
        }
        return "; ".join(note for note, applies in notes.items() if applies) or None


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
    """`changes` is how the configuration differs from the workload as written; `values` has every setting.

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
    meshes: tuple[MeshRecord, ...] = ()
    counts: Counts | None = None
    counter_error: str | None = None
    model: Mapping[TaskKey, Prediction] = field(default_factory=dict)
    limits: MachineLimits | None = None
    line_shares: list[LineTime] | None = None
    """Taken when they are first wanted, as is the `assembly` with its samples."""
    assembly: Assembly = field(default_factory=dict)
    host: Host | None = None
    set_up_kernels: tuple[str, ...] = ()
    version: str = "1"
    against_earlier: "Measurement | None" = None
    """For the reference of an edited cell: the same run, with the latest earlier version as baseline."""
    _times: list[tuple[Timing, Mapping[str, Timing]]] = field(default_factory=list)

    def slowest_kernels(self) -> list[KernelRecord]:
        """By their time in a step."""
        return sorted(self.kernels, key=lambda each: -each.time.median * each.launches)

    def model_of(self, kernel: str) -> list[Prediction]:
        return [task for key, task in self.model.items() if key.kernel == kernel]

    def set_times(self, step: Timing, launches: Mapping[str, Timing]) -> None:
        """Replaces the time of the step together with those of its kernels, so that they stay consistent."""
        self.step = step
        self.kernels = tuple(replace(each, time=launches.get(each.name, each.time)) for each in self.kernels)

    def add_times(self, step: Timing, launches: Mapping[str, Timing]) -> None:
        """Adds a measurement of a baseline. Its bar is the median one, so a busy moment does not stay."""
        self._times = [*self._all_times(), (step, launches)]
        self.set_times(*_lower_median(self._times))

    def step_after_adding(self, step: Timing) -> Timing:
        """What `self.step` would be after `add_times`."""
        return _lower_median([*self._all_times(), (step, {})])[0]

    def _all_times(self) -> list[tuple[Timing, Mapping[str, Timing]]]:
        assert self.step is not None
        return self._times or [(self.step, {each.name: each.time for each in self.kernels})]

    @property
    def other_version(self) -> Version | None:
        """What it ran, if not the experiment's own workload."""
        return self.pinned.get(VERSION)

    @property
    def is_earlier(self) -> bool:
        """Whether it ran an earlier text or another experiment."""
        return self.other_version is not None and self.other_version.function is None

    @property
    def is_another_program(self) -> bool:
        """Whether it may compute something else than its baseline. A knob leaves the program as it is."""
        is_other_text = self.baseline is not None and self.baseline.other_version is not self.other_version
        return is_other_text or bool(self.changes.keys() - KNOBS.keys())

    @property
    def proves_nothing(self) -> bool:
        """Whether it matches, but might have with a wrong result too."""
        return self.agreement.matches and bool(self.findings.why_unproven)

    @property
    def may_win(self) -> bool:
        """Whether it can be the best configuration."""
        is_unproven = self.is_another_program and self.proves_nothing
        return bool(self.step) and self.agreement.matches and not (is_unproven or self.other_version)

    @property
    def speedup(self) -> float | None:
        return self.step and (self.baseline_step or self.step).median / self.step.median

    @property
    def within_noise(self) -> bool:
        """Whether the difference from the baseline is too small to be called a win or a loss."""
        return self.step is None or self.baseline_step is None or self.step.overlaps(self.baseline_step)


def _lower_median(times: list[tuple[Timing, Mapping[str, Timing]]]) -> tuple[Timing, Mapping[str, Timing]]:
    """Other work on the machine only adds time, so of two the lower is nearer the truth."""
    return sorted(times, key=lambda each: each[0].median)[(len(times) - 1) // 2]


def _as_argument(text: str) -> str:
    return f'"{text}"' if "'" in text and '"' not in text else shlex.quote(text)


def _listed(names: Sequence[str]) -> str:
    more = len(names) - _MOST_RESULTS_NAMED
    return ", ".join(names[:_MOST_RESULTS_NAMED]) + f" and {more} more" * (more > 0)
