"""An experiment: one step, the configurations that it has been measured in, and their results."""

import copy
import itertools
import operator
import threading
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from labkit.profiling.frame import COLUMNS, build_frame
from labkit.profiling.isolation import Quiet, Sandbox, no_printing
from labkit.profiling.knobs import KNOBS, Traits
from labkit.profiling.machine import describe_machine
from labkit.profiling.measurement import Measurement
from labkit.profiling.recording import measure
from labkit.profiling.subjects import Cell, SetUpFunction, Subject
from labkit.runtime import config
from labkit.runtime.cuda import stream

MOST_CONFIGURATIONS_AT_ONCE = 10_000

exclusive = threading.RLock()
"""Held during a measurement, which borrows the user's names and fields and needs the cores to itself."""


class Experiment:
    """Measures a step under different layouts, knobs and variables.

    `setup` is a function that makes the fields and returns the step; its parameters with defaults are the
    variables. Building the experiment runs it and the step once, like any other code. Every later run starts
    from the same inputs, prints nothing (that is `quiet`'s job) and leaves no trace.
    """

    def __init__(
        self, setup: Callable[..., Callable[[], object]] | Cell, *, quiet: Quiet = no_printing
    ) -> None:
        self._subject: Subject = setup if isinstance(setup, Cell) else SetUpFunction(setup)
        self._measurements: dict[object, Measurement] = {}
        self._traits = Traits(declared_fields=True, kernels=True, parallel_loops=True)
        self._machine = describe_machine()
        self.variables: list[str] = []
        """The variables that have a column and a control."""
        self.listeners: list[Callable[[Measurement], None]] = []
        """Each is called with every measurement that is asked for, new or not."""
        with exclusive:
            self._sandbox = Sandbox(self._subject, quiet)
            with self._sandbox.first_run():
                step, _, values = self._subject.set_up({})
                knobs = {name: knob.as_written(config.current()) for name, knob in KNOBS.items()}
                self.value = step()
                """What the step returned in the first run."""
        self.as_written: dict[str, Any] = {**values, **knobs}
        """The value of each knob and variable in the reference."""

    @property
    def measurements(self) -> list[Measurement]:
        """In the order in which they were taken, the reference first."""
        if not self._measurements:
            self._measure({})
        return list(self._measurements.values())

    @property
    def results(self) -> pd.DataFrame:
        """One row per configuration and kernel that the step launches."""
        return self._frame(self.measurements)

    @property
    def best(self) -> dict[str, Any]:
        """The configuration with the lowest `step_ms` whose result matches, at the size as written."""
        reference = self.measurements[0]
        times = {
            each: each.step.median
            for each in self.measurements
            if each.step and each.agreement.matches and (each.baseline or each) is reference
        }
        if not times:
            raise LookupError(f"there is no best, because the reference failed: {reference.error}")
        return self.configuration(min(times, key=times.__getitem__))

    def run(self, **configuration: Any) -> pd.DataFrame:
        """Measure a configuration, unless that has been done, and give its rows. The rest is as written."""
        return self.sweep(**{name: [value] for name, value in configuration.items()})

    def sweep(self, **values: Iterable[Any]) -> pd.DataFrame:
        """Run every combination of the listed values, and give their rows."""
        measurements = [self.measure(each) for each in self.combinations(values)]
        for name in values:
            if any(name in each.changes for each in measurements) and (reason := self.why_inert(name)):
                warnings.warn(f"{name} has no effect: {reason}", stacklevel=2)
        return self._frame(measurements)

    def combinations(self, values: Mapping[str, Iterable[Any]]) -> list[dict[str, Any]]:
        """Check the listed values, give their variables columns, and list the distinct configurations."""
        parsed = {
            name: [self.parse(name, value) for value in ([listed] if isinstance(listed, str) else listed)]
            for name, listed in values.items()
        }
        if (
            count := np.prod([len(each) for each in parsed.values()], dtype=float)
        ) > MOST_CONFIGURATIONS_AT_ONCE:
            raise ValueError(f"{count:,.0f} combinations are more than {MOST_CONFIGURATIONS_AT_ONCE:,}")
        self._declare(parsed)
        every = (dict(zip(parsed, chosen, strict=True)) for chosen in itertools.product(*parsed.values()))
        return list({_key(each): each for each in every}.values())

    def parse(self, name: str, value: Any) -> Any:
        """The canonical form of a value for a knob or a variable."""
        if name not in KNOBS:
            check_variable(name, self._subject.variables)
        try:
            if name in KNOBS:
                return KNOBS[name].parse(value)
            value = value.item() if isinstance(value, np.number) else value
            return self._subject.interpret(value, self.as_written[name])
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None

    def measure(self, configuration: Mapping[str, Any]) -> Measurement:
        """Like `run`, for values that `parse` gave. A configuration that failed is tried again."""
        self._declare(configuration)
        changes = {
            name: value
            for name, value in configuration.items()
            if _key({name: value}) != _key({name: self.as_written[name]})
        }
        with exclusive:
            known = self._measurements.get(_key(changes))
            if changes and not self._measurements:
                self._measure({})
            measurement = known if known and not known.error else self._measure(changes)
        for listener in self.listeners:
            listener(measurement)
        return measurement

    def configuration(self, measurement: Measurement) -> dict[str, Any]:
        """The value of each knob and of each variable that has a column."""
        return {name: measurement.values[name] for name in (*KNOBS, *self.variables)}

    def why_inert(self, name: str) -> str:
        """Why a knob or a variable cannot affect the step. Empty if it can."""
        return KNOBS[name].why_inert(self._traits) if name in KNOBS else self._subject.why_inert(name)

    def __repr__(self) -> str:
        return f"<Experiment with {len(self._measurements)} configurations measured; see .results and .best>"

    def _declare(self, names: Iterable[str]) -> None:
        self.variables += [name for name in names if name not in KNOBS and name not in self.variables]

    def _measure(self, changes: dict[str, Any]) -> Measurement:
        # A variable with a control keeps the value shown, even if it is computed from one that changes.
        pinned = {name: self.as_written[name] for name in self.variables if changes.keys() - KNOBS.keys()}
        baselines = [each for each in self._measurements.values() if each.step and not each.baseline]
        with exclusive, self._sandbox.repeats(changes) as guard:
            try:
                measurement, traits = measure(self._sandbox, guard, changes, pinned, baselines)
                self._traits = Traits(*map(operator.or_, self._traits, traits)) if changes else traits
            except Exception as error:
                message = f"{type(error).__name__}: {error}"
                measurement = Measurement(changes, self.as_written | changes, error=message)
            self._measurements[_key(changes)] = measurement
        return measurement

    def _frame(self, measurements: Iterable[Measurement]) -> pd.DataFrame:
        frame = build_frame(measurements, self.variables)
        frame.attrs.update(copy.deepcopy(self._machine))
        frame.attrs["machine"]["gpu"] = stream.device_name()
        return frame


def check_variable(name: str, variables: Iterable[str]) -> None:
    """Raises a one-line `ValueError` unless the variable can be set."""
    usable = [each for each in variables if each not in COLUMNS]
    if name in COLUMNS and name in variables:
        raise ValueError(f"{name!r} is also a column of the results; give the variable another name")
    if name not in usable:
        listed = ", ".join(usable) or "none"
        raise ValueError(
            f"{name!r} is not a knob ({', '.join(KNOBS)}) or a variable of the set-up ({listed})"
        )


def _key(changes: Mapping[str, Any]) -> object:
    def identify(value: Any) -> object:
        try:
            return hash(value), type(value), value  # 1 and 1.0 are equal, and compile differently.
        except TypeError:
            return id(value)

    return frozenset((name, identify(value)) for name, value in changes.items())
