"""Gives every run of a workload the inputs of its first run, and hides the later runs from everyone else."""

import contextlib
import copy
import gc
import random
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labkit.base.locks import new_lock
from labkit.profiling.fields import storages_of
from labkit.profiling.sandbox.reachability import Reached, reach
from labkit.profiling.sandbox.snapshot import (
    ABSENT,
    Binding,
    Elements,
    Entries,
    Part,
    RandomState,
    Snapshot,
    Tree,
    part_for,
)
from labkit.profiling.sandbox.tensors import global_parts, saving_late_generator
from labkit.profiling.verdicts.appending import ListOrders
from labkit.profiling.workload import Workload
from labkit.runtime import config, launch_log, workspace
from labkit.runtime.cuda.arrays import Array
from labkit.runtime.launch_hook import LaunchHook, observing
from labkit.runtime.program import Program
from labkit.runtime.storage import memory
from labkit.runtime.storage.memory import Storage

Quiet = Callable[[], AbstractContextManager[object]]
_Arrays = weakref.WeakValueDictionary[int, NDArray[Any]]
"""By their `id`."""

exclusive = new_lock(patience=0)
"""Held during a measurement, which borrows the user's names and fields and needs the cores to itself."""


class _Discard:
    def write(self, text: str) -> int:
        return len(text)

    def flush(self) -> None:
        pass


@contextmanager
def no_printing() -> Iterator[None]:
    with contextlib.redirect_stdout(_Discard()), contextlib.redirect_stderr(_Discard()):
        yield


def collect_until(are_freed: Callable[[], bool]) -> None:
    """Collects garbage until fields in reference cycles are freed.

    A full collection is slow, so it is last.
    """
    for generation in (1, 2):
        if not are_freed():
            gc.collect(generation)


class _FirstRunGuard(LaunchHook):
    """A launch hook that passes each tree from outside the run to `save`, before the run can change it."""

    def __init__(self, save: Callable[[Part], None]) -> None:
        self._save = save
        self.own: weakref.WeakSet[Storage] = weakref.WeakSet()
        self.list_orders = ListOrders()
        self.kernel_names: dict[str, None] = {}
        """The kernels that it has seen launched, in order."""

    def allocated(self, storage: Storage) -> None:
        self.own.add(storage)

    def before_write(self, target: Storage | Array) -> None:
        if isinstance(target, Storage) and target not in self.own:
            self._save(Tree(target))

    def launched(self, program: Program, seconds: float) -> None:
        self.list_orders.launched(program)
        self.kernel_names[program.name] = None
        for storage in program.storages():
            self.before_write(storage)


class Guard(_FirstRunGuard):
    """The launch hook of the later runs. It also saves arrays, which `reach` may have missed."""

    def __init__(self, inputs: Snapshot, present: Snapshot) -> None:
        self.save: Callable[[Part], None] = lambda part: _add_to_each((inputs, present), part)
        """Has a part restored before each run and after the last."""
        super().__init__(self.save)
        self._present = present
        self.own_arrays: _Arrays = weakref.WeakValueDictionary()

    def before_write(self, target: Storage | Array) -> None:
        super().before_write(target)
        if not isinstance(target, Storage) and not self.owns(target):
            self._present.add([part_for(target)])

    def adopt(self, arrays: Iterable[NDArray[Any]]) -> None:
        """Marks arrays as made by a run, so that they are not saved."""
        self.own_arrays.update((id(each), each) for each in arrays)
        self._present.discard(lambda part: isinstance(part, Elements) and self.owns(part.owner))

    def owns(self, target: object) -> bool:
        """Whether a run has made this tree or array, which no other run can then reach."""
        if isinstance(target, np.ndarray):
            return id(_base(target)) in self.own_arrays
        return isinstance(target, Storage) and target in self.own


