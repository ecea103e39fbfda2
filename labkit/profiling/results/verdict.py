"""The verdict on a row. The frame, the chart and the status line all take it from here."""

from enum import StrEnum
from typing import NamedTuple

from labkit.profiling.results.measurement import Findings, Measurement, Timing
from labkit.profiling.verdicts.comparison import Agreement

_MOST_NOISE = 1.25  # Times that lie further apart are never "within noise".
_MOST_DRIFT = 1.5  # Between the ratio of two times that were taken in turn and that of their bars.


class Verdict(StrEnum):
    FASTER = "faster"
    SLOWER = "slower"
    WITHIN_NOISE = "within noise"
    TOO_NOISY = "too noisy"
    LESS_ACCURATE = "less accurate"
    RESULT_DIFFERS = "result differs"
    FAILED = "failed"


class Standing(NamedTuple):
    """How a row compares with its `reference`. A row that is itself a reference has no `verdict`.

    `step` and `reference_step` were timed in turn. `is_unproven` says that the row may compute something
    else than the reference, and that its match does not show otherwise.
    """

    verdict: Verdict | None
    reference: Measurement | None
    step: Timing | None
    reference_step: Timing | None
    speedup: float | None
    agreement: Agreement
    findings: Findings
    is_unproven: bool

    @property
    def differing(self) -> tuple[str, ...]:
        return () if self.agreement.matches else self.findings.differing

    @property
    def match_note(self) -> str | None:
        return self.findings.note(self.agreement.matches)


def standing(row: Measurement) -> Standing:
    """The reference's bar moves as it is timed again, so a verdict is never stored."""
    pair = row.against_earlier or row
    reference = pair.baseline if pair.baseline_step else None
    verdict: Verdict | None = None
    if row.step is None or pair.step is None:
        verdict = Verdict.FAILED
    elif pair.accuracy and pair.accuracy.is_coarser:
        verdict = Verdict.LESS_ACCURATE
    elif not pair.agreement.matches:
        verdict = Verdict.RESULT_DIFFERS
    elif reference and reference.step and pair.baseline_step:
        is_same_host = (row.host and row.host.name) == (reference.host and reference.host.name)
        bars = reference.step.median / row.step.median if is_same_host else None
        verdict = compare_times(pair.step, pair.baseline_step, bars)
    return Standing(
        verdict,
        reference,
        pair.step,
        pair.baseline_step,
        pair.speedup,
        pair.agreement,
        pair.findings,
        is_unproven=pair.proves_nothing and pair.is_another_program,
    )


def compare_times(step: Timing, reference: Timing, bars: float | None = None) -> Verdict:
    """Compares two times that were taken in turn. `bars` is the speed-up that the chart shows for them."""
    speedup = reference.median / step.median
    bars = bars or speedup
    bars_agree = (speedup - 1) * (bars - 1) > 0 and _is_within(speedup / bars, _MOST_DRIFT)
    if bars_agree and not step.overlaps(reference):
        return Verdict.FASTER if speedup > 1 else Verdict.SLOWER
    is_close = _is_within(speedup, _MOST_NOISE) and _is_within(bars, _MOST_NOISE)
    return Verdict.WITHIN_NOISE if is_close else Verdict.TOO_NOISY


def _is_within(ratio: float, factor: float) -> bool:
    return 1 / factor <= ratio <= factor
