"""`ti.ad.Tape` records launches, and runs their gradients in reverse order when it ends."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple, Self

from labkit.compiler.autodiff.audit import OVERWRITE_HINT, Sum
from labkit.compiler.ir.ops import Kernel
from labkit.lang import differentiation, tracing
from labkit.lang.ad import clearing, unrecorded
from labkit.lang.ad.derivatives import Taped
from labkit.lang.ad.grad_check import GradCheck
from labkit.lang.ad.watching import Watching, keys_of, require_none_open
from labkit.lang.differentiation import Call, ProgramOf
from labkit.lang.fields import companions
from labkit.lang.fields.field import Field, ScalarField
from labkit.lang.fields.ndarray import Ndarray
from labkit.lang.frontend.compilation import Compilation
from labkit.lang.mistakes import hinted
from labkit.runtime import config, random_stream
from labkit.runtime.memory import Storage
from labkit.types.errors import TaichiAssertionError, TaichiRuntimeError, describe
from labkit.types.scalars import Number


class _Launch(NamedTuple):
    """`params` end in the random key, if there is one. `tallies` is what the audit must give again."""

    derivative: Taped
    params: tuple[Number, ...]
    call: Call
    tallies: tuple[Number, ...]
    time: int


class Tape(Watching):
    """Inside `with`, kernels run as usual. After it, each `x.grad` is the derivative of `loss` by `x`.

    Entering zeroes the loss, and all gradients unless `clear_gradients` is False. Overwriting a value that
    a gradient needs raises. With `validation` and `debug=True`, so does overwriting any that was read.
    `grad_check` lists f64 fields whose gradients are compared with finite differences.
    """

    def __init__(
        self,
        loss: Any = None,
        clear_gradients: bool = True,
        validation: bool = False,
        grad_check: Sequence[Field] | None = None,
    ) -> None:
        super().__init__()
        self.loss, self.clear_gradients = loss, clear_gradients
        self._strict = bool(validation) and config.current().options.debug
        self.variant = "tape", self._strict
        self._check = GradCheck(grad_check) if grad_check else None
        self._entries: list[_Launch | Callable[[], object]] = []
        self._trees: dict[Taped, list[Storage]] = {}  # The fields must outlive the tape.
        self._late_inputs: dict[tuple[ScalarField, tuple[int, ...]], Number] = {}
        self._open = ExitStack()
        self._entered = self._evaluated = False

    def __enter__(self) -> Self:
        tracing.require_python_scope("`ti.ad.Tape`")
        if self._entered:
            raise TaichiAssertionError(hinted("a tape can be entered only once", "make a new one each time"))
        require_none_open("Tape")
        loss = _loss_field(self.loss)
        self._entered = True
        if self.clear_gradients:
            clearing.clear("grad")
        loss.fill(0)
        if self._check:
            self._open.enter_context(self._check.recording())
        self._open.enter_context(differentiation.under(self))
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self._open.close()
        if error_type is None:
            self.grad()

    def grad(self) -> None:
        """Run the gradients. Leaving the `with` calls this."""
        if self._evaluated or not self._entered:
            raise TaichiAssertionError("a tape runs its gradients once, when its `with` block ends")
        self._evaluated, loss = True, _loss_field(self.loss)
        with differentiation.under(None):
            loss.grad.fill(1)
            for position, entry in reversed(list(enumerate(self._entries))):
                self._reverse(entry, position) if isinstance(entry, _Launch) else entry()
            for (gradient, index), value in self._late_inputs.items():
                if gradient.read(index) == 0:
                    gradient.write(index, value)
            if self._check:
                self._check.run(loss)
        self._entries.clear()
        self._trees.clear()

    def compile(self, compilation: Compilation, kernel: Kernel, program_of: ProgramOf) -> Taped:
        return Taped(compilation, kernel, program_of, strict=self._strict)

    def launch(self, derivative: Taped, call: Call) -> tuple[Number, ...]:
        self.watch(derivative, call)
        params = tuple(call.params)
        if derivative.draws:
            key = random_stream.next_key()
            if call.plain:
                call.plain.remember_key(params, key)
            params = (*params, key)
        if derivative not in self._trees:
            self._trees[derivative] = derivative.program.storages()
        results = derivative.program.launch((*params, 0, 0), call.arrays)
        self._entries.append(_Launch(derivative, params, call, results[derivative.result_count :], self.time))
        if self._check:
            self._check.add_launch(derivative.program, (*params, 0, 0), call.arrays)
        return results[: derivative.result_count]

    def run_unrecorded(self, function: Callable[[], Any], gradient: Callable[[], object] | None) -> Any:
        """Call a function whose kernels are not recorded. `gradient` stands for them."""
        if self._check:
            self._check.add(function)
        self.blind_until = self.time
        result = unrecorded.run(self, function, has_gradient=gradient is not None)
        if gradient is not None:
            self._entries.append(gradient)
        return result

    def written(self, field: ScalarField, index: tuple[int, ...] | None) -> None:
        super().written(field, index)
        if self.replaces_used_values(field, index):
            self._entries.append(partial(self.forget_derivative, field, index, self.is_update(field, index)))
        elif index and field.leaf in self.inputs:
            self._entries.append(partial(self._set_aside, field, index))
        if self._check:
            with differentiation.under(None):
                self._check.add_write(field, index)

    def _set_aside(self, field: ScalarField, index: tuple[int, ...]) -> None:
        """A cell of an input was set between launches. Its gradient is by the first value that mattered."""
        self._late_inputs[field.grad, index] = field.grad.read(index)
        field.grad.write(index, 0.0)

    def _reverse(self, launch: _Launch, position: int) -> None:
        derivative, params, call, tallies, time = launch
        may_differ = derivative.always_audits or time <= self.blind_until
        if derivative.sums and (
            may_differ or any(self.changed.get(key, 0) >= time for key in derivative.audited)
        ):
            found = derivative.checking.launch((*params, 0, tallies[0]), call.arrays)
            for covered, then, now in zip(derivative.sums, tallies[1:], found[1:], strict=True):
                if then != now:
                    raise TaichiAssertionError(self._overwrite_message(launch, position, covered))
        if derivative.gradient:
            derivative.gradient.launch(params, call.arrays)

    def _overwrite_message(self, launch: _Launch, position: int, covered: Sum) -> str:
        reads = [launch.derivative.touch(place, covered.span) for place in covered.places]
        start = f"the gradient of `{launch.derivative.name}` needs"
        if not covered.of_values:
            problem = f"{start} the cells of `{reads[0].name}` that were active here, but they have changed"
            return describe(problem, covered.span, "activate the cells before this kernel runs")
        keys = {key for read in reads for key in keys_of(read.key, launch.call.given)}
        writers = dict.fromkeys(
            f"{write.span.file}:{write.span.line}"
            for entry in self._entries[position:]
            if isinstance(entry, _Launch)
            for write in entry.derivative.writes
            if write.span and not keys.isdisjoint(keys_of(write.key, entry.call.given))
        )
        problem = f"{start} the values that this line read from `{reads[0].name}`, but they were overwritten"
        return describe(
            f"{problem} (see {', '.join(writers)})" if writers else problem, covered.span, OVERWRITE_HINT
        )


def _loss_field(loss: Any) -> Field:
    field = loss.cells if isinstance(loss, Ndarray) else loss
    if not isinstance(field, Field):
        raise TypeError(f"the loss of a tape is a field or a `ti.ndarray`, not `{type(loss).__name__}`")
    if set(field.shape) - ({1} if isinstance(loss, Ndarray) else set()):
        problem = f"the loss of a tape has a single cell, not the shape {field.shape}"
        raise TaichiRuntimeError(hinted(problem, "declare it with `shape=()`, and add the terms to it"))
    if "grad" not in companions.of(field):
        raise TaichiRuntimeError(
            hinted("the loss of this tape has no gradient", "declare it with `needs_grad=True`")
        )
    return field
