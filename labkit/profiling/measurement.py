"""What is kept of one configuration. It refers to no field and to no compiled kernel."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from labkit.profiling.accuracy import Errors
from labkit.profiling.comparison import Agreement
from labkit.profiling.counters.counts import Counts
from labkit.profiling.field_records import FieldRecord

# The same configuration differs by this much from one allocation to the next, however steady its samples.
_LEAST_NOISE = 0.05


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
    notes: tuple[str, ...]
    listings: tuple[Callable[[], dict[str, str]], ...]
    cuda_c: tuple[Callable[[], str], ...]
    time: Timing
    launches: int
    compile_ms: float
    compile_cached: bool


@dataclass(eq=False, slots=True)
class Measurement:
    """`changes` is how the configuration differs from the subject as written; `values` has every setting.

    `baseline` is the first measurement of the same size, or None for that one itself. `baseline_step` is
    the baseline's time, taken in turn with this one. A measurement with an `error` has no `step`.
    `pinned` has the variables that were held at their values as written. `counts` come after the
    time, unless `counter_error` says why they could not. One with quantized fields has an `accuracy`,
    unless `accuracy_error` says why it could not run unquantized.
    """

    changes: dict[str, Any]
    values: dict[str, Any]
    error: str | None = None
    step: Timing | None = None
    baseline: "Measurement | None" = None
    baseline_step: Timing | None = None
    agreement: Agreement = field(default_factory=Agreement)
    accuracy: Accuracy | None = None
    accuracy_error: str | None = None
    pinned: dict[str, Any] = field(default_factory=dict)
    memory_bytes: int = 0
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)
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
    def speedup(self) -> float | None:
        return self.step and (self.baseline_step or self.step).median / self.step.median

    @property
    def within_noise(self) -> bool:
        """Whether the difference from the baseline is too small to be called a win or a loss."""
        if self.step is None or self.baseline_step is None:
            return True
        faster, slower = sorted((self.step, self.baseline_step), key=lambda timing: timing.median)
        return slower.low <= faster.high or slower.median <= (1 + _LEAST_NOISE) * faster.median
