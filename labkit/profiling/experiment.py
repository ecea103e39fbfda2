"""An experiment: one step, the configurations that it has been measured in, and their results."""

import copy
import itertools
import math
import operator
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from labkit.profiling import jobs
from labkit.profiling.counters.counts import BY_FIELD, BY_LINE, Counts
from labkit.profiling.counters.geometry import Caches
from labkit.profiling.counters.sources import Method
from labkit.profiling.knobs import KNOBS, Traits, key_of, show_value, shown_name
from labkit.profiling.layout_choice import is_layout
from labkit.profiling.machine import describe_machine
from labkit.profiling.results import results_file
from labkit.profiling.results.frame import (
    RESERVED,
    build_attribution,
    build_frame,
    build_loop_plans,
    build_times,
    column_name,
    setting_columns,
)
from labkit.profiling.results.measurement import Measurement
from labkit.profiling.sandbox.isolation import Quiet, Sandbox, exclusive, no_printing
from labkit.profiling.sandbox.reachability import reach
from labkit.profiling.tracebacks import hiding_our_frames
from labkit.profiling.tuning.precision import DEFAULT_STEPS, Quantization, narrowest
from labkit.profiling.tuning.tuner import DEFAULT_BUDGET_S, Tuning, tune
from labkit.profiling.verdicts.difference import Difference, View, sample_difference
from labkit.profiling.verdicts.outputs import check_outputs, parse_outputs
from labkit.profiling.versions import VERSION, History, Version
from labkit.profiling.workload import Cell, SetUpFunction, Workload
from labkit.runtime import config
from labkit.runtime.cuda import stream
from labkit.runtime.progress import Progress

if TYPE_CHECKING:
    from distributed import Client

    from labkit.profiling.remote.cluster import Cluster

MOST_CONFIGURATIONS_AT_ONCE = 10_000


