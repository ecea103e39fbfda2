"""`ti.ad.FwdMode`: kernels compute derivatives along one direction as they run."""

from contextlib import ExitStack
from typing import Any, Self

import numpy as np

from labkit.compiler.ir.ops import Kernel
from labkit.lang import differentiation, tracing
from labkit.lang.ad import clearing
from labkit.lang.ad.derivatives import Tangent
from labkit.lang.ad.watching import Watching, require_none_open
from labkit.lang.differentiation import Call, ProgramOf
from labkit.lang.fields.field import ScalarField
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

    def __exit__(self, *_: object) -> None:
        self._open.close()

    def compile(self, compilation: Compilation, kernel: Kernel, program_of: ProgramOf) -> Tangent:
        return Tangent(compilation, kernel, program_of)

    def launch(self, derivative: Tangent, call: Call) -> tuple[Number, ...]:
        self.watch(derivative, call)
        return derivative.program.launch(call.params, call.arrays)

    def written(self, field: ScalarField, index: tuple[int, ...] | None) -> None:
        super().written(field, index)
        if self.replaces_used_values(field, index):
            self.forget_derivative(field, index, self.is_update(field, index))
