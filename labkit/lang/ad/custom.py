"""Python functions whose kernels a tape does not record, with a gradient of the user's or none."""

import functools
from collections.abc import Callable
from typing import Any

from labkit.lang import differentiation
from labkit.lang.ad import unrecorded
from labkit.lang.ad.tape import Tape
from labkit.lang.ad.watching import Watching
from labkit.lang.mistakes import hinted
from labkit.types.errors import TaichiRuntimeError

Function = Callable[..., Any]


def grad_replaced(func: Function) -> Function:
    """A tape calls the function that `grad_for` names in place of the gradients of this one's kernels.

    `FwdMode` differentiates the kernels themselves.
    """

    @functools.wraps(func, updated=())
    def replaced(*args: Any, **kwargs: Any) -> Any:
        tape, gradient = differentiation.active.get(), vars(replaced)["grad"]
        if not isinstance(tape, Tape):
            return func(*args, **kwargs)
        if gradient is None:
            problem = f"`{func.__name__}` has no gradient"
            raise TypeError(hinted(problem, f"define one with `@ti.ad.grad_for({func.__name__})`"))
        return tape.run_unrecorded(lambda: func(*args, **kwargs), lambda: gradient(*args, **kwargs))

    vars(replaced)["grad"] = None
    return replaced


def grad_for(primal: Function) -> Callable[[Function], Function]:
    """Make a function the gradient of `primal`. It gets the same arguments."""

    def decorate(gradient: Function) -> Function:
        name = getattr(primal, "__name__", "it")
        if getattr(primal, "grad", False) is not None:
            problem = f"`{name}` cannot be given a gradient, or has one already"
            raise TaichiRuntimeError(hinted(problem, "name a Python function with `@ti.ad.grad_replaced`"))
        vars(primal)["grad"] = gradient
        return gradient

    return decorate


def no_grad(func: Function) -> Function:
    """The kernels that this function calls are not differentiated."""

    @functools.wraps(func, updated=())
    def undifferentiated(*args: Any, **kwargs: Any) -> Any:
        mode, call = differentiation.active.get(), functools.partial(func, *args, **kwargs)
        if isinstance(mode, Tape):
            return mode.run_unrecorded(call, None)
        return unrecorded.run(mode, call, has_gradient=False) if isinstance(mode, Watching) else call()

    vars(undifferentiated)["grad"] = lambda *args, **kwargs: None
    return undifferentiated
