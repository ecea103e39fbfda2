"""What Python does to values with derivatives, as linear steps.

A step moves duals `forward`, and gradients `backward`. When a journal repeats a run from other inputs,
it passes on by how much the values have `shift`ed, which is right to first order.
"""

import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labkit.lang.ad.cells import Cells
from labkit.lang.ad.followed import Link, Term
from labkit.types.errors import TaichiRuntimeError


class Step:
    def forward(self) -> None:
        pass

    def backward(self) -> None:
        pass

    def shift(self) -> None:
        pass

    def release(self) -> None:
        """It will not be taken again."""

    def later(self, method: str) -> Callable[[], None]:
        """One of the above, to be called later."""
        return getattr(self, method)  # type: ignore[no-any-return]


@dataclass(eq=False)
class Trace(Step):
    """Stands for `size` numbers in Python, and is the step that made them.

    Only those numbers and later steps keep it alive, so what Python computes and drops costs no memory.
    `problem` says why their duals are not known.
    """

    owner: object
    size: int
    derivative: NDArray[np.float64] | None = field(default=None, init=False)  # None is zero.
    moved: NDArray[np.float64] | None = field(default=None, init=False)
    problem: str | None = field(default=None, init=False)

    def release(self) -> None:
        self.derivative = self.moved = None

    def later(self, method: str) -> Callable[[], None]:
        return partial(_if_alive, weakref.ref(self), method)

    def add(self, positions: Any, adjoint: NDArray[np.float64]) -> None:
        if adjoint.any():
            if self.derivative is None:
                self.derivative = np.zeros(self.size)
            np.add.at(self.derivative, np.broadcast_to(positions, adjoint.shape), adjoint)


def _if_alive(reference: "weakref.ref[Trace]", method: str) -> None:
    if trace := reference():
        getattr(trace, method)()


def _picked(values: NDArray[np.float64] | None, link: Link) -> NDArray[np.float64]:
    return np.zeros(1) if values is None else np.ravel(values[link.positions])


def _dual_of(link: Link) -> NDArray[np.float64]:
    if link.trace.problem:
        raise TaichiRuntimeError(link.trace.problem)
    return _picked(link.trace.derivative, link)


def _times(values: NDArray[np.float64], slope: Any) -> NDArray[np.float64]:
    """Zero times infinity is zero, as in kernels."""
    with np.errstate(all="ignore"):
        return np.where(values == 0, 0, values * slope)


@dataclass(eq=False)
class Read(Trace):
    """It interleaves its `parts`. One that is None has no derivative. A journal needs the `values`."""

    parts: list[Cells | None]
    values: NDArray[np.float64] | None = None

    def _each(self) -> list[tuple[slice, Cells]]:
        return [(slice(at, None, len(self.parts)), cells) for at, cells in enumerate(self.parts) if cells]

    def forward(self) -> None:
        self.derivative = np.zeros(self.size)
        for part, cells in self._each():
            self.derivative[part] = cells.of("dual").get()

    def backward(self) -> None:
        for part, cells in self._each():
            if self.derivative is not None:
                cells.of("grad").set(cells.of("grad").get() + self.derivative[part])

    def shift(self) -> None:
        assert self.values is not None
        self.moved = np.zeros(self.size)
        for part, cells in self._each():
            self.moved[part] = cells.get() - self.values[part]

    def release(self) -> None:
        super().release()
        self.parts, self.values = [], None


@dataclass(eq=False)
class Combination(Trace):
    """`refusal` is raised for a derivative that passes a term of unknown slope, or that has no terms."""

    terms: list[Term]
    refusal: str | None = None

    def _sum(self, name: str) -> NDArray[np.float64]:
        total = np.zeros(self.size)
        for link, slope in self.terms:
            if slope is not None:
                total += _times(_picked(getattr(link.trace, name), link), slope)
        return total

    def forward(self) -> None:
        problems = [link.trace.problem for link, _ in self.terms]
        unknown = (link.trace.derivative for link, slope in self.terms if slope is None)
        if not self.terms or any(map(np.any, unknown)):
            problems.append(self.refusal)
        self.derivative, self.problem = self._sum("derivative"), next(filter(None, problems), None)

    def backward(self) -> None:
        if (adjoint := self.derivative) is None:
            return
        if self.refusal and adjoint.any():
            raise TaichiRuntimeError(self.refusal)
        for link, slope in self.terms:
            if slope is not None:
                link.trace.add(link.positions, _times(adjoint, slope))

    def shift(self) -> None:
        self.moved = self._sum("moved")

    def release(self) -> None:
        super().release()
        self.terms = []


@dataclass
class Write(Step):
    """Without a `link` it writes a constant, or raises its `problem` if the cells had a derivative.

    The gradient of an input is by the first value that mattered. So that of a later one is put `aside`.
    """

    cells: Cells
    link: Link | None = None
    problem: str | None = None
    aside: list[tuple[Cells, NDArray[np.float64]]] | None = None

    def forward(self) -> None:
        dual = self.cells.of("dual")
        if self.problem and dual.get().any():
            raise TaichiRuntimeError(self.problem)
        dual.set(_dual_of(self.link) if self.link else 0)

    def backward(self) -> None:
        gradient = self.cells.of("grad")
        if self.link or self.problem or self.aside is not None:
            adjoint = gradient.get()
            if self.problem and adjoint.any():
                raise TaichiRuntimeError(self.problem)
            if self.link:
                self.link.trace.add(np.ravel(self.link.positions), adjoint)
            if self.aside is not None and adjoint.any():
                self.aside.append((gradient, adjoint))
        gradient.set(0)

    def shift(self) -> None:
        if self.link and (moved := _picked(self.link.trace.moved, self.link)).any():
            self.cells.set(self.cells.get() + moved)


@dataclass
class Arguments(Step):
    """Followed numbers that a kernel takes. It finds their values and derivatives in `arrays`."""

    links: list[Link]
    values: list[float]
    are_used: bool
    arrays: list[NDArray[np.float64]] = field(init=False)

    def __post_init__(self) -> None:
        self.arrays = [np.array(self.values), np.zeros(len(self.values))]

    def forward(self) -> None:
        if self.are_used:
            self.arrays[1][:] = np.concatenate([_dual_of(link) for link in self.links])

    def backward(self) -> None:
        for at, link in enumerate(self.links):
            link.trace.add(link.positions, self.arrays[1][at : at + 1])

    def shift(self) -> None:
        self.arrays[0][:] = self.values + np.concatenate(
            [_picked(each.trace.moved, each) for each in self.links]
        )
