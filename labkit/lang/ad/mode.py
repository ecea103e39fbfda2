"""What a `Tape` and a `FwdMode` share: they follow derivatives through launches and through Python."""

import itertools
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labkit.base.errors import TaichiRuntimeError
from labkit.base.scalars import Number
from labkit.compiler.autodiff.checks.sections import AxisIndex, Section
from labkit.compiler.autodiff.footprint import FieldUse, Footprint
from labkit.lang.ad import cells, ownership
from labkit.lang.ad.breaks import GradientBreak
from labkit.lang.ad.cells import Cells, Index
from labkit.lang.ad.derivatives import Derivative
from labkit.lang.ad.escapes import user_line
from labkit.lang.ad.grad_check import GradCheck
from labkit.lang.ad.keys import Key, field_of, has_derivative, is_foreign_floats, keys_of, quoted
from labkit.lang.ad.tracer import Tracer
from labkit.lang.ad.usage import UNKNOWN, USED, Usage
from labkit.lang.core import differentiation, tracing
from labkit.lang.core.diagnostics import hinted
from labkit.lang.core.differentiation import Call, plain
from labkit.lang.fields.component import this_thread
from labkit.lang.fields.field import Field, ScalarField
from labkit.lang.kernels.modes import Mode
from labkit.runtime.storage.memory import Storage

_mode_ids = itertools.count()


