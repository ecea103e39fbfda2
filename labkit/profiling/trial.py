"""One configuration, set up and ready to have its step timed again and again."""

import collections
import contextlib
import time
import weakref
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labkit.compiler.ir import ops
from labkit.compiler.ir.places import FieldPlace
from labkit.lang.arranging import arranging
from labkit.lang.field import Field
from labkit.lang.matrix import Matrix
from labkit.layouts.presets import parse_preset
from labkit.profiling.fields import name_fields, storages_of
from labkit.profiling.isolation import Guard, Sandbox
from labkit.profiling.knobs import KNOBS, Traits, configure
from labkit.profiling.reach import reach
from labkit.profiling.snapshot import Elements, Snapshot, Tree
from labkit.runtime import config
from labkit.runtime.memory import Storage
from labkit.runtime.observer import Observer, observing
from labkit.runtime.program import Program

_ROUND_SECONDS = 0.008
_MOST_SAMPLES_PER_ROUND = 200
# A step this long outlasts the warming of caches and threads, so each run of it is a sample.
_LONG_STEP_SECONDS = 0.05


class _StepWatcher(Observer):
    """Notes the launches of one run of the step, and saves each tree before the first run that writes it."""

    def __init__(self, start: Snapshot, guard: Guard) -> None:
        self._start, self._guard = start, guard
        self._handled: weakref.WeakSet[Storage] = weakref.WeakSet()
        self.guards_arrays = True
        self.tree_writes = 0
        self.launches: list[tuple[Program, float]] = []

    def allocated(self, storage: Storage) -> None:
        self._guard.allocated(storage)
        self._handled.add(storage)

    def before_write(self, target: Storage | NDArray[Any]) -> None:
        if isinstance(target, Storage):
            self.tree_writes += 1
            if target not in self._handled:
                self._handled.add(target)
                self._guard.before_write(target)
                self._start.add([Tree(target)])
        elif self.guards_arrays:
            self._guard.before_write(target)
            self._start.add([Elements(target)])

    def launched(self, program: Program, seconds: float) -> None:
        self.launches.append((program, seconds))


