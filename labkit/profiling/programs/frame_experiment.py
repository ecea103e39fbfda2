"""The experiment whose step is one frame of a program."""

import functools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from labkit.lang.fields.arranging import why_immovable
from labkit.profiling.experiment import Experiment
from labkit.profiling.fields import storages_of
from labkit.profiling.knobs import key_of
from labkit.profiling.layout_choice import ALL_FIELDS, parse_layout
from labkit.profiling.programs.frame import Frame
from labkit.profiling.results.verdict import standing
from labkit.profiling.sandbox.isolation import Quiet

_MOST_ACCESSES_COUNTED = 1e8  # A few seconds of simulation.
# They change only how sums are rounded, and which thread gets to an atomic first.
_HARMLESS_CHANGES = ({"threads": 1}, {key_of("lanes", ()): 1})


class FrameExperiment(Experiment):
    """It has no set-up that could declare fields, so a bare layout such as `soa` means `*=soa`.

    `accesses` has those of a launch of each kernel, if they could be simulated. Without `outputs`, all
    results count but the `unstable` ones, which even a harmless change alters.
    """

    def __init__(
        self, frame: Frame, quiet: Quiet, accesses: Mapping[str, float], outputs: Sequence[str] = ()
    ) -> None:
        self.frame, self.unstable = frame, list[str]()
        self._movable = {
            name: it for name, it in frame.fields.items() if storages_of(it) and not why_immovable(it)
        }
        to_simulate = sum(count * accesses.get(name, 0) for name, count in frame.launches.items())
        with frame.entered(), quiet():
            super().__init__(
                functools.partial(_set_up, frame.step),
                counters="auto" if accesses and to_simulate <= _MOST_ACCESSES_COUNTED else "off",
                outputs=outputs,
                quiet=functools.partial(_within, frame, quiet),
            )
        if not outputs:
            self._leave_out_unstable_results()

    def _leave_out_unstable_results(self) -> None:
        """A difference of large sums, or a list that threads fill, would otherwise rule out every change."""
        reference = self.measure({})
        unstable = {name for each in _HARMLESS_CHANGES for name in standing(self.measure(each)).differing}
        if unstable and reference.evidence.informative - unstable:
            self.unstable = sorted(unstable)
            self._sandbox.outputs = tuple(sorted(reference.evidence.changed - unstable))
        self._measurements.clear()

    def parse(self, name: str, value: Any) -> Any:
        if name == "layout" and not parse_layout(value).named:
            value = {ALL_FIELDS: str(parse_layout(value))}
        return super().parse(name, value)

    def offer(self, knob: str) -> Sequence[Any]:
        if knob != "layout":
            return super().offer(knob)
        alone = [f"{name}=soa" for name, field in self._movable.items() if len(field.scalar_fields()) > 1]
        return [self.parse(knob, each) for each in ("as_written", *super().offer(knob), *alone)]

    def why_inert(self, name: str, values: Collection[Any] = ()) -> str:
        if name != "layout":
            return super().why_inert(name, values)
        return "" if self._movable else "the frame uses no dense field"


def _set_up(step: Callable[[], None]) -> Callable[[], None]:
    return step


@contextmanager
def _within(frame: Frame, quiet: Quiet) -> Iterator[None]:
    with quiet(), frame.entered():
        yield
