"""`ti.ad.Tape` records launches, and runs their gradients in reverse order when it ends."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from labkit.compiler.autodiff.audit import OVERWRITE_HINT, Sum
from labkit.compiler.ir.ops import Kernel
from labkit.compiler.ir.places import base_name
from labkit.lang import differentiation, tracing
from labkit.lang.ad import clearing
from labkit.lang.ad.cells import Cells
from labkit.lang.ad.derivatives import Subject, Taped
from labkit.lang.ad.followed import Link
from labkit.lang.ad.grad_check import GradCheck
from labkit.lang.ad.journal import Action
from labkit.lang.ad.keys import keys_of
from labkit.lang.ad.steps import Step, Write
from labkit.lang.ad.watching import Launch, Watching, require_none_open
from labkit.lang.differentiation import ProgramOf
from labkit.lang.fields import companions
from labkit.lang.fields.field import Field, ScalarField
from labkit.lang.fields.ndarray import Ndarray
from labkit.lang.frontend.compilation import Compilation
from labkit.lang.mistakes import hinted
from labkit.runtime import config, random_stream
from labkit.runtime.memory import Storage
from labkit.types.errors import TaichiAssertionError, TaichiRuntimeError, describe
from labkit.types.scalars import Number


@dataclass
class _Recorded:
    """`params` end in the random key, if there is one. `tallies` is what the audit must give again."""

    launch: Launch
    derivative: Taped
    params: tuple[Number, ...]
    time: int
    tallies: tuple[Number, ...] = ()


class Tape(Watching):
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
        super().__init__()
        self.loss, self.clear_gradients = loss, clear_gradients
        self._strict = bool(validation) and config.current().options.debug
        self.variant = "tape", self._strict
        self.check = GradCheck(grad_check) if grad_check else None
        self.results: set[ScalarField] = set()  # Gradients write these.
        self._blind_until = 0  # Custom gradients may change what the launches up to this time have read.
        self._entries: list[_Recorded | Action] = []
        self._trees: dict[Taped, list[Storage]] = {}  # The fields must outlive the tape.
        self._late_inputs: list[tuple[Cells, NDArray[np.float64]]] = []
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
        if self.check:
            self.journals.append(self.check.start(loss))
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
            if self.nudging:
                self.results.update(clearing.in_use("grad"))
            with self.nudged(self.results):
                loss.grad.fill(1)
                for position, entry in reversed(list(enumerate(self._entries))):
                    self._reverse(entry, position) if isinstance(entry, _Recorded) else entry()
                for gradient, adjoint in reversed(self._late_inputs):
                    earlier = gradient.get()
                    gradient.set(np.where(earlier == 0, adjoint, earlier))
            if self.check:
                self.check.run(loss)
        for held in (self._entries, self._trees, self._late_inputs, self.results):
            held.clear()
        self.check = None
        self.release()

    def compile(self, compilation: Compilation, kernel: Kernel, program_of: ProgramOf) -> Taped:
        return Taped(Subject.of(compilation, kernel, "grad", self._strict), program_of)

    def run(self, launch: Launch) -> tuple[Number, ...]:
        derivative, call, params = launch.derivative, launch.call, tuple(launch.call.params)
        if derivative.draws:
            key = random_stream.next_key()
            if call.plain:
                call.plain.remember_key(params, key)
            params = (*params, key)
        if derivative not in self._trees:
            self._trees[derivative] = derivative.program.storages()
        entry = _Recorded(launch, derivative, params, self.time)
        for journal in self.journals:
            journal.add_launch(
                derivative.program, call.arrays, partial(self._record, entry, journal is self.nudging)
            )
        results = self._record(entry, nudges=False)
        self._entries.append(entry)
        return results

    def _record(self, entry: _Recorded, nudges: bool) -> tuple[Number, ...]:
        exact = entry.launch.derivative
        entry.derivative = derivative = exact.nudged if nudges and exact.reports_nudges else exact
        numbers = derivative.program.launch((*entry.params, 0, 0), self.arrays_for(derivative, entry.launch))
        entry.tallies = numbers[len(derivative.results) :]
        return numbers[: len(derivative.results)]  # type: ignore[no-any-return]

    def add_gradient(self, gradient: Callable[[], object]) -> None:
        """It stands for kernels that were not recorded."""
        self._blind_until = self.time
        self._entries.append(gradient)

    def take(self, step: Step) -> None:
        self._entries.append(step.later("backward"))

    def overwritten(self, where: Cells, link: Link | None = None, problem: str | None = None) -> None:
        if link or self.is_in_use(where.field.leaf):
            self.handled.add(where.field.leaf)
            self.add(
                Write(where, link, problem, None if self.replaces_used_values(where) else self._late_inputs)
            )

    def _reverse(self, entry: _Recorded, position: int) -> None:
        derivative, arrays = entry.derivative, self.arrays_for(entry.derivative, entry.launch)
        may_differ = derivative.always_audits or entry.time <= self._blind_until
        if derivative.sums and (
            may_differ or any(self.changed.get(key, 0) >= entry.time for key in derivative.audited)
        ):
            found = derivative.checking.launch((*entry.params, 0, entry.tallies[0]), arrays)
            for covered, then, now in zip(derivative.sums, entry.tallies[1:], found[1:], strict=True):
                if then != now:
                    raise TaichiAssertionError(self._overwrite_message(entry, position, covered))
        if derivative.gradient:
            derivative.gradient.launch(entry.params, arrays)

    def _overwrite_message(self, entry: _Recorded, position: int, covered: Sum) -> str:
        name, start = base_name(covered.places[0]), f"the gradient of `{entry.derivative.name}` needs"
        if not covered.of_values:
            problem = f"{start} the cells of `{name}` that were active here, but they have changed"
            return describe(problem, covered.span, "activate the cells before this kernel runs")
        read = map(entry.derivative.subject.keys.get, covered.places)
        keys = {key for each in read for key in keys_of(each, entry.launch.call.given)}
        writers = dict.fromkeys(
            write.where
            for later in self._entries[position:]
            if isinstance(later, _Recorded)
            for write in later.derivative.writes
            if write.span and not keys.isdisjoint(keys_of(write.key, later.launch.call.given))
        )
        problem = f"{start} the values that this line read from `{name}`, but they were overwritten"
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
