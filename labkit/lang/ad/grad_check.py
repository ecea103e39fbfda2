"""The `grad_check` of a tape: repeats what it recorded from nearby inputs, and compares the slopes."""

import io
from collections.abc import Callable, Iterable, Sequence
from contextlib import redirect_stdout
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labkit.base.errors import TaichiAssertionError
from labkit.base.scalars import Number, f64
from labkit.lang.ad.cells import Cells, Index
from labkit.lang.ad.tracer import Tracer
from labkit.lang.core.differentiation import plain
from labkit.lang.fields.field import Field
from labkit.lang.fields.ndarray import Ndarray
from labkit.lang.values.matrix import assemble
from labkit.runtime import workspace
from labkit.runtime.cuda import stream
from labkit.runtime.cuda.arrays import Array, DeviceArray, byte_range, download, view_like
from labkit.runtime.program import Program
from labkit.runtime.storage.memory import Storage
from labkit.runtime.storage.resident import ResidentArray

Action = Callable[[], object]

_STEPS = (1e-4, 1e-6, 1e-8)
_DIRECTIONS = 2
_TOLERANCE = 1e-3


def _random_restorer() -> Action:
    random = workspace.current().random
    return partial(random.set_state, random.get_state())


def _restorer(target: Storage | Array) -> Action:
    """Puts back what the target holds now."""
    if isinstance(target, Storage):
        return partial(target.restore, [part.copy() for part in target.contents()])
    if isinstance(target, DeviceArray):
        return partial(stream.current().write, byte_range(target).start, download(stream.current(), target))
    return partial(np.copyto, target, target.copy())


def _on_host(array: DeviceArray) -> NDArray[Any]:
    return view_like(array, download(stream.current(), array))


class GradCheck:
    """Records a tape's actions, each before it happens, for replay. Tracers replay to first order."""

    def __init__(self, variables: Sequence[Any]) -> None:
        self._fields: list[Field] = [each.cells if isinstance(each, Ndarray) else each for each in variables]
        if not all(isinstance(each, Field) and getattr(each, "dtype", None) is f64 for each in self._fields):
            raise TaichiAssertionError(
                "`grad_check` takes a list of f64 fields; in f32, rounding hides errors"
            )
        self._start: dict[Storage, Action] = {}
        self._arrays: dict[int, Array] = {}
        self._arguments: set[int] = set()
        self._actions: list[Action] = []

    def start(self, loss: Field) -> None:
        self._earlier = [field.grad.to_numpy() for field in self._fields]
        self.keep(each.storage for field in (loss, *self._fields) for each in field.scalar_fields())

    def keep(self, trees: Iterable[Storage]) -> None:
        """Save the contents of these trees, if this is their first use."""
        self._start |= {tree: _restorer(tree) for tree in trees if tree not in self._start}

    def keep_for(self, program: Program, arrays: Sequence[Any]) -> None:
        self.keep([*program.storages(), *(each.storage for each in arrays if type(each) is ResidentArray)])

    def add_call(self, action: Action) -> None:
        """Record a Python call, to be replayed with the same random numbers."""
        self._actions += [_random_restorer(), action]

    def add_launch(self, program: Program, params: Sequence[Number], arrays: Sequence[Any]) -> None:
        """Record a launch with the present contents of its arrays, which Python may change unseen."""
        self.keep_for(program, arrays)
        for array in arrays:
            if (
                type(array) is not ResidentArray
                and array.flags.writeable
                and id(array) not in self._arguments
            ):
                self._arrays[id(array)] = array
                self._actions.append(_restorer(array))
        self.add_call(partial(program.launch, params, arrays))

    def add_tracer(self, tracer: Tracer, cell: Cells | None) -> None:
        def move() -> None:
            by_terms = (source.moved * slope for source, slope in tracer.terms if source.moved)
            tracer.moved = cell.get().item() - tracer.value if cell else sum(by_terms)

        self._actions.append(move)

    def add_arguments(self, sources: list[Tracer], values: NDArray[Any]) -> None:
        self._arguments.add(id(values))
        self._actions.append(lambda: np.copyto(values, [each.value + each.moved for each in sources]))

    def add_write(self, field: Field, index: Index, values: Any, mode_id: int) -> None:
        def write_numbers() -> None:
            moved = [each.moved if type(each) is Tracer and each.mode_id == mode_id else 0 for each in values]
            value = assemble(
                field.element_shape, [plain(each) + by for each, by in zip(values, moved, strict=True)]
            )
            field.fill(value) if index is None else field.__setitem__(index, value)

        self.keep(each.storage for each in field.scalar_fields())
        if isinstance(values, list):
            self._actions.append(write_numbers)
        else:
            copy = values.copy() if isinstance(values, np.ndarray) else _on_host(DeviceArray.of(values))
            self._actions.append(partial(field.from_numpy, copy))

    def run(self, loss: Field) -> None:
        """Compare the gradients with finite differences, and then restore all state."""
        gradients = [
            field.grad.to_numpy() - old for field, old in zip(self._fields, self._earlier, strict=True)
        ]
        restorers = [_restorer(target) for target in (*self._start, *self._arrays.values())]
        restorers.append(_random_restorer())
        try:
            for number, (field, gradient) in enumerate(zip(self._fields, gradients, strict=True)):
                rng = np.random.default_rng(number)
                for _ in range(_DIRECTIONS):
                    self._compare(number, field, gradient, rng.choice([-1.0, 1.0], gradient.shape), loss)
                print(f"variable {number} passes grad check")
        finally:
            _do(restorers)

    def _compare(self, number: int, field: Field, gradient: Any, direction: Any, loss: Field) -> None:
        _do(self._start.values())
        values, expected = field.to_numpy(), float((gradient * direction).sum())
        for step in np.multiply(_STEPS, np.abs(values).max() or 1.0):
            above, below = (self._loss_at(field, values + sign * step * direction, loss) for sign in (1, -1))
            slope, rounding = (above - below) / (2 * step), 8 * np.spacing(abs(above)) / step
            if abs(slope - expected) <= _TOLERANCE * max(abs(slope), np.linalg.norm(gradient)) + rounding:
                return
        raise TaichiAssertionError(
            f"variable {number} fails the grad check: along a random direction its gradient gives the slope"
            f" {expected:.6g}, and finite differences give {slope:.6g}"
        )

    def _loss_at(self, field: Field, values: NDArray[Any], loss: Field) -> float:
        _do(self._start.values())
        field.from_numpy(values)
        loss.fill(0)
        with redirect_stdout(io.StringIO()):
            _do(self._actions)
            return float(loss.to_numpy().sum())  # This waits for a GPU, whose kernels may still print.


def _do(actions: Iterable[Action]) -> None:
    for action in actions:
        action()
