"""`ti.ad.FwdMode`: kernels compute derivatives along one direction as they run."""

from contextlib import ExitStack
from functools import partial
from typing import Any, Self

import numpy as np

from labkit.compiler.ir.ops import Kernel
from labkit.lang import differentiation, tracing
from labkit.lang.ad import clearing
from labkit.lang.ad.cells import Cells, Index
from labkit.lang.ad.derivatives import Subject, Tangent
from labkit.lang.ad.followed import Link
from labkit.lang.ad.keys import Key, field_of
from labkit.lang.ad.steps import Step, Write
from labkit.lang.ad.watching import Launch, Watching, require_none_open
from labkit.lang.differentiation import ProgramOf
from labkit.lang.fields.field import Field, ScalarField
from labkit.lang.frontend.compilation import Compilation
from labkit.lang.mistakes import hinted
from labkit.types.errors import TaichiAssertionError, TaichiRuntimeError
from labkit.types.scalars import Number


class NoDualError(TaichiRuntimeError, AttributeError):
    """Taichi raises `AttributeError`."""


class FwdMode(Watching):
    """After the `with`, each `y.dual` is the derivative of `y` along `seed`, a direction for `param`.

    `loss` is a scalar field or a list of them. `seed` has a number for each cell, and is 1 by default for
    a single cell. Entering zeroes all duals, unless `clear_gradients` is False.
    """

    variant, kind = "dual", "dual"

    def __init__(self, loss: Any, param: Any, seed: Any = None, clear_gradients: bool = True) -> None:
        super().__init__()
        self.loss, self.param, self.seed, self.clear_gradients = loss, param, seed, clear_gradients
        self._open = ExitStack()
        self._used: set[tuple[Key, Index]] = set()  # Cells that are evidently no longer inputs to be set.

    def __enter__(self) -> Self:
        tracing.require_python_scope("`ti.ad.FwdMode`")
        require_none_open("FwdMode")
        losses, param = self.loss if isinstance(self.loss, list | tuple) else [self.loss], self.param
        if not all(isinstance(field, ScalarField) for field in (*losses, param)):
            problem = "the `loss` and the `param` of `FwdMode` are scalar fields"
            raise TaichiAssertionError(hinted(problem, "take one component with `get_scalar_field`"))
        if param.dual is None or not param.dual.is_placed:
            raise NoDualError(
                hinted("the `param` of `FwdMode` has no dual", "declare it with `needs_dual=True`")
            )
        cells = param.placement.cells
        if self.seed is None and cells > 1:
            problem = f"a `param` of shape {param.shape} needs a `seed`"
            raise TaichiRuntimeError(
                hinted(problem, "give a 1 for the cell to differentiate by, and 0 for the rest")
            )
        seed = np.asarray(1.0 if self.seed is None else self.seed, np.float64)
        if seed.size != cells:
            raise TaichiAssertionError(
                f"the `seed` needs {cells} numbers, one for each cell, not {seed.size}"
            )
        if self.clear_gradients:
            clearing.clear("dual")
        param.dual.from_numpy(seed.reshape(param.shape))
        self._open.callback(param.dual.fill, 0)
        self._open.enter_context(differentiation.under(self))
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        with self._open:
            if error_type is None:
                self._settle()
        self.release()

    def _settle(self) -> None:
        """Make the duals right, if they need singular values to be moved apart."""
        if self.needs_nudges():
            with self.nudged(clearing.in_use("dual")):
                assert self.nudging is not None
                self.nudging.start_anew()

    def compile(self, compilation: Compilation, kernel: Kernel, program_of: ProgramOf) -> Tangent:
        return Tangent(Subject.of(compilation, kernel, "dual"), program_of)

    def run(self, launch: Launch) -> tuple[Number, ...]:
        self._used.update((key, None) for key in launch.derivative.swept)
        if self.nudging:
            if any(_is_dual(field_of(read.key)) for read in launch.derivative.reads):
                self._settle()
            self.nudging.add_launch(
                launch.derivative.program, launch.call.arrays, partial(self._run, launch, True)
            )
        return self._run(launch, nudges=False)

    def _run(self, launch: Launch, nudges: bool) -> tuple[Number, ...]:
        exact: Tangent = launch.derivative
        derivative = exact.nudged if nudges and exact.reports_nudges else exact
        return derivative.program.launch(launch.call.params, self.arrays_for(derivative, launch))

    def read(self, field: Field, index: Index, value: Any) -> Any:
        if not (_is_dual(field.scalar_fields()[0]) and self.needs_nudges()):
            return super().read(field, index, value)
        self._settle()
        with differentiation.under(None):
            if index is not None:
                return field[index]  # type: ignore[index]
            return Field.to_numpy(field) if isinstance(value, np.ndarray) else field.to_cupy()

    def take(self, step: Step) -> None:
        if self.nudging:
            if isinstance(step, Write):
                self.nudging.keep([step.cells.of("dual").field.storage])
            self.nudging.add(step.later("forward"))
        step.forward()

    def overwritten(self, where: Cells, link: Link | None = None, problem: str | None = None) -> None:
        leaf, index = where.field.leaf, where.where if isinstance(where.where, tuple) else None
        if link:
            self._used.add((leaf, None))
            self.handled.add(leaf)
        if (leaf, None) in self._used or (leaf, index) in self._used or self.replaces_used_values(where):
            self.add(Write(where, link, problem))


def _is_dual(field: ScalarField | None) -> bool:
    return field is not None and field.role == "dual"
