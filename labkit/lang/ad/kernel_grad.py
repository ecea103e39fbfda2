"""`kernel.grad`: one kernel's gradient, which adds to what the `grad` fields hold."""

from collections.abc import Callable
from types import MethodType
from typing import Any

from labkit.base.errors import TaichiRuntimeError
from labkit.base.scalars import Number
from labkit.compiler.ir import ops
from labkit.compiler.ir.places import base_name
from labkit.lang.ad.breaks import Breaks, GradientBreak
from labkit.lang.ad.custom_gradients import CustomGradient
from labkit.lang.ad.derivatives import Gradient, Primal
from labkit.lang.ad.mode import ADMode
from labkit.lang.ad.tensors import with_private_gradients
from labkit.lang.core import differentiation
from labkit.lang.core.diagnostics import hinted
from labkit.lang.core.differentiation import Call
from labkit.lang.frontend.compilation import Compilation
from labkit.lang.kernels import kernel
from labkit.lang.kernels.modes import Mode, ProgramOf


class Kernel(kernel.Kernel):
    """`ti.kernel`: a kernel that also has a `grad`."""

    @property
    def grad(self) -> Callable[..., None]:
        return KernelGradient(self)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(_Method(self, instance), instance)


class _Method:
    """The function of a bound kernel. It knows the object, so that `solver.step.grad` is bound too."""

    def __init__(self, kernel: Kernel, instance: Any) -> None:
        self.__wrapped__, self._instance = kernel, instance

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.__wrapped__(*args, **kwargs)

    @property
    def grad(self) -> Callable[..., None]:
        return KernelGradient(MethodType(self.__wrapped__, self._instance))

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("__wrapped__"), name)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Method) and other.__wrapped__ is self.__wrapped__

    def __hash__(self) -> int:
        return hash(self.__wrapped__)


class KernelGradient:
    """`kernel.grad`, which takes the same arguments as the kernel."""

    grad = None

    def __init__(self, kernel: Callable[..., Any]) -> None:
        self.__wrapped__, self.__name__ = kernel, f"{kernel.__name__}.grad"

    def __call__(self, /, *args: Any, **kwargs: Any) -> None:
        with differentiation.under(_Backwards(differentiation.active.get())):
            self.__wrapped__(*args, **kwargs)


class _Backwards(Mode):
    variant = "grad"

    def __init__(self, outer: differentiation.Listener | None) -> None:
        self._outer = outer

    def compile(self, compilation: Compilation, ir: ops.Kernel, program_of: ProgramOf) -> Gradient:
        return Gradient(Primal.of(compilation, ir, "grad"), program_of)

    def launch(self, derivative: Gradient, call: Call) -> tuple[Number, ...]:
        outer = self._outer
        Breaks("grad").follow(derivative, call.given)
        key = call.plain.random_keys.get(tuple(call.params)) if call.plain and derivative.redraws else None
        if key is None and derivative.redraws:
            problem = f"`{derivative.name}.grad` needs the random numbers of a call with the same arguments"
            raise TaichiRuntimeError(hinted(problem, f"call `{derivative.name}` first, or use `ti.ad.Tape`"))
        params = [*call.params, *[key or 0] * derivative.draws]
        if isinstance(outer, ADMode):
            for place in filter(derivative.primal.keys.__contains__, derivative.primal.pairs.values()):
                how = f"`{derivative.name}.grad` writes to `{base_name(place)}`, which has no {outer.kind}"
                outer.breaks.add([derivative.primal.keys[place]], GradientBreak(how))
            if outer.check:
                outer.check.add_launch(derivative.program, params, call.arrays)
        elif isinstance(outer, CustomGradient):
            outer.reversing(derivative, call.given)
        derivative.program.launch(params, with_private_gradients(derivative, call))
        return (0,) * len(derivative.results)
