"""Gives every run of a subject the inputs of its first run, and hides the later runs from everyone else."""

import contextlib
import gc
import random
import warnings
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from unittest import mock

import numpy as np

from labkit.lang.fields.trees import sparse_trees
from labkit.profiling.appending import ListOrders
from labkit.profiling.fields import storages_of
from labkit.profiling.reach import reach
from labkit.profiling.snapshot import Entries, Part, RandomState, Snapshot, Tree, part_for
from labkit.profiling.subjects import Subject
from labkit.runtime import config, launch_log, random_stream
from labkit.runtime.cuda.arrays import Array
from labkit.runtime.memory import Storage
from labkit.runtime.observer import Observer, observing
from labkit.runtime.program import Program
from labkit.types.locks import new_lock

Quiet = Callable[[], AbstractContextManager[object]]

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


@contextmanager
def hiding_trees(is_hidden: Callable[[Storage], bool]) -> Iterator[None]:
    """Inside, `ti.deactivate_all_snodes` passes these sparse trees by."""
    hidden = [tree for tree in list(sparse_trees) if is_hidden(tree.storage)]
    try:
        sparse_trees.difference_update(hidden)
        yield
    finally:
        sparse_trees.update(tree for tree in hidden if tree.storage.alive)


class Guard(Observer):
    """Saves each tree from outside the run, in all of `snapshots`, before the run can change it."""

    def __init__(self, *snapshots: Snapshot) -> None:
        self._snapshots = snapshots
        self.own: weakref.WeakSet[Storage] = weakref.WeakSet()
        self.list_orders = ListOrders()

    def allocated(self, storage: Storage) -> None:
        self.own.add(storage)

    def before_write(self, target: Storage | Array) -> None:
        if isinstance(target, Storage) and target not in self.own:
            for snapshot in self._snapshots:
                snapshot.add([Tree(target)])

    def launched(self, program: Program, seconds: float) -> None:
        self.list_orders.launched(program)
        for storage in program.storages():
            self.before_write(storage)


class _RepeatGuard(Guard):
    """Also saves arrays, since one may come from where `reach` does not look."""

    def __init__(self, inputs: Snapshot, present: Snapshot) -> None:
        super().__init__(inputs, present)
        self._present = present

    def before_write(self, target: Storage | Array) -> None:
        super().before_write(target)
        if not isinstance(target, Storage):
            self._present.add([part_for(target)])


class Sandbox:
    """`inputs` and `config` are the state just before the subject's first run."""

    def __init__(self, subject: Subject, quiet: Quiet) -> None:
        self.subject, self._quiet = subject, quiet
        self.config = config.current()
        self._entropy = random.Random()
        self.inputs = Snapshot(_parts((subject.inputs, self._entropy)))
        self.inputs.add([RandomState(random, "state"), RandomState(np.random, "_state")])
        self.inputs.add([RandomState(random_stream, "_state")])

    @contextmanager
    def first_run(self) -> Iterator[None]:
        """Its effects stay."""
        with self._repeatable_entropy(), observing(Guard(self.inputs)):
            yield

    @contextmanager
    def repeats(self, given: object) -> Iterator[Guard]:
        """Whatever runs inside prints nothing, and is undone at the end, also to the objects in `given`."""
        present = self.inputs.again()
        present.add([Entries(self.subject.namespace), *_parts(given)])
        guard = _RepeatGuard(self.inputs, present)
        try:
            with (
                self._quiet(),
                warnings.catch_warnings(action="ignore"),
                self._repeatable_entropy(),
                launch_log.set_aside(),
            ):
                yield guard
        finally:
            present.restore()
        # A field in a reference cycle would otherwise outlive many more configurations.
        for generation in (1, 2):
            if guard.own:
                gc.collect(generation)

    def _repeatable_entropy(self) -> AbstractContextManager[object]:
        """Makes an unseeded `np.random.default_rng()` give the same numbers in every run."""
        return mock.patch.object(np.random.bit_generator, "randbits", self._entropy.getrandbits)


def _parts(root: object) -> list[Part]:
    found = reach(root)
    return [*found.parts, *(Tree(storage) for each in found.fields.values() for storage in storages_of(each))]
