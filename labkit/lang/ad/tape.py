"""`ti.ad.Tape` records launches, and runs their gradients in reverse order when it ends."""

import heapq
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from labkit.base.errors import TaichiAssertionError, TaichiRuntimeError, describe
from labkit.base.scalars import Number
from labkit.compiler.autodiff.checks.audit import OVERWRITE_HINT, Checksum
from labkit.compiler.ir.ops import Kernel
from labkit.compiler.ir.places import base_name
from labkit.lang.ad.cells import Cells, Index
from labkit.lang.ad.derivatives import Primal, TapedKernel
from labkit.lang.ad.grad_check import GradCheck
from labkit.lang.ad.keys import keys_of
from labkit.lang.ad.mode import ADMode
from labkit.lang.ad.tensors import TensorFlow, TensorLoss, with_present_gradients
from labkit.lang.ad.tracer import Tracer
from labkit.lang.ad.usage import UNUSED, USED, ModeLaunch
from labkit.lang.core import differentiation
from labkit.lang.core.diagnostics import hinted
from labkit.lang.fields.field import Field
from labkit.lang.fields.ndarray import Ndarray
from labkit.lang.frontend.compilation import Compilation
from labkit.lang.kernels.modes import ProgramOf
from labkit.runtime import config, tensors, workspace
from labkit.runtime.storage.memory import Storage


class _Recorded(NamedTuple):
    """One launch on a tape. `params` ends in any random key. The audit must reproduce `checksums`."""

    launch: ModeLaunch
    params: tuple[Number, ...]
    checksums: tuple[Number, ...]