class Experiment:
    """Measures a step under different layouts, knobs and variables.

    `setup` is a function that makes the fields and returns the step; its parameters with defaults are the
    variables. Building the experiment runs it and the step once, like any other code. Every later run starts
    from the same inputs, prints nothing (that is `quiet`'s job) and leaves no trace.

    `counters` is auto, hardware, simulated or off. `caches` takes the place of the machine's in the model.
    With a Dask `client`, every run but the first takes place on its workers.

    `outputs` names the results that count. `against` is an experiment to compare this one with, or a dict
    that names it. A cell's `history` has its earlier texts, and learns this one.
    """

    @hiding_our_frames
    def __init__(
        self,
        setup: Callable[..., Callable[[], object]] | Cell,
        *,
        counters: str = "auto",
        caches: Caches | str | None = None,
        client: "Client | None" = None,
        outputs: Iterable[str] | str = (),
        against: "Experiment | Mapping[str, Experiment] | None" = None,
        history: History | None = None,
        quiet: Quiet = no_printing,
    ) -> None:
        self.counting = Method.for_lab(counters, caches)
        """How each configuration is counted, if at all."""
        self.progress: Progress | None = None
        """Hears how a long count is going, in place of standard error."""
        self.workload: Workload = setup if isinstance(setup, Cell) else SetUpFunction(setup)
        self._measurements: dict[object, Measurement] = {}
        self._traits = Traits._make(True for _ in Traits._fields)
        self._machine = describe_machine()
        self.variables: list[str] = []
        """The variables that have a column and a control."""
        self.listeners: list[Callable[[Measurement], None]] = []
        """Each is called with every measurement that is asked for, new or not, and again with its counts."""
        self.on_finished: Callable[[], None] | None = None
        """Is called when `run`, `sweep` or `add` has all its rows."""
        self.tuning: Tuning | None = None
        """What the latest `tune` found."""
        self.quantization: Quantization | None = None
        """What the latest `quantize` found."""
        self._cluster: Cluster | None = None
        self._history = history or History()
        self._version = self._history.name_of(setup) if isinstance(setup, Cell) else "1"
        self._earlier = _as_versions(against) + (
            self._history.before(setup) if isinstance(setup, Cell) else []
        )
        """The versions that wait for the reference to be measured, the latest first."""
        with exclusive:
            others = [each.workload for each in self._earlier]
            self._sandbox = Sandbox(self.workload, quiet, others, parse_outputs(outputs))
            if client is not None:
                from labkit.profiling.remote import cluster  # Dask is optional.

                self._cluster = cluster.Cluster(client, self._sandbox)
            with self._sandbox.first_run():
                step, root, values = self.workload.set_up({})
                self._sandbox.note_set_up({}, reach(root))
                knobs = {name: knob.as_written(config.current()) for name, knob in KNOBS.items()}
                self.value = step()
                """What the step returned in the first run."""
            if self._sandbox.outputs:
                check_outputs(self._sandbox.outputs, self._sandbox.with_inputs(reach(root)))
        if isinstance(setup, Cell):
            self._history.remember(setup)
        self.as_written: dict[str, Any] = {**values, **knobs}
        """The value of each knob and variable in the reference."""

    @property
    def measurements(self) -> list[Measurement]:
        """In the order in which they were taken, the reference first."""
        if not self._measurements:
            self.add_counts(*self._measure([{}]))
        return list(self._measurements.values())

    @property
    @hiding_our_frames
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
    def line_times(self) -> pd.DataFrame:
        """The time in a step of each line: one row per configuration, kernel and line, and one for Python."""
        return build_times(map(self.time_lines, self.measurements), self.variables, by_loop=False)

    @property
    def loop_times(self) -> pd.DataFrame:
        """As `line_times`, for each top-level loop and for the serial code between loops."""
        return build_times(map(self.time_lines, self.measurements), self.variables, by_loop=True)

    @property
    def loop_plans(self) -> pd.DataFrame:
        """How each parallel loop was compiled: one row per configuration, kernel and loop."""
        return build_loop_plans(self.measurements, self.variables)

    @property
    def best(self) -> dict[str, Any]:
        """The configuration with the lowest `step_ms` whose result matches, at the size as written.

        One that sets a variable counts only if its match proves something. Other versions never count.
        """
        reference = self.measurements[0]
        times = {
            # Times from different hosts compare only through the reference that was timed beside each.
            each: 1 / (each.speedup or 1) if self._cluster else each.step.median
            for each in self.measurements
            if each.step and each.may_win and (each.baseline or each) is reference
        }
        if not times:
            raise LookupError(f"there is no best, because the reference failed: {reference.error}")
        fastest, names = min(times, key=times.__getitem__), setting_columns(self.measurements, self.variables)
        return {name: fastest.values[key] for key, name in names.items()}

    @hiding_our_frames
    def run(self, **configuration: Any) -> pd.DataFrame:
        """Measure a configuration, unless that has been done, and give its rows. The rest is as written."""
        return self.sweep(**{name: [value] for name, value in configuration.items()})

    @hiding_our_frames
    def sweep(self, **values: Iterable[Any]) -> pd.DataFrame:
        """Time every combination of the listed values, then count them, and give their rows."""
        configurations = self.combinations(values)
        reference = [] if self._measurements else [self.measure({})]
        done = {_key(each.changes): each for each in self.measure_each(configurations)}
        measurements = [done[_key(self._changes(each))] for each in configurations]
        for each in (*reference, *measurements):
            self.add_counts(each)
        for problem in dict.fromkeys(each.counter_error for each in measurements if each.counter_error):
            warnings.warn(f"no counters: {problem}", stacklevel=3)
        for name in values:
            key = key_of(name, self.workload.variables)
            changed = [each.changes[key] for each in measurements if key in each.changes]
            if changed and (reason := self.why_inert(key, changed)):
                warnings.warn(f"{name} has no effect: {reason}", stacklevel=3)
        return self._finish(measurements)

    @hiding_our_frames
    def add(
        self, name: str, function: Callable[..., Any], *, asarray: Callable[[Any], Any] | None = None
    ) -> pd.DataFrame:
        """Time `function` in place of the step, compare the outputs that it returns by name, and add a row.

        Each parameter gets what the set-up left under that name, and a field comes as a NumPy array.
        `asarray`, such as `cupy.asarray`, converts the arrays first and is not timed.
        """
        taken = [each.version for each in self.measurements if each.is_earlier]
        if not isinstance(name, str) or not name.strip() or name.isdecimal() or name in taken:
            raise ValueError(f'{name!r} cannot name a version; give a new word, such as "numpy"')
        if not callable(function):
            raise TypeError(
                f"give the function itself, without calling it, and not {type(function).__name__}"
            )
        row = self._measure_version(
            Version(name, self.workload, {}, function, asarray), self._baselines()[:1]
        )
        self.add_counts(self.announce(row))
        return self._finish([row])

    def difference(self, measurement: Measurement, name: str, view: View) -> Difference | str:
        """Run a row and its reference again, and sample how one result differs."""
        pair = measurement.against_earlier or measurement
        assert pair.baseline is not None
        settings = (each.pinned | each.changes for each in (pair, pair.baseline))
        return self.perform(sample_difference, *settings, name, view)

    @hiding_our_frames
    def tune(
        self,
        budget_s: float = DEFAULT_BUDGET_S,
        values: Mapping[str, Iterable[Any]] | None = None,
        *,
        progress: Progress | None = None,
        **more: Iterable[Any],
    ) -> Tuning:
        """Search for the fastest configuration whose result matches, and print what to paste.

        It varies the layout of each field and the plan of each loop. `values` replace those of a knob, or add
        a variable; they can be given as keywords too.
        """
        self.tuning = tune(self, budget_s, self._parsed({**(values or {}), **more}), progress)
        print(self.tuning)
        return self.tuning

    @hiding_our_frames
    def quantize(
        self,
        fields: Iterable[str] | str,
        *,
        error: float,
        steps: int = DEFAULT_STEPS,
        watch: Iterable[str] | str = (),
        progress: Progress | None = None,
    ) -> Quantization:
        """Find and print the narrowest types of `fields` that keep the relative error within `error`.

        The bound holds throughout a run of `steps` steps, for the results in `watch`, or else for all.
        """
        heard = None if self._cluster else progress
        self.quantization = self.perform(narrowest, _listed(fields), error, steps, _listed(watch), heard)
        print(self.quantization)
        return self.quantization

    def save(self, path: str | Path) -> None:
        """Write `results`, with the description of the machine, to a Parquet file that `load` reads."""
        results_file.save(self.results, path)

    @hiding_our_frames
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
        parsed = self._parsed({name: [value] for name, value in configuration.items()})
        changes = self._changes({key: value for key, (value,) in parsed.items()})
        return self.perform(jobs.count, method, self._pinned(changes) | changes, None)

    def combinations(self, values: Mapping[str, Iterable[Any]]) -> list[dict[str, Any]]:
        """Check the listed values, give their variables columns, and list the distinct configurations."""
        parsed = self._parsed(values)
        if (count := math.prod(map(len, parsed.values()))) > MOST_CONFIGURATIONS_AT_ONCE:
            raise ValueError(f"{count:,} combinations are more than {MOST_CONFIGURATIONS_AT_ONCE:,}")
        self._declare(parsed)
        every = (dict(zip(parsed, chosen, strict=True)) for chosen in itertools.product(*parsed.values()))
        return list({_key(each): each for each in every}.values())

    def parse(self, name: str, value: Any) -> Any:
        """The canonical form of a value for a knob or a variable."""
        if name not in KNOBS:
            check_variable(name, self.workload.variables)
        try:
            if name in KNOBS:
                return KNOBS[name].parse(value)
            value = value.item() if isinstance(value, np.number) else value
            return self.workload.interpret(value, self.as_written[name])
        except ValueError as error:
            raise ValueError(f"{shown_name(name, self.workload.variables)}: {error}") from None

    def measure(self, configuration: Mapping[str, Any]) -> Measurement:
        """Time a configuration of values that `parse` gave. One that failed is tried again."""
        (measurement,) = self.measure_each([configuration])
        return measurement

    def measure_each(self, configurations: Iterable[Mapping[str, Any]]) -> Iterator[Measurement]:
        """As `measure`, for several. On a cluster they come in the order in which they finish."""
        missing = []
        for configuration in configurations:
            self._declare(configuration)
            changes = self._changes(configuration)
            known = self._measurements.get(_key(changes))
            if known and not known.error:
                yield self.announce(known)
            elif changes and self._cluster:
                missing.append(changes)
            else:
                yield from map(self.announce, self._measure([changes]))
        yield from map(self.announce, self._measure(missing))

    def add_counts(self, measurement: Measurement) -> None:
        """Count a configuration that has its time, unless that has been done. A failure loses no time."""
        if not (self.counting and measurement.kernels) or measurement.counts or measurement.counter_error:
            return
        is_reference = not (measurement.changes or measurement.other_version)
        earlier = [it for it in self._measurements.values() if is_reference and it.is_earlier and it.kernels]
        for each in (measurement, *earlier):
            jobs.add_counts(self._sandbox, self.counting, each, self.progress)
        self.announce(measurement)

    def time_lines(self, measurement: Measurement) -> Measurement:
        """Profile a configuration that has its time, unless that has been done."""
        if measurement.kernels and measurement.line_shares is None:
            settings, counts = measurement.pinned | measurement.changes, measurement.counts
            profile = self.perform(
                jobs.time_lines, settings, counts.tasks if counts else {}, measurement.model
            )
            measurement.line_shares, measurement.assembly = profile
        return measurement

    def announce(self, measurement: Measurement) -> Measurement:
        """Passes a measurement to the listeners, and returns it."""
        for listener in self.listeners:
            listener(measurement)
        return measurement

    def perform(self, job: Callable[..., jobs.Result], *args: Any) -> jobs.Result:
        """Call `job(sandbox, *args)` where this experiment measures. The workers have no other version."""
        if self._cluster and not any(isinstance(each, dict) and VERSION in each for each in args):
            return self._cluster.perform(job, *args)
        with exclusive:
            return job(self._sandbox, *args)

    def configuration(self, measurement: Measurement) -> dict[str, Any]:
        """The value of each knob and of each variable that has a column."""
        values = self.as_written if measurement.other_version else measurement.values
        return {name: values[name] for name in (*KNOBS, *self.variables)}

    def offer(self, knob: str) -> Sequence[Any]:
        """The stops of a knob's slider."""
        return KNOBS[knob].offer

    def why_inert(self, name: str, values: Collection[Any] = ()) -> str:
        """Why a knob or a variable, or else these `values` of it, cannot affect the step. Empty if it can."""
        if name not in KNOBS:
            return self.workload.why_inert(name)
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
        """The variables to hold as written, so that one with a slider does not follow another."""
        return {name: self.as_written[name] for name in self.variables if changes.keys() - KNOBS.keys()}

    def _parsed(self, values: Mapping[str, Iterable[Any]]) -> dict[str, list[Any]]:
        keyed = {
            key_of(name, self.workload.variables): _values(name, listed) for name, listed in values.items()
        }
        return {key: [self.parse(key, each) for each in listed] for key, listed in keyed.items()}

    def _baselines(self) -> list[Measurement]:
        return [it for it in self._measurements.values() if it.step and not (it.baseline or it.other_version)]

    def _measure(self, every: Sequence[dict[str, Any]]) -> Iterator[Measurement]:
        if any(every) and not self._measurements:
            (_,) = self._measure([{}])
        requests = [jobs.Request(changes, self._pinned(changes), self.as_written) for changes in every]
        if self._cluster:
            for answer in self._cluster.measure_each(requests, self._baselines, self.counting):
                yield self._keep(*answer)
            return
        for request in requests:
            with exclusive:
                measurement = self._keep(*jobs.time_one(self._sandbox, request, self._baselines()))
            yield measurement

    def _keep(self, measurement: Measurement, traits: Traits | None) -> Measurement:
        if traits:
            self._traits = Traits(*map(operator.or_, self._traits, traits)) if measurement.changes else traits
        self._measurements[_key(measurement.changes)], measurement.version = measurement, self._version
        if measurement.step and not measurement.changes:
            self._measure_earlier(measurement)
        return measurement

    def _measure_earlier(self, reference: Measurement) -> None:
        """Compares the reference with the latest earlier version, and older ones with the reference."""
        earlier, self._earlier = self._earlier, []
        for version in earlier:
            try:
                row = self._measure_version(version, [] if version is earlier[0] else [reference])
                if version is earlier[0] and row.step:
                    self._compare_with_earlier(reference, row)
            except KeyboardInterrupt:
                self._history.forget(version)  # The edit may have been made because it takes too long.
                raise

    def _compare_with_earlier(self, reference: Measurement, earlier: Measurement) -> None:
        with exclusive:
            again, _ = jobs.time_one(self._sandbox, jobs.Request({}, {}, self.as_written), [earlier])
        if again.error:
            earlier.error, earlier.step, earlier.kernels = again.error, None, ()
        elif again.baseline and again.step:
            reference.against_earlier, earlier.baseline = again, reference
            if not reference.host:
                reference.set_times(again.step, {each.name: each.time for each in again.kernels})

    def _measure_version(self, version: Version, baselines: list[Measurement]) -> Measurement:
        with exclusive:
            row, _ = jobs.time_one(
                self._sandbox, jobs.Request({}, {VERSION: version}, self.as_written), baselines
            )
        self._measurements[VERSION, version.name], row.version = row, version.name
        return row

    def _finish(self, measurements: list[Measurement]) -> pd.DataFrame:
        if self.on_finished:
            self.on_finished()
        return self._frame(measurements)

    def _frame(self, measurements: list[Measurement]) -> pd.DataFrame:
        frame = build_frame(measurements, self.variables)
        frame.attrs.update(copy.deepcopy(self._machine))
        frame.attrs["machine"]["gpu"] = stream.device_name()
        frame.attrs["counters"] = list(
            dict.fromkeys(each.counts.method for each in measurements if each.counts)
        )
        frame.attrs["as_written"] = {
            name: show_value(key, self.as_written[key])
            for key, name in setting_columns(measurements, self.variables).items()
        }
        if any(each.other_version for each in self._measurements.values()):
            frame.attrs["as_written"][column_name("version", self.variables)] = self._version
        if self._cluster:
            hosts = {each.host.name: each.host.description for each in measurements if each.host}
            frame.attrs["hosts"] = copy.deepcopy(hosts)
        return frame