class Sandbox:
    """`inputs` and `config` are the state just before the workload's first run.

    `inputs` also covers what the `others` read, so that they can run from the same state. `outputs` names
    the results that count; empty means all.
    """

    def __init__(
        self, workload: Workload, quiet: Quiet, others: Sequence[Workload] = (), outputs: tuple[str, ...] = ()
    ) -> None:
        self.workload, self._quiet, self.outputs = workload, quiet, outputs
        self._namespaces = [each.namespace for each in (workload, *others)]
        self.config = config.current()
        self._entropy = random.Random()
        self._seen_arrays: _Arrays = weakref.WeakValueDictionary()
        self._array_bytes: dict[str, int] = {}
        self._shortfall = ""
        reached = reach((workload.inputs, self._entropy))
        for other in others:
            reached.extend(other.inputs)
        self._too_large = reached.too_large
        self._outer = {**reached.fields, **reached.arrays}
        self.new_arrays(reached)
        self.inputs = Snapshot(
            [RandomState(random, "state"), RandomState(np.random, "_state"), *global_parts()]
        )
        self._save_inputs(*_parts(reached), RandomState(workspace.current().random, "_state"))

    def for_workload(self, workload: Workload) -> "Sandbox":
        """A view of this sandbox that runs one of the `others`."""
        view = copy.copy(self)
        view.workload = workload
        return view

    def rebound_inputs(self) -> dict[str, Any]:
        """The names that the first run read and that have been bound anew since, with their old values."""
        return {
            part.name: saved
            for part, saved in self.inputs.items()
            if isinstance(part, Binding) and part.owner is self.workload.namespace
            if saved is not ABSENT and not part.holds(saved)
        }

    @contextmanager
    def first_run(self) -> Iterator[None]:
        """The context of the user's own run, whose effects are not undone."""
        with (
            self._repeatable_entropy(),
            saving_late_generator(self._save_inputs),
            observing(_FirstRunGuard(self._save_inputs)),
        ):
            yield

    @contextmanager
    def repeats(self, given: object) -> Iterator[Guard]:
        """Whatever runs inside prints nothing, and is undone at the end, also to the objects in `given`."""
        if self._shortfall:
            raise MemoryError(f"{self._shortfall}. The inputs were not saved, so run the cell again")
        reached = reach(given)
        self.new_arrays(reached)
        present = self.inputs.again()
        present.add([*map(Entries, self._namespaces), *_parts(reached)])
        guard = Guard(self.inputs, present)
        try:
            with (
                self._quiet(),
                warnings.catch_warnings(action="ignore"),
                self._repeatable_entropy(),
                workspace.using(launch_log=launch_log.LaunchLog()),
                _read_only([*self._too_large, *reached.too_large]),
            ):
                yield guard
        finally:
            present.restore()
        collect_until(lambda: not (guard.own or guard.own_arrays))

    def rewind(self) -> None:
        """Inside `repeats`, bring back what the first run found. Nothing stays bound from another run."""
        for name in self.workload.bound:
            self.workload.namespace.pop(name, None)
        self.inputs.restore()

    def with_inputs(self, reached: Reached) -> Reached:
        """Adds the workload's inputs to `reached`, under names that are the same in every run."""
        reached.extend(self.workload.inputs)
        outer = {id(each): name for name, each in reversed(self._outer.items())}

        def renamed(named: dict[str, Any]) -> dict[str, Any]:
            usable = {at: name for at, name in outer.items() if name not in named}
            return {
                name if name in self.workload.bound else usable.get(id(each), name): each
                for name, each in named.items()
            }

        reached.fields, reached.arrays = renamed(reached.fields), renamed(reached.arrays)
        return reached

    def new_arrays(self, reached: Reached) -> list[NDArray[Any]]:
        """Returns the base arrays of those in `reached` that no earlier call has seen."""
        bases = {id(base): base for base in map(_base, reached.arrays.values()) if base.flags.owndata}
        new = [base for number, base in bases.items() if number not in self._seen_arrays]
        self._seen_arrays.update(bases)
        return new

    def note_set_up(self, overrides: Mapping[str, Any], reached: Reached) -> list[NDArray[Any]]:
        """Records the size of the arrays that a set-up has made, and returns them."""
        made = self.new_arrays(reached)
        self._array_bytes[self._set_up_key(overrides)] = sum(each.nbytes for each in made)
        return made

    def require_room(self, overrides: Mapping[str, Any]) -> None:
        """NumPy does not check that memory is free. So check for what the same set-up took last time."""
        memory.require(self._array_bytes.get(self._set_up_key(overrides), 0), "the arrays of the set-up")

    def _set_up_key(self, overrides: Mapping[str, Any]) -> str:
        return repr((id(self.workload), sorted(overrides.items())))

    def _save_inputs(self, *parts: Part) -> None:
        """Adds to `inputs`. Lack of memory is reported later, so that it does not stop the user's own run."""
        try:
            self.inputs.add(() if self._shortfall else parts)
        except MemoryError as error:
            self.inputs, self._shortfall = Snapshot(), str(error)

    @contextmanager
    def _repeatable_entropy(self) -> Iterator[None]:
        """Makes an unseeded `np.random.default_rng()` give the same numbers in every run."""
        module: Any = np.random.bit_generator
        usual, module.randbits = module.randbits, self._entropy.getrandbits
        try:
            yield
        finally:
            module.randbits = usual


def _parts(found: Reached) -> list[Part]:
    return [*found.parts, *(Tree(storage) for each in found.fields.values() for storage in storages_of(each))]


def _add_to_each(snapshots: Iterable[Snapshot], part: Part) -> None:
    for snapshot in snapshots:
        snapshot.add([part])


def _base(array: NDArray[Any]) -> NDArray[Any]:
    """The array that this one is a view of, or itself."""
    return _base(array.base) if isinstance(array.base, np.ndarray) else array


@contextmanager
def _read_only(arrays: Iterable[NDArray[Any]]) -> Iterator[None]:
    """Makes arrays that cannot be restored read-only for a while."""
    locked = [each for each in arrays if each.flags.writeable]
    try:
        for each in locked:
            each.flags.writeable = False
        yield
    finally:
        for each in sorted(locked, key=lambda array: isinstance(array.base, np.ndarray)):
            each.flags.writeable = True