class Tape(ADMode):
    """Inside `with`, kernels run as usual. After it, each `x.grad` is the derivative of `loss` by `x`.

    Entering zeroes the loss, and all gradients unless `clear_gradients` is False. Overwriting a value that
    a gradient needs raises. With `validation` and `debug=True`, so does overwriting any that was read.
    `grad_check` lists f64 fields whose gradients are compared with finite differences.
    """

    kind = "grad"

    def __init__(
        self,
        loss: Any = None,
        clear_gradients: bool = True,
        validation: bool = False,
        grad_check: Sequence[Field] | None = None,
    ) -> None:
        super().__init__(clear_gradients)
        self.loss, self._strict = loss, bool(validation) and config.current().options.debug
        self.variant = "tape", self._strict
        self.check = GradCheck(grad_check) if grad_check else None
        self._blind_until = 0  # Custom gradients may change what the launches up to this time have read.
        self._entered = self._evaluated = False

    def __enter__(self) -> Self:
        if self._entered:
            raise TaichiAssertionError(hinted("a tape can be entered only once", "make a new one each time"))
        loss = _loss_field(self.loss)
        with self.opening("Tape", [loss]):
            self._entered = True
            loss.fill(0)
            if self.check:
                self.check.start(loss)
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        with self._open:
            if error_type is None:
                self.grad()

    def grad(self) -> None:
        """Run the gradients. Leaving the `with` calls this."""
        if self._evaluated or self.mode_id not in differentiation.open_modes:
            raise TaichiAssertionError("a tape runs its gradients once, when its `with` block ends")
        self._evaluated, loss = True, _loss_field(self.loss)
        self.raise_pending()
        with differentiation.under(None):
            loss.grad.fill(1)
            for position, entry in reversed(list(enumerate(self._entries))):
                self._reverse(entry, position) if isinstance(entry, _Recorded) else entry()
                while self._reached and self._reached[0][1].position >= position:
                    self._reverse_tracer(heapq.heappop(self._reached)[1])
            for gradient, adjoint in reversed(self._late_inputs):
                earlier = gradient.get()
                gradient.set(np.where(earlier == 0, adjoint, earlier))
            self.raise_pending()
            if self.check:
                self.check.run(loss)

    def release(self) -> None:
        super().release()
        self._entries: list[_Recorded | Callable[[], object]] = []
        self._reached: list[tuple[int, Tracer]] = []  # A heap of those with an adjoint, the latest first.
        self._late_inputs: list[tuple[Cells, NDArray[np.float64]]] = []
        self._tensors, self.check = TensorFlow(), None

    # Launches

    def compile(self, compilation: Compilation, kernel: Kernel, program_of: ProgramOf) -> TapedKernel:
        return TapedKernel(Primal.of(compilation, kernel, "grad", self._strict), program_of)

    def run(self, launch: ModeLaunch) -> tuple[Number, ...]:
        derivative, call, params = launch.derivative, launch.call, tuple(launch.call.params)
        if call.given:
            self._tensors.follow(derivative, call)
        if derivative.draws:
            key = workspace.current().random.next_key()
            if call.plain:
                call.plain.remember_key(params, key)
            params = (*params, key)
        if self.check:
            self.check.add_launch(derivative.program, (*params, 0, 0), call.arrays)
        numbers: tuple[Number, ...] = derivative.program.launch((*params, 0, 0), call.arrays)
        self._entries.append(_Recorded(launch, params, numbers[len(derivative.results) :]))
        self.usage.launches.append(launch)
        return numbers[: len(derivative.results)]

    def add_gradient(self, gradient: Callable[[], object]) -> None:
        """Record a custom gradient, in place of kernels that were not recorded."""
        self._blind_until = self.time
        self._entries.append(gradient)

    def _reverse(self, entry: _Recorded, position: int) -> None:
        derivative, call, time = entry.launch
        may_differ = derivative.always_audits or time <= self._blind_until
        if derivative.sums and (
            may_differ or any(self.changed.get(key, 0) >= time for key in derivative.audited)
        ):
            found = derivative.checking.launch((*entry.params, 0, entry.checksums[0]), call.arrays)
            for covered, then, now in zip(derivative.sums, entry.checksums[1:], found[1:], strict=True):
                if then != now:
                    raise TaichiAssertionError(self._overwrite_message(entry.launch, position, covered))
        if derivative.gradient:
            derivative.gradient.launch(entry.params, with_present_gradients(derivative, call))

    def _overwrite_message(self, launch: ModeLaunch, position: int, covered: Checksum) -> str:
        name, start = base_name(covered.places[0]), f"the gradient of `{launch.derivative.name}` needs"
        if not covered.of_values:
            problem = f"{start} the cells of `{name}` that were active here, but they have changed"
            return describe(problem, covered.span, "activate the cells before this kernel runs")
        read = map(launch.derivative.primal.keys.get, covered.places)
        keys = {key for each in read for key in keys_of(each, launch.call.given)}
        writers = dict.fromkeys(
            write.where
            for later in self._entries[position:]
            if isinstance(later, _Recorded)
            for write in later.launch.derivative.writes
            if write.span and not keys.isdisjoint(keys_of(write.key, later.launch.call.given))
        )
        problem = f"{start} the values that this line read from `{name}`, but they were overwritten"
        return describe(
            f"{problem} (see {', '.join(writers)})" if writers else problem, covered.span, OVERWRITE_HINT
        )

    # Python

    def trace(self, value: Any, terms: Any = (), cell: Any = None, refusal: str | None = None) -> Tracer:
        """Make a tracer. The tape keeps it only if it is written to a field, so unused ones are freed."""
        tracer = super().trace(value, terms, cell, refusal)
        tracer.position = len(self._entries)
        if self.check:
            self.check.add_tracer(tracer, cell and Cells(self.fields[cell[0]], cell[1]))
        return tracer

    def _reach(self, tracer: Tracer, adjoint: float) -> None:
        if adjoint:
            if not tracer.derivative:
                heapq.heappush(self._reached, (-tracer.serial, tracer))
            tracer.derivative += adjoint

    def _reverse_tracer(self, tracer: Tracer) -> None:
        adjoint, tracer.derivative = tracer.derivative, 0.0
        if adjoint and tracer.refusal:
            raise TaichiRuntimeError(tracer.refusal)
        if adjoint and tracer.cell:
            gradient = Cells(self.fields[tracer.cell[0]], tracer.cell[1]).of("grad")
            gradient.set(gradient.get() + adjoint)
        for source, slope in tracer.terms if adjoint else ():
            self._reach(source, adjoint * slope)

    def pass_arguments(self, sources: list[Tracer], arrays: list[NDArray[Any]], are_used: bool) -> None:
        if self.check:
            self.check.add_arguments(sources, arrays[0])
        self._entries.append(lambda: list(map(self._reach, sources, arrays[1].tolist())))

    def overwrite(self, where: Cells, source: Tracer | None, use: int | None, refusal: str | None) -> None:
        uses = self.usage.of(where) if use is None else np.array([use])
        if use or uses.any():  # The gradient of an input that nothing has used can stay where it is.
            self._entries.append(partial(self._reverse_write, where.of("grad"), source, uses, refusal))

    def _reverse_write(self, gradient: Cells, source: Tracer | None, uses: Any, refusal: str | None) -> None:
        """Reverse a write from Python. An input's adjoint is set aside, away from the cell's old value."""
        if source is not None or refusal or uses.min() < USED:
            adjoint = gradient.get()
            if refusal and np.where(uses > UNUSED, adjoint, 0).any():
                raise TaichiRuntimeError(refusal)
            if source is not None:  # Adjoints that cancel must still raise a refusal.
                self._reach(source, float(abs(adjoint).sum() if source.refusal else adjoint.sum()))
            elif (of_inputs := np.where(uses < USED, adjoint, 0)).any():
                self._late_inputs.append((gradient, of_inputs))
        gradient.set(0)

    def writing(self, field: Field, index: Index, values: Any) -> None:
        if self.check:
            self.check.add_write(field, index, values, self.mode_id)
        super().writing(field, index, values)

    def copy_constants(self, target: Field, source: Field) -> None:
        if self.check:
            self.check.keep(each.storage for field in (target, source) for each in field.scalar_fields())
            self.check.add_call(partial(target.copy_from, source))
        super().copy_constants(target, source)

    def deactivating(self, tree: Storage, deactivate: Callable[[], None]) -> None:
        super().deactivating(tree, deactivate)
        if self.check:
            self.check.keep([tree])
            self.check.add_call(deactivate)


def _loss_field(loss: Any) -> Any:
    """The loss as a field, or as a `TensorLoss`."""
    if tensors.is_tensor(loss):
        return TensorLoss.of(loss)
    field = loss.cells if isinstance(loss, Ndarray) else loss
    if not isinstance(field, Field):
        raise TypeError(f"the loss of a tape is a field, an ndarray or a tensor, not `{type(loss).__name__}`")
    if set(field.shape) - ({1} if isinstance(loss, Ndarray) else set()):
        problem = f"the loss of a tape has a single cell, not the shape {field.shape}"
        raise TaichiRuntimeError(hinted(problem, "declare it with `shape=()`, and add the terms to it"))
    if "grad" not in field.placed_derivatives():
        raise TaichiRuntimeError(
            hinted("the loss of this tape has no gradient", "declare it with `needs_grad=True`")
        )
    return field
