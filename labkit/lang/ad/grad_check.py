"""The `grad_check` of a tape: repeats what it recorded from nearby inputs, and compares the slopes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labkit.lang.ad.journal import Journal
from labkit.lang.fields.field import Field
from labkit.lang.fields.ndarray import Ndarray
from labkit.types.errors import TaichiAssertionError
from labkit.types.scalars import f64

_STEPS = (1e-4, 1e-6, 1e-8)
_DIRECTIONS = 2
_TOLERANCE = 1e-3


class GradCheck:
    def __init__(self, variables: Sequence[Any]) -> None:
        self._fields: list[Field] = [each.cells if isinstance(each, Ndarray) else each for each in variables]
        if not all(isinstance(each, Field) and getattr(each, "dtype", None) is f64 for each in self._fields):
            raise TaichiAssertionError(
                "`grad_check` takes a list of f64 fields; in f32, rounding hides errors"
            )
        self.journal = Journal()
        self._earlier: list[NDArray[Any]] = []

    def start(self, loss: Field) -> Journal:
        self._earlier = [field.grad.to_numpy() for field in self._fields]
        self.journal.keep(each.storage for field in (loss, *self._fields) for each in field.scalar_fields())
        return self.journal

    def run(self, loss: Field) -> None:
        gradients = [
            field.grad.to_numpy() - old for field, old in zip(self._fields, self._earlier, strict=True)
        ]
        with self.journal.detour():
            for number, (field, gradient) in enumerate(zip(self._fields, gradients, strict=True)):
                rng = np.random.default_rng(number)
                for _ in range(_DIRECTIONS):
                    self._compare(number, field, gradient, rng.choice([-1.0, 1.0], gradient.shape), loss)
                print(f"variable {number} passes grad check")

    def _compare(self, number: int, field: Field, gradient: Any, direction: Any, loss: Field) -> None:
        self.journal.rewind()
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
        self.journal.rewind()
        field.from_numpy(values)
        loss.fill(0)
        self.journal.replay()
        return float(loss.to_numpy().sum())
