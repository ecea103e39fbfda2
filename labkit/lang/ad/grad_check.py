"""The `grad_check` of a tape: repeats what it recorded from nearby inputs, and compares the slopes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labkit.lang.fields.field import Field, ScalarField
from labkit.lang.fields.ndarray import Ndarray
from labkit.runtime import observer, random_stream
from labkit.runtime.memory import Storage
from labkit.runtime.program import Program
from labkit.types.errors import TaichiAssertionError
from labkit.types.scalars import Number, f64

_STEPS = (1e-4, 1e-6, 1e-8)
_DIRECTIONS = 2
_TOLERANCE = 1e-3

Saved = dict[Storage, list[NDArray[np.uint8]]]


def _contents(storage: Storage) -> list[NDArray[np.uint8]]:
    return [part.copy() for part in storage.contents()]


def _restore(saved: Saved) -> None:
    for storage, contents in saved.items():
        storage.restore(contents)


class GradCheck(observer.Observer):
    def __init__(self, variables: Sequence[Any]) -> None:
        self._fields: list[Field] = [each.cells if isinstance(each, Ndarray) else each for each in variables]
        if not all(isinstance(each, Field) and getattr(each, "dtype", None) is f64 for each in self._fields):
            raise TaichiAssertionError(
                "`grad_check` takes a list of f64 fields; in f32, rounding hides errors"
            )
        self._start: Saved = {}
        self._steps: list[Callable[[], object]] = []
        self._outer: observer.Observer | None = None
        self._earlier: list[NDArray[Any]] = []

    @contextmanager
    def recording(self) -> Iterator[None]:
        self._outer = observer.active.get()
        self._earlier = [field.grad.to_numpy() for field in self._fields]
        for field in self._fields:
            self._start |= {each.storage: _contents(each.storage) for each in field.scalar_fields()}
        with observer.observing(self):
            yield

    def allocated(self, storage: Storage) -> None:
        if self._outer:
            self._outer.allocated(storage)

    def before_write(self, target: Any) -> None:
        if isinstance(target, Storage) and target not in self._start:
            self._start[target] = _contents(target)
        if self._outer:
            self._outer.before_write(target)

    def launched(self, program: Program, seconds: float) -> None:
        if self._outer:
            self._outer.launched(program, seconds)

    def add(self, step: Callable[[], object]) -> None:
        self._steps += [partial(random_stream.set_state, random_stream.get_state()), step]

    def add_launch(self, program: Program, params: Sequence[Number], arrays: Sequence[Any]) -> None:
        copies = [
            array.copy() if isinstance(array, np.ndarray) and array.flags.c_contiguous else array
            for array in arrays
        ]
        self.add(partial(program.launch, params, copies))

    def add_write(self, field: ScalarField, index: tuple[int, ...] | None) -> None:
        if index is None:
            self.add(partial(field.from_numpy, field.to_numpy()))
        else:
            self.add(partial(field.write, index, field.read(index)))

    def run(self, loss: Field) -> None:
        gradients = [
            field.grad.to_numpy() - old for field, old in zip(self._fields, self._earlier, strict=True)
        ]
        end, stream = {storage: _contents(storage) for storage in self._start}, random_stream.get_state()
        try:
            for number, (field, gradient) in enumerate(zip(self._fields, gradients, strict=True)):
                rng = np.random.default_rng(number)
                for _ in range(_DIRECTIONS):
                    self._compare(number, field, gradient, rng.choice([-1.0, 1.0], gradient.shape), loss)
                print(f"variable {number} passes grad check")
        finally:
            _restore(end)
            random_stream.set_state(stream)

    def _compare(self, number: int, field: Field, gradient: Any, direction: Any, loss: Field) -> None:
        _restore(self._start)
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
        _restore(self._start)
        field.from_numpy(values)
        loss.fill(0)
        for step in self._steps:
            step()
        return float(loss.to_numpy().sum())
