"""`ti.ad.grad_replaced`: a Python function whose kernels a tape does not record, with the user's gradient."""

import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any

from labkit.base.errors import TaichiRuntimeError
from labkit.base.scalars import Number
from labkit.compiler.autodiff.footprint import Footprint
from labkit.lang.ad.breaks import GradientBreak
from labkit.lang.ad.derivatives import Derivative
from labkit.lang.ad.flow_tracker import FlowTracker, Sources
from labkit.lang.ad.keys import Key, field_of, has_derivative, keys_of, quoted
from labkit.lang.ad.tape import Tape
from labkit.lang.ad.usage import UNKNOWN
from labkit.lang.core import differentiation
from labkit.lang.core.diagnostics import hinted
from labkit.lang.core.differentiation import Call
from labkit.runtime import workspace
from labkit.runtime.program import Program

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
        name = getattr(func, "__name__", "it")
        if gradient is None:
            raise TypeError(hinted(f"`{name}` has no gradient", f"define one with `@ti.ad.grad_for({name})`"))
        if tape.check:
            tape.check.add_call(functools.partial(func, *args, **kwargs))
        listener = ReplacedCall(tape, name)
        with differentiation.under(listener):
            result = func(*args, **kwargs)
        listener.finish()
        if result is not None and any(map(tape.carries_derivative, listener.in_python)):
            tape.escapes.note()
        tape.add_gradient(functools.partial(listener.reverse, functools.partial(gradient, *args, **kwargs)))
        return result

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


class ReplacedCall(FlowTracker):
    """One call of a function with a custom gradient.

    `deferred` has the errors about values that it left without a gradient, which that gradient may resolve.
    `taken` has such values that its own kernels read, keyed by the kernel's name and the memory.
    """

    mode: Tape

    def __init__(self, tape: Tape, name: str) -> None:
        super().__init__(tape)
        self.name, self.stream = name, workspace.current().random.get_state()
        self.deferred: dict[str, GradientBreak] = {}
        self.taken: dict[tuple[str, Key], GradientBreak] = {}
        self._drawn: list[tuple[Program, tuple[Number, ...], int]] = []

    def _break(self, sources: Sources, target: str) -> GradientBreak | None:
        """The break that results from storing values with these sources in `target`, if any."""
        earlier = [self.mode.breaks.broken[key] for key in sources if key in self.mode.breaks.broken]
        paired = frozenset(key for key in sources if has_derivative(field_of(key), "grad"))
        if not (paired or earlier):
            return None
        how = f"`{self.name}` leaves what depends on a field with a grad in {target}, which has none"
        how = how if paired else earlier[0].how
        return GradientBreak(how, paired.union(*(lost.sources for lost in earlier)), self.deferred)

    def run(self, program: Program, footprint: Footprint, call: Call) -> tuple[Number, ...]:
        flowing = set[Key]().union(*footprint.inflows.values())
        for read in footprint.reads:
            key = keys_of(read.key, call.given)[0]
            if read.key in flowing and not has_derivative(field_of(key), "grad"):
                lost = (
                    self._break(self.sources[key], f"`{read.name}`")
                    if key in self.sources
                    else self.mode.breaks.broken.get(key)
                )
                if lost:
                    self.taken[program.name, key] = lost
        results = super().run(program, footprint, call)
        if (drawn := program.random_keys.get(tuple(call.params))) is not None:
            self._drawn.append((program, tuple(call.params), drawn))
        return results

    def finish(self) -> None:
        super().finish()
        tape, breaks = self.mode, self.mode.breaks
        tape.use([*self.reads, *self.sources])
        tape.outputs.update(self.sources)
        for key in tape.fields.keys() & {*self.reads, *self.sources}:
            tape.usage.note(key, None, UNKNOWN)
        left = {
            key: self._break(sources - {key}, "an array" if key in self.arrays else quoted(field_of(key)))
            for key, sources in self.sources.items()
            if key not in tape.fields
        }
        for key, lost in left.items():
            if key not in self.sources[key]:
                breaks.broken.pop(key, None)
            if lost:
                breaks.add_array(self.arrays[key], lost) if key in self.arrays else breaks.add([key], lost)
        tape.note_exports()

    def reverse(self, gradient: Callable[[], object]) -> None:
        """Run the custom gradient, with the function's random numbers, and see that it has lost nothing."""
        listener, stream = CustomGradient(self), workspace.current().random.get_state()
        for program, params, key in self._drawn:
            program.remember_key(params, key)
        workspace.current().random.set_state(self.stream)
        try:
            with differentiation.under(listener):
                gradient()
        finally:
            workspace.current().random.set_state(stream)
        if not (
            listener.sources or listener.has_reversed
        ):  # A gradient that does nothing declares constants.
            return
        own = set(map(_gradient_key, self.sources))
        for message, lost in self.deferred.items():
            if not listener.accounts_for(lost, own):
                raise TaichiRuntimeError(message)
        for message, lost in listener.dropped.items():
            if not listener.accounts_for(lost):
                if lost.deferred is self.deferred:
                    raise TaichiRuntimeError(message)
                lost.refuse(message)


class CustomGradient(FlowTracker):
    """Tracks the user's gradient function. `dropped` has the errors deferred from its `kernel.grad` calls."""

    def __init__(self, function: ReplacedCall) -> None:
        super().__init__(function.mode)
        self.function, self.check, self.has_reversed = function, None, False
        self.dropped: dict[str, GradientBreak] = {}

    def reversing(self, derivative: Derivative, given: Sequence[Any]) -> None:
        self.has_reversed = True
        for read, write in derivative.flows:
            lost = self.function.taken.get((derivative.name, keys_of(read.key, given)[0]))
            if lost and write.is_paired:
                self.dropped[lost.message("grad", read, write.name)] = lost

    def accounts_for(self, lost: GradientBreak, ignored: Collection[Key] = ()) -> bool:
        """Whether the user's function added another gradient to that of one of the break's sources."""
        for target in filter(None, map(_gradient_key, lost.sources)):
            for key in self.sources.get(target, frozenset()).difference([target], ignored):
                if (field := field_of(key)) is not None and field.role == "grad":
                    return True
        return False


def _gradient_key(key: Key) -> Key | None:
    field = field_of(key)
    return (
        field.derivative_fields["grad"].leaf if field is not None and has_derivative(field, "grad") else None
    )
