"""`ti.ad.Tape` records launches, and runs their gradients in reverse order when it ends."""

import heapq
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from labkit.base.errors import TaichiAssertionError, TaichiRuntimeError
from labkit.base.scalars import Number
from labkit.compiler.autodiff.checks.sections import Section
from labkit.compiler.autodiff.footprint import Footprint
from labkit.compiler.ir.ops import Kernel
from labkit.lang.ad import checksums
from labkit.lang.ad.cells import Cells, Index
from labkit.lang.ad.derivatives import Derivative, Primal, TapedKernel
from labkit.lang.ad.grad_check import GradCheck
from labkit.lang.ad.keys import Key, field_of, keys_of, quoted
from labkit.lang.ad.mode import ADMode
from labkit.lang.ad.read_ranges import ReadRanges
from labkit.lang.ad.tensors import TensorFlow, TensorLoss, with_present_gradients
from labkit.lang.ad.tracer import Tracer
from labkit.lang.ad.usage import UNUSED, USED, ModeLaunch
from labkit.lang.core import differentiation
from labkit.lang.core.diagnostics import hinted
from labkit.lang.core.differentiation import Call
from labkit.lang.fields.field import Field
from labkit.lang.fields.ndarray import Ndarray
from labkit.lang.frontend.compilation import Compilation
from labkit.lang.kernels.modes import ProgramOf
from labkit.runtime import config, tensors, workspace
from labkit.runtime.storage.memory import Storage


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
        self._note_routine_writes()
        with differentiation.under(None):
            loss.grad.fill(1)
            entries = self._entries
            for position in reversed(range(len(entries))):
                entry = entries[position]
                self._reverse(entry, position) if isinstance(entry, tuple) else entry()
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
        self._entries: list[checksums.Entry] = []
        self._checksums = checksums.Checksums(self._entries)
        self._ranges, self._all_settled = ReadRanges(self._checksums), 0
        self._routine: dict[Derivative, int] = {}  # The time of each one's last launch.
        self._reached: list[tuple[int, Tracer]] = []  # A heap of those with an adjoint, the latest first.
        self._late_inputs: list[tuple[Cells, NDArray[np.float64]]] = []
        self._tensors, self.check = TensorFlow(), None

    # Launches

    def compile(self, compilation: Compilation, kernel: Kernel, program_of: ProgramOf) -> TapedKernel:
        return TapedKernel(Primal.of(compilation, kernel, "grad", self._strict), program_of)

    def launch(self, derivative: Any, call: Call) -> tuple[Number, ...]:
        """Most launches are routine: they repeat a kernel without arrays, and tell the tape nothing new."""
        if derivative not in self._routine or self.breaks.broken or self.written_elsewhere:
            return super().launch(derivative, call)
        params = call.params
        for at in derivative.float_params:
            if not self.escapes.is_constant(params[at]):
                return super().launch(derivative, call)
        if not self._ranges.admit(derivative, params):
            return super().launch(derivative, call)
        self.time = self._routine[derivative] = time = self.time + 1
        self._final_zero, launch = None, (derivative, call, time)
        derivative.program.launch(params)
        self._entries.append(launch)
        self.usage.launches.append(launch)
        return ()

    def _note_routine_writes(self) -> None:
        """Bring `changed` up to date."""
        for derivative, time in self._routine.items():
            for key in derivative.written_fields:
                if self.changed[key] < time:
                    self.changed[key] = time

    def run(self, derivative: TapedKernel, call: Call) -> tuple[Number, ...]:
        params, program, launch = call.params, derivative.program, (derivative, call, self.time)
        defers = self._ranges.admit(derivative, params) and self.written_elsewhere.isdisjoint(
            derivative.audited
        )
        if call.given:
            self._tensors.follow(derivative, call)
        if derivative.draws:
            key = self._checksums.random_keys[self.time] = workspace.current().random.next_key()
            if call.plain:
                call.plain.remember_key(tuple(params), key)
            params = (*params, key)
        if not defers:
            program, params = derivative.recording, (*params, 0, 0)
        if self.check:
            self.check.add_launch(program, params, call.arrays)
        numbers = program.launch(params, call.arrays)
        if not defers:
            own = len(derivative.results)
            numbers, self._checksums.taken[self.time] = numbers[:own], numbers[own:]
        elif not (call.given or numbers or derivative.draws or derivative.may_break or self.check):
            self._routine[derivative] = self.time
        self._entries.append(launch)
        self.usage.launches.append(launch)
        return numbers

    def add_gradient(self, gradient: Callable[[], object]) -> None:
        """Record a custom gradient, in place of kernels that were not recorded."""
        self._blind_until, self._all_settled = self.time, self._checksums.take(self._all_settled)
        self._entries.append(gradient)

    def _reverse(self, launch: ModeLaunch, position: int) -> None:
        derivative, call, time = launch
        if time in self._checksums.taken or self.written_elsewhere:
            self._audit(launch, position)
        if gradient := derivative.gradient:
            params = self._checksums.params_of(launch) if derivative.draws else call.params
            gradient.launch(params, call.arrays and with_present_gradients(derivative, call))

    # Overwritten values

    def before_write(self, keys: Iterable[Key], section: Section = ()) -> None:
        self._ranges.before_write(dict.fromkeys(keys, (section,)))

    def before_unrecorded(self, footprint: Footprint, call: Call) -> None:
        self._ranges.before_write(footprint.written_sections, call.params)
        for at, _ in enumerate(call.given):
            if at in footprint.written_sections:
                self.before_write(keys_of(at, call.given))

    def writing_elsewhere(self, keys: list[Key]) -> None:
        with checksums.lock:
            new = set(keys) - self.written_elsewhere
            super().writing_elsewhere(keys)  # Later launches that read them take their own checksums.
            if new:
                self._checksums.take(0, new)

    def _audit(self, launch: ModeLaunch, position: int) -> None:
        derivative, _, time = launch
        with checksums.lock:
            has_checksums = time in self._checksums.taken
        if not has_checksums:
            for key in self.written_elsewhere & derivative.audited:
                problem = f"another thread wrote to {quoted(field_of(key))} while `{derivative.name}` read it"
                raise TaichiRuntimeError(hinted(problem, "do that in the thread that runs the `with` block"))
        elif (
            derivative.always_audits
            or time <= self._blind_until
            or any(self.changed.get(key, 0) >= time for key in derivative.audited)
        ):
            self._checksums.compare(launch, position)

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
        self._note_routine_writes()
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
