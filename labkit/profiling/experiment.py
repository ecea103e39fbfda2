"""An experiment: one step, the configurations that it has been measured in, and their results."""

import copy
import itertools
import operator
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from labkit.profiling.counters.counts import BY_FIELD, BY_LINE, CountersUnavailableError, Counts
from labkit.profiling.counters.geometry import Caches
from labkit.profiling.counters.replay import Replay
from labkit.profiling.counters.sources import Method
from labkit.profiling.frame import COLUMNS, build_attribution, build_frame
from labkit.profiling.isolation import Quiet, Sandbox, exclusive, no_printing
from labkit.profiling.knobs import KNOBS, Traits
from labkit.profiling.machine import describe_machine
from labkit.profiling.measurement import Measurement
from labkit.profiling.recording import measure
from labkit.profiling.subjects import Cell, SetUpFunction, Subject
from labkit.runtime import config
from labkit.runtime.cuda import stream
from labkit.runtime.progress import Progress, console_progress

MOST_CONFIGURATIONS_AT_ONCE = 10_000


class Experiment:
    """Measures a step under different layouts, knobs and variables.

    `setup` is a function that makes the fields and returns the step; its parameters with defaults are the
    variables. Building the experiment runs it and the step once, like any other code. Every later run starts
    from the same inputs, prints nothing (that is `quiet`'s job) and leaves no trace.

    `counters` is auto, hardware, simulated or off. `caches` takes the place of the machine's in the model.
    """

    def __init__(
        self,
        setup: Callable[..., Callable[[], object]] | Cell,
        *,
        counters: str = "auto",
        caches: Caches | str | None = None,
        quiet: Quiet = no_printing,
    ) -> None:
        self.counting = Method.for_lab(counters, caches)
        """How each configuration is counted, if at all."""
        self.progress: Progress | None = None
        """Hears how a long count is going, in place of standard error."""
        self._subject: Subject = setup if isinstance(setup, Cell) else SetUpFunction(setup)
        self._measurements: dict[object, Measurement] = {}
        self._traits = Traits._make(True for _ in Traits._fields)
        self._machine = describe_machine()
        self.variables: list[str] = []
        """The variables that have a column and a control."""
        self.listeners: list[Callable[[Measurement], None]] = []
        """Each is called with every measurement that is asked for, new or not, and again with its counts."""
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
            self.add_counts(self._measure({}))
        return list(self._measurements.values())

    @property
    def results(self) -> pd.DataFrame:
        """One row per configuration and kernel that the step launches."""
        return self._frame(self.measurements)

    @property
    def field_counts(self) -> pd.DataFrame:
        """Simulated counts per launch: one row per configuration, kernel and field."""
        return build_attribution(self.measurements, self.variables, BY_FIELD)

    @property
    def line_counts(self) -> pd.DataFrame:
        """Simulated counts per launch: one row per configuration, kernel and source line."""
        return build_attribution(self.measurements, self.variables, BY_LINE)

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
        """Time every combination of the listed values, then count them, and give their rows."""
        configurations = self.combinations(values)
        reference = [] if self._measurements else [self.measure({})]
        measurements = [self.measure(each) for each in configurations]
        for each in (*reference, *measurements):
            self.add_counts(each)
        for problem in dict.fromkeys(each.counter_error for each in measurements if each.counter_error):
            warnings.warn(f"no counters: {problem}", stacklevel=2)
        for name in values:
            changed = [each.changes[name] for each in measurements if name in each.changes]
            if changed and (reason := self.why_inert(name, changed)):
                warnings.warn(f"{name} has no effect: {reason}", stacklevel=2)
        return self._frame(measurements)

    def count(
        self,
        *,
        source: str = "auto",
        caches: Caches | str | None = None,
        warm: bool = True,
        **configuration: Any,
    ) -> Counts:
        """Count one configuration as `counters.count` does, without timing it or adding a row."""
        method = Method.checked(source, caches, warm)
        changes = self._changes({name: self.parse(name, value) for name, value in configuration.items()})
        return self._count(method, self._pinned(changes) | changes, None)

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
        """Time a configuration of values that `parse` gave. One that failed is tried again."""
        self._declare(configuration)
        changes = self._changes(configuration)
        with exclusive:
            known = self._measurements.get(_key(changes))
            if changes and not self._measurements:
                self._measure({})
            measurement = known if known and not known.error else self._measure(changes)
        for listener in self.listeners:
            listener(measurement)
        return measurement

    def add_counts(self, measurement: Measurement) -> None:
        """Count a configuration that has its time, unless that has been done. A failure loses no time."""
        if not (self.counting and measurement.kernels) or measurement.counts or measurement.counter_error:
            return
        try:
            measurement.counts = self._count(
                self.counting, measurement.pinned | measurement.changes, self.progress
            )
        except CountersUnavailableError as error:
            measurement.counter_error = str(error)
        except Exception as error:
            measurement.counter_error = f"{type(error).__name__}: {error}"
        for listener in self.listeners:
            listener(measurement)

    def configuration(self, measurement: Measurement) -> dict[str, Any]:
        """The value of each knob and of each variable that has a column."""
        return {name: measurement.values[name] for name in (*KNOBS, *self.variables)}

    def why_inert(self, name: str, values: Collection[Any] = ()) -> str:
        """Why a knob or a variable, or else these `values` of it, cannot affect the step. Empty if it can."""
        if name not in KNOBS:
            return self._subject.why_inert(name)
        knob = KNOBS[name]
        return knob.why_inert(self._traits) or (knob.why_alike(self._traits, values) if values else "")

    def __repr__(self) -> str:
        return f"<Experiment with {len(self._measurements)} configurations measured; see .results and .best>"

    def _declare(self, names: Iterable[str]) -> None:
        self.variables += [name for name in names if name not in KNOBS and name not in self.variables]

    def _changes(self, configuration: Mapping[str, Any]) -> dict[str, Any]:
        return {
            name: value
            for name, value in configuration.items()
            if _key({name: value}) != _key({name: self.as_written[name]})
        }

    def _pinned(self, changes: Mapping[str, Any]) -> dict[str, Any]:
        """A variable with a control keeps the value shown, even if it is computed from one that changes."""
        return {name: self.as_written[name] for name in self.variables if changes.keys() - KNOBS.keys()}

    def _count(self, method: Method, settings: dict[str, Any], progress: Progress | None) -> Counts:
        with exclusive, console_progress() as console, self._sandbox.repeats(settings) as guard:
            return method.count(Replay(self._sandbox, guard, settings), progress or console)

    def _measure(self, changes: dict[str, Any]) -> Measurement:
        pinned = self._pinned(changes)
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

    def _frame(self, measurements: list[Measurement]) -> pd.DataFrame:
        frame = build_frame(measurements, self.variables)
        frame.attrs.update(copy.deepcopy(self._machine))
        frame.attrs["machine"]["gpu"] = stream.device_name()
        frame.attrs["counters"] = list(
            dict.fromkeys(each.counts.method for each in measurements if each.counts)
        )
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