class ADMode(ownership.ModeState, Mode):
    """The base of `Tape` and `FwdMode`.

    `outputs` is the memory that launches have written, and `fields` the fields whose derivatives are in use.
    """

    check: GradCheck | None = None

    def __init__(self, clear_gradients: bool) -> None:
        self.clear_gradients, self.mode_id, self._open = clear_gradients, -1, ExitStack()
        self.release()

    @abstractmethod
    def run(self, derivative: Any, call: Call) -> tuple[Number, ...]:
        """Launch what was compiled in the kernel's place."""

    @abstractmethod
    def overwrite(self, where: Cells, source: Tracer | None, use: int | None, refusal: str | None) -> None:
        """The mode's own part of `overwritten`. If `use` is None, `usage` must be asked."""

    @abstractmethod
    def pass_arguments(self, sources: list[Tracer], arrays: list[NDArray[Any]], are_used: bool) -> None:
        """Pass traced scalars to the next launch. The two `arrays` hold their values and derivatives."""

    @contextmanager
    def opening(self, name: str, losses: Sequence[Field]) -> Iterator[None]:
        """Clear the derivatives. If the body raises nothing, the mode is active until `_open` closes."""
        tracing.require_python_scope(f"`ti.ad.{name}`")
        if isinstance(differentiation.active.get(), Mode):
            problem = f"a `{name}` cannot be opened inside a `Tape` or a `FwdMode`"
            raise TaichiRuntimeError(hinted(problem, "there are no second derivatives; use `ti.ad.no_grad`"))
        self._losses, self.thread, self.mode_id = losses, this_thread(), next(_mode_ids)
        with ExitStack() as stack:
            stack.callback(self.release)
            stack.enter_context(ownership.opened(self))
            for loss in losses:
                for scalar in loss.scalar_fields():
                    if has_derivative(scalar, self.kind):
                        ownership.claim(scalar, self)
            yield
            stack.enter_context(differentiation.under(self))
            self._open = stack.pop_all()

    def release(self) -> None:
        super().release()
        self.fields: dict[Key, ScalarField] = {}
        self.outputs: set[Key] = set()
        self.usage = Usage(self.changed)
        self._launched: dict[Derivative, list[Storage]] = {}  # The trees must outlive the block.
        self._final_zero: str | None = None
        self.log_of = lru_cache(4)(cells.scratch)  # Zeroing one for each `no_grad` launch would be slow.

    def raise_pending(self) -> None:
        """Raise the errors that can only be decided at the end of the `with` block."""
        losses = [scalar.leaf for loss in self._losses for scalar in loss.scalar_fields()]
        for key in self.written_elsewhere.intersection([*losses, *self.fields]):
            problem = f"another thread wrote to {quoted(field_of(key))} while it was being differentiated"
            raise TaichiRuntimeError(hinted(problem, "do that in the thread that runs the `with` block"))
        if self._final_zero:
            raise TaichiRuntimeError(self._final_zero)

    def use(self, keys: Iterable[Key]) -> None:
        """Add the fields with these keys, if they have derivatives, to those in use."""
        for key in keys:
            if key not in self.fields and (field := field_of(key)) and has_derivative(field, self.kind):
                ownership.claim(field, self)
                self.fields[key] = field

    # Launches

    def launch(self, derivative: Derivative, call: Call) -> tuple[Number, ...]:
        if call.given and self.escapes.first:
            self._refuse_arrays(call)
        for at in derivative.float_params:
            if not self.escapes.is_constant(call.params[at]):
                derivative, call = self._with_traced_arguments(derivative, call)
                break
        if call.given or derivative.may_break or self.breaks.broken or derivative not in self._launched:
            self._follow(derivative, call)
        self.time = time = self.time + 1
        self._final_zero, changed = None, self.changed
        for key in derivative.written_fields:
            changed[key] = time
        numbers = self.run(derivative, call)
        return self._results(derivative, call, numbers) if numbers else numbers

    def _refuse_arrays(self, call: Call) -> None:
        for array in filter(is_foreign_floats, call.given):
            self.breaks.add_array(array, GradientBreak("", refusal=self.escapes.refusal("array")))

    def _follow(self, derivative: Derivative, call: Call) -> None:
        """Note what a launch does to derivatives. Repeating one on fields, with no breaks, adds nothing."""
        self.breaks.follow(derivative, call.given)
        self.note_exports()
        if derivative not in self._launched:
            self._launched[derivative] = derivative.program.storages()
            self.outputs.update(derivative.written_fields)
            self.use(derivative.differentiated)
        for at in range(len(call.given)):
            if at in derivative.differentiated or at in derivative.written_sections:
                keys = keys_of(at, call.given)
                if at in derivative.differentiated:
                    self.use(keys)
                if at in derivative.written_sections:
                    self.before_write(keys)
                    self.outputs.update(keys)
                    self.changed.update(dict.fromkeys(keys, self.time + 1))

    def before_write(self, keys: Iterable[Key], section: Section = ()) -> None:
        """Something other than a recorded kernel's store to a field is about to write this memory."""

    def before_unrecorded(self, footprint: Footprint, call: Call) -> None:
        """A kernel that is not differentiated is about to run."""

    def before_assigning(self, field: ScalarField, index: Index) -> None:
        """Python is about to write one cell, or with None all."""
        is_plain = index and not field.numbering and not any(field.leaf.origin or ())
        self.before_write([field.leaf], tuple(AxisIndex(None, at) for at in index or ()) if is_plain else ())

    def _with_traced_arguments(self, derivative: Derivative, call: Call) -> tuple[Derivative, Call]:
        found = ((at, self.source_of(call.params[at])) for at in derivative.float_params)
        if not (sources := {at: source for at, source in found if source is not None}):
            return derivative, call
        derivative, params = derivative.with_arguments(tuple(sources)), [*map(plain, call.params)]
        arrays = [np.array([params[at] for at in sources]), np.zeros(len(sources))]
        self.pass_arguments([*sources.values()], arrays, derivative.uses_arguments)
        return derivative, call._replace(
            params=params, arrays=[*call.arrays, *arrays], given=[*call.given, arrays[0]]
        )

    def _results(self, derivative: Derivative, call: Call, numbers: Sequence[Number]) -> tuple[Number, ...]:
        return tuple(
            self._result(derivative, call, *each) for each in zip(numbers, derivative.results, strict=True)
        )

    def _result(self, derivative: Derivative, call: Call, number: Number, reads: list[FieldUse]) -> Any:
        for read in reads:
            if read.is_paired or self.breaks.of(read, call.given):
                how = f"`{derivative.name}` returns what {read.where} has read from `{read.name}`"
                return self.trace(number, refusal=GradientBreak(how).message(self.kind))
        return number

    def deactivating(self, tree: Storage, deactivate: Any) -> None:
        self.breaks.deactivating(tree)

    # From fields to Python

    def trace(self, value: Any, terms: Any = (), cell: Any = None, refusal: str | None = None) -> Tracer:
        return Tracer.of(value, self.mode_id, terms, cell, refusal)

    def may_vary(self, source: Tracer | ScalarField) -> bool:
        """Whether the derivative of `source` can be other than zero."""
        return True

    def note_exports(self) -> None:
        """Count differentiated values that kernels have left in NumPy or CuPy arrays as escaped."""
        if self.breaks.arrays:
            self.escapes.note()

    def read(self, field: Field, index: Index, value: Any) -> Any:
        scalars = [each for each in field.scalar_fields() if self.carries_derivative(each.leaf)]
        if index is None:
            if not self.escapes.first and any(
                each.leaf in self.breaks.broken or self.may_vary(each) for each in scalars
            ):
                self.escapes.note()
            return value
        if not scalars:
            return value
        (scalar,) = scalars
        if broken := self.breaks.broken.get(scalar.leaf):
            return self.trace(value, refusal=broken.message(self.kind))
        if not value and scalar.placement.is_sparse:
            problem = f"{user_line()}: cannot differentiate a read in Python of a cell that may be inactive"
            return self.trace(value, refusal=hinted(problem, "read it in a kernel"))
        self.use([scalar.leaf])
        self.usage.note(scalar.leaf, index, UNKNOWN)
        return self.trace(value, cell=(scalar.leaf, index))

    # From Python to fields

    def source_of(self, number: Any) -> Tracer | None:
        """The tracer that takes the derivative of a number that Python hands over. None for a constant."""
        if isinstance(number, Tracer):
            return number if number.mode_id == self.mode_id else None
        is_suspect = self.escapes.is_suspect(number)
        return self.trace(number, refusal=self.escapes.refusal("float")) if is_suspect else None

    def converted(self, number: Any, result: float) -> None:
        self.escapes.converted(number, result)

    def writing(self, field: Field, index: Index, values: Any) -> None:
        scalars, are_numbers, self._final_zero = field.scalar_fields(), isinstance(values, list), None
        sources: list[Tracer | None] = [None] * len(scalars)
        if are_numbers and field.dtype.is_float:
            sources = list(map(self.source_of, values))
            if (
                sources[0] is not None
                and field in self._losses
                and type(values[0]) is float
                and not values[0]
            ):
                self._final_zero, sources[0] = (
                    sources[0].refusal,
                    None,
                )  # It clears the loss, if more follows.
        elif self.escapes.first and field.dtype.is_float and is_foreign_floats(values):
            sources = [self.trace(0.0, refusal=self.escapes.refusal("array"))] * len(scalars)
        for scalar, source in zip(scalars, sources, strict=True):
            self.before_assigning(scalar, index)
            self._assign(scalar, index, source, resets=are_numbers and not index)

    def _assign(
        self, field: ScalarField, index: Index, source: Tracer | None, *, resets: bool = False
    ) -> None:
        if not index:
            self.breaks.broken.pop(field.leaf, None)
        if has_derivative(field, self.kind):
            self.overwritten(Cells(field, index), source, resets=resets)
        elif source is not None:
            how = f"{user_line()} writes what has a derivative to {quoted(field)}, which has no {self.kind}"
            self.breaks.add([field.leaf], GradientBreak(how, refusal=source.refusal))
        self.changed[field.leaf] = self.time

    def overwritten(
        self, where: Cells, source: Tracer | None = None, *, resets: bool = False, refusal: str | None = None
    ) -> None:
        """Record that cells got the value of `source`, or a constant, outside any recorded kernel.

        A constant in a cell that no kernel has used is an input, and keeps the cell's derivative. `refusal`
        is raised if a derivative would pass any other cell. With `resets`, a write to a field that kernels
        also write, as each step of a simulation may make, is never an input.
        """
        leaf = where.field.leaf
        if source is not None:
            self.use([leaf])
            self.outputs.add(leaf)
            self.usage.note(leaf, where.where, USED)
        if leaf in self.fields:
            is_known = source is not None or (resets and leaf in self.outputs)
            self.overwrite(where, source, USED if is_known else None, refusal)

    def copied(self, target: Field, source: Field) -> bool:
        pairs = zip(target.scalar_fields(), source.scalar_fields(), strict=True)
        if not any(self.carries_derivative(each.leaf) for each in source.scalar_fields()):
            self.copy_constants(target, source)
        elif target.element_shape != source.element_shape:
            raise ValueError("`copy_from` takes a field with the same kind of element")
        elif any(each.placement.is_sparse for each in (*target.scalar_fields(), *source.scalar_fields())):
            raise TaichiRuntimeError(hinted("cannot differentiate a sparse `copy_from`", "copy in a kernel"))
        else:
            for mine, theirs in pairs:
                cells.copy_in_kernel(mine, theirs)
        return True

    def copy_constants(self, target: Field, source: Field) -> None:
        self.before_write(scalar.leaf for scalar in target.scalar_fields())
        with differentiation.under(None):
            target.copy_from(source)
        for scalar in target.scalar_fields():
            self._assign(scalar, None, None)
