"""`kernel.grad`: one kernel's gradient, which adds to what the `grad` fields hold."""

from collections.abc import Callable
from typing import Any

from labkit.compiler.ir.ops import Kernel
from labkit.lang import differentiation
from labkit.lang.ad.derivatives import Gradient
from labkit.lang.ad.watching import Watching
from labkit.lang.differentiation import Call, ProgramOf
from labkit.lang.frontend.compilation import Compilation
from labkit.lang.mistakes import hinted
from labkit.types.errors import TaichiRuntimeError
from labkit.types.scalars import Number


class KernelGradient:
    """It takes the kernel's arguments."""

    grad = None

    def __init__(self, kernel: Callable[..., Any]) -> None:
        self.__wrapped__, self.__name__ = kernel, f"{kernel.__name__}.grad"

    def __call__(self, /, *args: Any, **kwargs: Any) -> None:
        with differentiation.under(_Backwards(differentiation.active.get())):
            self.__wrapped__(*args, **kwargs)


class _Backwards(Watching):
    variant = "grad"

    def __init__(self, outer: differentiation.Listener | None) -> None:
        super().__init__()
        self._outer = outer

    def compile(self, compilation: Compilation, kernel: Kernel, program_of: ProgramOf) -> Gradient:
        return Gradient(compilation, kernel, program_of)

    def launch(self, derivative: Gradient, call: Call) -> tuple[Number, ...]:
        self.watch(derivative, call)
        key = call.plain.drawn.get(tuple(call.params)) if call.plain and derivative.redraws else None
        if key is None and derivative.redraws:
            problem = f"`{derivative.name}.grad` needs the random numbers of a call with the same arguments"
            raise TaichiRuntimeError(hinted(problem, f"call `{derivative.name}` first, or use `ti.ad.Tape`"))
        if isinstance(self._outer, Watching):
            for leaf, name in derivative.companion_keys:
                self._outer.lost[leaf] = f"`{derivative.name}.grad` writes to `{name}`"
        derivative.program.launch([*call.params, *[key or 0] * derivative.draws], call.arrays)
        return derivative.no_results
