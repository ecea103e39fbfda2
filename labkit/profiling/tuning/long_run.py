"""Runs many steps with other types for some fields, and compares them with the unquantized run."""

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from labkit.base.quantized import QuantType
from labkit.base.scalars import DataType
from labkit.lang.fields import snode
from labkit.lang.fields.arranging import arranging, root
from labkit.lang.fields.field import Field
from labkit.lang.values.matrix import Matrix
from labkit.lang.values.struct import Struct, members_of
from labkit.layouts.declarations import as_written
from labkit.profiling.fields import memory_bytes, name_fields
from labkit.profiling.sandbox.isolation import Sandbox
from labkit.profiling.sandbox.reachability import reach
from labkit.profiling.verdicts.accuracy import errors
from labkit.profiling.verdicts.appending import ListOrders
from labkit.profiling.verdicts.effects import RETURNED
from labkit.profiling.verdicts.scattered import Scattered, Values, values_of
from labkit.runtime import config, workspace
from labkit.runtime.launch_hook import observing

MOST_KEPT_BYTES = 1 << 29


class FieldToQuantize(NamedTuple):
    """A field to quantize: its place among those that the set-up makes, and its type as written."""

    position: int
    dtype: DataType
    quant: QuantType | None


class RunResult(NamedTuple):
    """The largest error of a run, the result that has it, and the step at which the run ended."""

    error: float
    worst: str
    step: int
    memory_bytes: int


class _Run(NamedTuple):
    fields: dict[str, Field]
    made: list[Field]
    arrays: dict[str, NDArray[Any]]
    step: Any
    list_orders: ListOrders

    def results(self, value: object, watch: Sequence[str]) -> dict[str, Values]:
        every = self.fields | self.arrays | _returned(value)
        if unknown := [name for name in watch if name not in every]:
            raise ValueError(f"{unknown[0]!r} is not among the results: {', '.join(every)}")
        chosen = {name: every[name] for name in watch or every}
        return {
            name: values_of(it, self.list_orders) if isinstance(it, Field) else it.copy()
            for name, it in chosen.items()
        }


class LongRun:
    """Makes the unquantized run, and keeps its results after every step, or as many as fit in memory."""

    def __init__(self, sandbox: Sandbox, names: Sequence[str], steps: int, watch: Sequence[str]) -> None:
        self._sandbox, self._steps, self._watch = sandbox, steps, watch
        with self._started({}) as run:
            self.chosen = {name: _choose(run, name) for name in names}
            self.written_bytes = memory_bytes(*run.made)
        self.ranges = dict.fromkeys(names, (0.0, 0.0))
        """The least and the greatest value of each chosen field."""
        self._exact: dict[int, dict[str, Values]] = {}
        with self._started({}, exact=True) as run:
            self._widen_ranges(run)
            stride = 1
            for step in range(1, steps + 1):
                value = run.step()
                self._widen_ranges(run)
                if step == 1 or (steps - step) % stride == 0:
                    self._exact[step] = results = run.results(value, watch)
                    nbytes = sum(_numbers(each).nbytes for each in results.values())
                    stride = max(stride, math.ceil(steps * nbytes / MOST_KEPT_BYTES))

    @property
    def checked_steps(self) -> int:
        return len(self._exact)

    def compare(self, types: Mapping[str, QuantType], bound: float) -> RunResult:
        """Runs with these types, and compares with the unquantized run. Other fields stay as written."""
        worst = 0.0, ""
        with self._started({self.chosen[name].position: kind for name, kind in types.items()}) as run:
            for step in range(1, self._steps + 1):
                value = run.step()
                if step in self._exact:
                    found = errors(run.results(value, self._watch), self._exact[step])
                    worst = max([worst, *((each.relative, name) for name, each in found.items())])
                    if worst[0] > bound:
                        break
            return RunResult(*worst, step, memory_bytes(*run.made))

    def _widen_ranges(self, run: _Run) -> None:
        for name, (low, high) in self.ranges.items():
            values = _numbers(values_of(run.fields[name]))
            if not np.isfinite(values).all():
                raise ValueError(f"`{name}` gets infinite or NaN values, which no quantized type holds")
            self.ranges[name] = (
                min(low, values.min(initial=0).item()),
                max(high, values.max(initial=0).item()),
            )

    @contextlib.contextmanager
    def _started(self, types: Mapping[int, QuantType], *, exact: bool = False) -> Iterator[_Run]:
        sandbox = self._sandbox
        with sandbox.repeats({}) as guard, contextlib.ExitStack() as stack:
            sandbox.rewind()
            stack.enter_context(config.using(sandbox.config))
            stack.enter_context(observing(guard))
            stack.enter_context(workspace.using(quantize=not exact))
            with arranging(as_written, types) as created:
                step, root, _ = sandbox.workload.set_up({})
            reached = reach(root)
            fields = name_fields(reached.fields, created.fields)
            arrays = {name: each for name, each in reached.arrays.items() if each.dtype.kind in "biuf"}
            yield _Run(fields, created.fields, arrays, step, guard.list_orders)


def _choose(run: _Run, name: str) -> FieldToQuantize:
    positions = {id(field): position for position, field in enumerate(run.made)}
    own = {each: field for each, field in run.fields.items() if id(field) in positions}
    if name not in own:
        raise ValueError(f"{name!r} is not a field that the set-up declares: {', '.join(own) or 'none'}")
    field = own[name]
    top: Any = field.scalar_fields()[0].node
    while isinstance(top, snode.SNode):
        top = top.parent()
    if top is not root and not isinstance(top, snode.FieldsBuilder):
        raise ValueError(f"`{name}` is an ndarray, and only fields can be quantized")
    if any(scalar.needs or scalar.role for scalar in field.scalar_fields()):
        raise ValueError(f"`{name}` takes part in differentiation, so it cannot be quantized")
    if field.dtype.is_float and field.dtype.bits < 32:
        raise ValueError(f"`{name}` is of {field.dtype}; declare it with ti.f32 to have it quantized")
    return FieldToQuantize(positions[id(field)], field.dtype, field.quant)


def _returned(value: object) -> dict[str, NDArray[Any]]:
    value = tuple(members_of(value).values()) if isinstance(value, Struct) else value
    if isinstance(value, tuple):
        return {f"{key} {at}": got for at, item in enumerate(value) for key, got in _returned(item).items()}
    value = value.to_numpy() if isinstance(value, Matrix) else value
    return {RETURNED: np.array(value)} if isinstance(value, int | float | np.generic | np.ndarray) else {}


def _numbers(values: Values) -> NDArray[Any]:
    return values.values if isinstance(values, Scattered) else values
