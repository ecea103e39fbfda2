"""`ti.ad.FwdMode`: kernels compute derivatives along one direction as they run."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from labkit.base.errors import TaichiAssertionError, TaichiRuntimeError
from labkit.base.scalars import Number
from labkit.compiler.ir.ops import Kernel
from labkit.lang.ad import ownership
from labkit.lang.ad.cells import Cells
from labkit.lang.ad.derivatives import Primal, Tangent
from labkit.lang.ad.keys import quoted
from labkit.lang.ad.mode import ADMode
from labkit.lang.ad.tracer import Tracer
from labkit.lang.ad.usage import UNKNOWN, UNUSED
from labkit.lang.core import differentiation
from labkit.lang.core.diagnostics import hinted
from labkit.lang.core.differentiation import Call
from labkit.lang.fields.field import ScalarField
from labkit.lang.frontend.compilation import Compilation
from labkit.lang.kernels.modes import ProgramOf


class NoDualError(TaichiRuntimeError, AttributeError):
    """Taichi raises `AttributeError`."""


class FwdMode(ADMode):
    """After the `with`, each `y.dual` is the derivative of `y` along `seed`, a direction for `param`.

    `loss` is a scalar field or a list of them. `seed` has a number for each cell, and is 1 by default for
    a single cell. Entering zeroes all duals, unless `clear_gradients` is False. As in Taichi, leaving
    zeroes the dual of a `param` that was only read.
    """

    variant, kind = "dual", "dual"

    def __init__(self, loss: Any, param: Any, seed: Any = None, clear_gradients: bool = True) -> None:
        super().__init__(clear_gradients)
        self.loss, self.param, self.seed = loss, param, seed

    def __enter__(self) -> Self:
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
        with self.opening("FwdMode", [*losses]):
            ownership.claim(param, self)
            param.dual.from_numpy(seed.reshape(param.shape))
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        with self._open, differentiation.under(None):
            if error_type or self.param.leaf not in self.outputs:
                self.param.dual.fill(0)
            if error_type is None:
                self.raise_pending()

    def compile(self, compilation: Compilation, kernel: Kernel, program_of: ProgramOf) -> Tangent:
        return Tangent(Primal.of(compilation, kernel, "dual"), program_of)

    def run(self, derivative: Tangent, call: Call) -> tuple[Number, ...]:
        if self.param.leaf in derivative.differentiated:
            self.usage.launches.append((derivative, call, self.time))
        return derivative.program.launch(call.params, call.arrays)

    def trace(self, value: Any, terms: Any = (), cell: Any = None, refusal: str | None = None) -> Tracer:
        refusals = (source.refusal for source, slope in terms if slope)
        tracer = super().trace(value, refusal=refusal or next(filter(None, refusals), None))
        if cell:
            tracer.derivative = Cells(self.fields[cell[0]], cell[1]).of("dual").get().item()
        else:  # Zero times infinity is zero, as in kernels.
            tracer.derivative = sum(each.derivative * slope for each, slope in terms if each.derivative)
        return tracer

    def may_vary(self, source: Tracer | ScalarField) -> bool:
        if isinstance(source, Tracer):
            return bool(source.refusal or source.derivative)
        return bool(Cells(source, None).of("dual").get().any())

    def pass_arguments(self, sources: list[Tracer], arrays: list[NDArray[Any]], are_used: bool) -> None:
        if are_used:
            arrays[1][:] = list(map(_dual_of, sources))

    def overwrite(self, where: Cells, source: Tracer | None, use: int | None, refusal: str | None) -> None:
        dual, is_param = where.of("dual"), where.field is self.param
        if use is None and not is_param and where.field.leaf not in self.outputs:
            return
        kept: Any = 0
        if use is None and is_param and (old := dual.get()).any():
            uses = self.usage.of(where)
            seed = np.ravel(1.0 if self.seed is None else self.seed)[where.numbers()]
            if np.any(old, where=(uses == UNKNOWN) & (old == seed.astype(where.field.dtype.numpy))):
                problem = f"cannot tell whether a kernel has used these cells of {quoted(self.param)}"
                raise TaichiRuntimeError(
                    hinted(problem, "set inputs before the `with`, and other cells in a kernel")
                )
            kept = np.where(uses == UNUSED, old, 0)
        if refusal and (dual.get() != kept).any():
            raise TaichiRuntimeError(refusal)
        dual.set(kept if source is None else _dual_of(source))


def _dual_of(tracer: Tracer) -> float:
    if tracer.refusal:
        raise TaichiRuntimeError(tracer.refusal)
    return tracer.derivative
