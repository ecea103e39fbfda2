"""Notes what is done to the fields, so that it can be done again from other values."""

import io
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labkit.lang import differentiation
from labkit.lang.fields.field import ScalarField
from labkit.runtime import random_stream
from labkit.runtime.cuda import stream
from labkit.runtime.cuda.arrays import Array, DeviceArray, byte_range, download
from labkit.runtime.memory import Storage
from labkit.runtime.program import Program
from labkit.runtime.resident import ResidentArray

Action = Callable[[], object]


def _restorer(target: Storage | Array) -> Action:
    """Puts back what the target holds now."""
    if isinstance(target, Storage):
        return partial(target.restore, [part.copy() for part in target.contents()])
    if isinstance(target, DeviceArray):
        return partial(stream.current().write, byte_range(target).start, download(stream.current(), target))
    return partial(np.copyto, target, target.copy())


class Journal:
    """It must hear of each change before that is made."""

    def __init__(self) -> None:
        self._start: dict[Storage, Action] = {}
        self._arrays: dict[int, Array] = {}
        self._actions: list[Action] = []

    def keep(self, trees: Iterable[Storage]) -> None:
        """These are about to be used."""
        for tree in trees:
            if tree not in self._start:
                self._start[tree] = _restorer(tree)

    def keep_for(self, program: Program, arrays: Sequence[Any]) -> None:
        self.keep([*program.storages(), *(each.storage for each in arrays if type(each) is ResidentArray)])

    def add(self, action: Action) -> None:
        self._actions.append(action)

    def add_call(self, action: Action) -> None:
        """It will draw the same random numbers."""
        self._actions += [partial(random_stream.set_state, random_stream.get_state()), action]

    def add_launch(self, program: Program, arrays: Sequence[Any], launch: Action) -> None:
        """Python may change its own arrays unseen, so each launch gets them as they are now."""
        self.keep_for(program, arrays)
        for array in arrays:
            if type(array) is not ResidentArray and array.flags.writeable:
                self._arrays[id(array)] = array
                self.add(_restorer(array))
        self.add_call(launch)

    def rewind(self) -> None:
        for restore in self._start.values():
            restore()

    def replay(self) -> None:
        with differentiation.under(None), redirect_stdout(io.StringIO()):
            for action in self._actions:
                action()
            for tree in self._start:  # This waits for a GPU, whose kernels may still print.
                tree.copies.read(slice(0, 1))

    def start_anew(self) -> None:
        """From what the fields hold now."""
        self._start = {tree: _restorer(tree) for tree in self._start}
        self._actions.clear()

    @contextmanager
    def detour(self, kept: Collection[ScalarField] = ()) -> Iterator[None]:
        """Afterwards all is as it was before, but for the fields that are `kept` by then."""
        restorers = [_restorer(target) for target in (*self._start, *self._arrays.values())]
        state = random_stream.get_state()
        try:
            yield
        finally:
            with differentiation.under(None):
                results: list[tuple[ScalarField, NDArray[Any]]] = [
                    (field, field.to_numpy()) for field in kept if field.storage in self._start
                ]
                for restore in restorers:
                    restore()
                for field, values in results:
                    field.from_numpy(values)
            random_stream.set_state(state)