class Trial:
    """Runs the set-up and one step, inside `Sandbox.repeats`, and notes what that step did.

    Only the layout and the variables reach the set-up. The other knobs apply to the step alone, so they
    cannot change its inputs.
    """

    def __init__(self, sandbox: Sandbox, guard: Guard, changes: Mapping[str, Any]) -> None:
        self.step_seconds: list[float] = []
        self.launch_seconds: dict[str, list[float]] = collections.defaultdict(list)
        self._preset = parse_preset(changes.get("layout", "as_written"))
        sandbox.inputs.restore()
        with config.using(sandbox.config), observing(guard):
            with arranging(self._preset) as created:
                overrides = {name: value for name, value in changes.items() if name not in KNOBS}
                self._step, root, self.values = sandbox.subject.set_up(overrides)
            self.config = configure(config.current(), changes)
            before = reach(root)
            name_fields(before.fields, created.fields)  # Allocates them, so that the step can be undone.
        self._start = sandbox.inputs.again()
        self._start.add(before.parts)

        self._watcher = watcher = _StepWatcher(self._start, guard)
        with self._entered():
            with arranging(self._preset) as created_by_step:
                value = self._step()
            if config.current().options != self.config.options:
                raise RuntimeError("the step calls ti.init, which undoes the knobs; call it in the set-up")
        watcher.guards_arrays = False
        self.launches = collections.Counter(program for program, _ in watcher.launches)
        self._sequence = [program.name for program, _ in watcher.launches]
        self._compiled = weakref.WeakSet(self.launches)
        self._changed = self._start.changed()
        self._keeps_fields = not _feeds_back(self.launches, watcher.tree_writes)
        self._is_long = sum(seconds for _, seconds in watcher.launches) > _LONG_STEP_SECONDS

        after = reach(root)
        own = [*created.fields, *created_by_step.fields]
        used = {storage for program in self.launches for storage in program.storages()}
        written = {part.owner for part in self._changed if isinstance(part, Tree)}
        results = written.union(*map(storages_of, own))
        self.storages = used | results
        self.fields = _within(name_fields(after.fields, own), self.storages)
        self.shapes = {name: array.shape for name, array in after.arrays.items()}
        self.shapes |= {name: field.shape for name, field in self.fields.items()}
        self.result = {name: field.to_numpy() for name, field in _within(self.fields, results).items()}
        changed = {id(part.owner) for part in self._changed}
        self.result |= {name: each.copy() for name, each in after.arrays.items() if id(each) in changed}
        self.result |= _returned(value)
        self.result = {name: each for name, each in self.result.items() if each.dtype.kind in "biuf"}
        declared = set().union(*map(storages_of, (*created.declared, *created_by_step.declared)))
        self.traits = Traits(
            # Python reads go unseen, so a step without kernels may use any field.
            declared_fields=bool(declared & (used | written) if self.launches else declared),
            kernels=bool(self.launches),
            parallel_loops=any(
                isinstance(op, ops.Parallel) for program in self.launches for op in program.kernel.body.walk()
            ),
        )

    def time_one_round(self) -> None:
        """Take the state over from any other trial, warm up, and add samples for a few milliseconds."""
        self._start.restore()
        with self._entered():
            seconds = self._run()
            if self._is_long:
                self._record(seconds)
                return
            self._is_long = seconds > _LONG_STEP_SECONDS
            deadline = time.perf_counter() + _ROUND_SECONDS
            for _ in range(_MOST_SAMPLES_PER_ROUND):
                self._record(self._repeat())
                if time.perf_counter() > deadline:
                    break

    @contextlib.contextmanager
    def _entered(self) -> Iterator[None]:
        with config.using(self.config), observing(self._watcher):
            yield

    def _repeat(self) -> float:
        if self._keeps_fields:
            # Copying fields would disturb the caches. But Python may have read one and taken another path.
            self._changed.restore(trees=False)
            with contextlib.suppress(Exception):
                seconds = self._run()
                if [program.name for program, _ in self._watcher.launches] == self._sequence:
                    return seconds
            self._keeps_fields = False
            self._start.restore()
        self._changed.restore()
        return self._run()

    def _run(self) -> float:
        launches = self._watcher.launches
        launches.clear()
        with arranging(self._preset):
            started = time.perf_counter()
            self._step()
            seconds = time.perf_counter() - started
        # A step that makes its own fields or kernels compiles in every run.
        fresh = {program for program, _ in launches if program not in self._compiled}
        self._compiled |= fresh
        return max(seconds - sum(program.compile_seconds for program in fresh), 1e-9)

    def _record(self, seconds: float) -> None:
        self.step_seconds.append(seconds)
        for program, launch in self._watcher.launches:
            self.launch_seconds[program.name].append(launch)


def _within(fields: dict[str, Field], storages: set[Storage]) -> dict[str, Field]:
    return {name: field for name, field in fields.items() if storages_of(field) & storages}


def _returned(value: object) -> dict[str, NDArray[Any]]:
    if isinstance(value, tuple):
        return {f"{key} {at}": got for at, item in enumerate(value) for key, got in _returned(item).items()}
    value = value.to_numpy() if isinstance(value, Matrix) else value
    return (
        {"the step's value": np.array(value)}
        if isinstance(value, int | float | np.generic | np.ndarray)
        else {}
    )


def _feeds_back(launches: Mapping[Program, int], tree_writes: int) -> bool:
    """Whether a second run of the step may read what the first wrote to a field.

    It goes by fields and not by trees, so that the answer is the same in every layout.
    """
    read, written, kernel_writes = set(), set(), 0
    for program, count in launches.items():
        trees = [buffer for buffer in program.kernel.buffers if buffer.kind == "tree"]
        if len(trees) != len(storages := program.storages()):
            return True
        storage_of, written_trees = dict(zip(trees, storages, strict=True)), set()
        for op in program.kernel.body.walk():
            if isinstance(op, ops.Access) and isinstance(op.place, FieldPlace):
                cells = storage_of[op.place.buffer], op.place.layout.first_byte
                if not isinstance(op, ops.Writing):
                    read.add(cells)
                if not isinstance(op, ops.Reading):
                    written.add(cells)
                    written_trees.add(op.place.buffer)
        kernel_writes += count * len(written_trees)
    written_from_python = tree_writes > kernel_writes
    return written_from_python or not read.isdisjoint(written)