def _as_versions(against: object) -> list[Version]:
    named: Any = against if isinstance(against, Mapping) else {} if against is None else {"other": against}
    if not all(isinstance(each, Experiment) and str(name).isidentifier() for name, each in named.items()):
        raise TypeError("`against` is an Experiment, or a dict that names one")
    return [Version(name, each.workload, each._sandbox.rebound_inputs()) for name, each in named.items()]


def _values(name: str, given: Iterable[Any]) -> list[Any]:
    """A dict lists its keys, unless it is one choice for some fields or loops."""
    if isinstance(given, Mapping) and (
        name == "loops" or (name == "layout" and not all(map(is_layout, given)))
    ):
        return [given]
    return _listed(given)


def _listed(values: Iterable[Any]) -> list[Any]:
    return list(values) if np.iterable(values) and not isinstance(values, str) else [values]


def check_variable(name: str, variables: Iterable[str]) -> None:
    """Raises a one-line `ValueError` unless the variable can be set."""
    usable = [each for each in variables if each not in RESERVED]
    if name in RESERVED and name in variables:
        raise ValueError(f"{name!r} is also a column of the results; give the variable another name")
    if name not in usable:
        listed = ", ".join(usable) or "none"
        knobs = ", ".join(shown_name(key, usable) for key in KNOBS)
        raise ValueError(f"{name!r} is not a knob ({knobs}) or a variable of the set-up ({listed})")


def _key(changes: Mapping[str, Any]) -> object:
    def identify(value: Any) -> object:
        try:
            return hash(value), type(value), value  # 1 and 1.0 are equal, and compile differently.
        except TypeError:
            return id(value)

    return frozenset((name, identify(value)) for name, value in changes.items())
