"""The report of a diagnosis, as plain text."""

import textwrap
from collections import Counter
from collections.abc import Sequence

from labkit.diagnosis.outcome import Outcome, Step

_NOT_REACHED = Outcome("not run", "the diagnosis ended before it")


class Report:
    """`facts` are lines about the machine. The steps' `outcomes` are added in order."""

    def __init__(self, facts: Sequence[str], steps: Sequence[Step]) -> None:
        self._facts, self._steps = facts, steps
        self.outcomes: list[Outcome] = []

    def _all(self) -> list[Outcome]:
        return self.outcomes + [_NOT_REACHED] * (len(self._steps) - len(self.outcomes))

    @property
    def passed(self) -> bool:
        return all(outcome.status in ("ok", "skipped") for outcome in self._all())

    def tally(self) -> str:
        counts = Counter(outcome.status for outcome in self._all())
        return ", ".join(f"{count} {status}" for status, count in counts.items())

    def row(self, position: int) -> str:
        """A step's line, under the heading of its section if it is the first there."""
        step, outcome = self._steps[position], self._all()[position]
        is_first = position == 0 or self._steps[position - 1].section != step.section
        width = max(len(each.name) for each in self._steps)
        return (
            f"\n{step.section}\n" * is_first + f"  {outcome.status:9}{step.name:{width}}  {outcome.summary}"
        )

    def text(self) -> str:
        failures = [
            f"\nWhy `{step.name}` failed\n{textwrap.indent(outcome.details.rstrip(), '  ')}"
            for step, outcome in zip(self._steps, self.outcomes, strict=False)
            if outcome.details
        ]
        rows = map(self.row, range(len(self._steps)))
        return "\n".join([f"labkit diagnose --gpu: {self.tally()}\n", *self._facts, *rows, *failures, ""])
