"""What a `Tape` and a `FwdMode` share: they follow derivatives through launches and through Python."""

import weakref
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from labkit.lang import differentiation
from labkit.lang.ad import cells
from labkit.lang.ad.cells import Cells, Index
from labkit.lang.ad.derivatives import Derivative
from labkit.lang.ad.followed import Link, Term, plain
from labkit.lang.ad.hearing import Hearing
from labkit.lang.ad.journal import Journal
from labkit.lang.ad.keys import Key, Touch, has_companion, keys_of, keys_of_array, quoted
from labkit.lang.ad.losses import Loss, Losses
from labkit.lang.ad.steps import Arguments, Combination, Read, Step, Trace
from labkit.lang.ad.vanishing import Untouched, caller
from labkit.lang.differentiation import Call, Mode
from labkit.lang.fields import companions
from labkit.lang.fields.field import Field, ScalarField
from labkit.lang.mistakes import hinted
from labkit.runtime.memory import Storage
from labkit.runtime.resident import ResidentArray
from labkit.types.errors import TaichiRuntimeError
from labkit.types.scalars import Number

_CONSTANT_HINT = "do this in a kernel, or use `float()` or `np.array()` to mean a constant"


class Launch(NamedTuple):
    """`call` has plain numbers, and its arrays end in those for arguments."""

    derivative: Any
    call: Call
    arrays: Sequence[Any]


class Watching(Hearing, Mode):
    """Launches have read the `inputs` and written the `outputs`. `changed` has the last `time` of each.

    Python has `handled` these fields with their derivatives, and `seen` these outputs since the last launch.
    `nudging` is a journal from the first launch whose derivative could meet equal singular values.
    """

    kind: companions.Kind

    def __init__(self) -> None:
        super().__init__([])
        self.losses = Losses(self.kind)
        self.inputs: set[Key] = set()
        self.outputs: set[Key] = set()
        self.handled: set[Key] = set()
        self.seen: set[tuple[ScalarField, Index]] = set()
        self.changed: dict[Key, int] = {}
        self.time = 0
        self._untouched = Untouched()
        self._traces: weakref.WeakSet[Trace] = weakref.WeakSet()
        self.problems: dict[object, Callable[[Any], str | None]] = {}  # For the traces of other owners.
        self.log_of = lru_cache(4)(cells.scratch)  # Zeroing one for each `no_grad` launch would be slow.
        self.nudging: Journal | None = None
        self._needs_nudges: ResidentArray

    @abstractmethod
    def take(self, step: Step) -> None:
        """Python has done this."""

    @abstractmethod
    def overwritten(self, where: Cells, link: Link | None = None, problem: str | None = None) -> None:
        """Cells with derivatives have got new values, but not from a kernel that is differentiated."""

    @abstractmethod
    def run(self, launch: Launch) -> tuple[Number, ...]:
        """Launch the program, and tell the journals how."""

    def add(self, step: Step) -> None:
        for journal in self.journals:
            journal.add(step.later("shift"))
        if isinstance(step, Trace):
            self._traces.add(step)
        self.take(step)

    def release(self) -> None:
        """At the end. Python may keep the mode and its values, but they must keep nothing else."""
        self._untouched.clear()
        for trace in list(self._traces):
            trace.release()
        self.journals.clear()
        self.problems.clear()
        self.log_of.cache_clear()
        self.positions_of.cache_clear()
        self.nudging = None

    # Launches

    def launch(self, derivative: Derivative, call: Call) -> tuple[Number, ...]:
        call, extras = self._with_plain_arrays(call), []
        links = {at: link for at, value in enumerate(call.params) if (link := self.link_of(value))}
        call = call._replace(params=plain(tuple(call.params)))
        if links:
            derivative = derivative.with_arguments(tuple(links))
            step = Arguments([*links.values()], [call.params[at] for at in links], derivative.uses_arguments)
            self.add(step)
            call, extras = call._replace(given=[*call.given, step.arrays[0]]), [*step.arrays]
        self.losses.follow(derivative, call.given)
        self.time += 1
        self.seen.clear()
        self._untouched.clear()
        self.inputs.update(
            key for read in derivative.reads if read.is_paired for key in keys_of(read.key, call.given)
        )
        for write in derivative.writes:
            for key in keys_of(write.key, call.given):
                self.outputs.add(key)
                self.changed[key] = self.time
        if derivative.reports_nudges and self.nudging is None:
            self.nudging, self._needs_nudges = Journal(), cells.scratch()
            self.journals.append(self.nudging)
        numbers = self.run(Launch(derivative, call, [*call.arrays, *extras]))
        return tuple(map(partial(self._result, derivative, call), numbers, derivative.results))

    def arrays_for(self, derivative: Derivative, launch: Launch) -> Sequence[Any]:
        return [*launch.arrays, self._needs_nudges] if derivative.reports_nudges else launch.arrays

    def _with_plain_arrays(self, call: Call) -> Call:
        for array in call.given:
            if self.link_of(array):
                how = f"{caller()} passes what it has read from a field as a NumPy array"
                self.losses.add_array(array, Loss(how))
        return call._replace(arrays=plain(list(call.arrays)))

    def _result(self, derivative: Derivative, call: Call, number: Number, reads: list[Touch]) -> Number:
        for read in reads:
            if read.is_paired or self.losses.of(read, call.given):
                loss = Loss(f"`{derivative.name}` returns what {read.where} has read from `{read.name}`")
                return self.hand_out(number, self._lost(1, loss.message(self.kind)))  # type: ignore[no-any-return]
        return number

    def needs_nudges(self) -> bool:
        """Whether a derivative has met equal singular values."""
        return self.nudging is not None and bool(cells.fetch(self._needs_nudges).any())

    @contextmanager
    def nudged(self, kept: Collection[ScalarField]) -> Iterator[None]:
        """Inside, the fields are as they would be if equal singular values had been moved apart."""
        if self.nudging is None or not self.needs_nudges():
            yield
            return
        with self.nudging.detour(kept):
            self.nudging.rewind()
            self.nudging.replay()
            yield

    def deactivating(self, tree: Storage, deactivate: Callable[[], None]) -> None:
        self.losses.deactivating(tree)
        super().deactivating(tree, deactivate)

    # Values in Python

    def derive(self, terms: list[Term], size: int, name: str) -> Trace:
        refusal = None
        if any(term.slope is None for term in terms):
            refusal = hinted(f"{caller()}: cannot differentiate {name} in Python", _CONSTANT_HINT)
            if self.kind == "grad":  # No gradient passes these, so they need not be kept.
                terms = [term for term in terms if term.slope is not None]
        self.add(trace := Combination(self.owner, size, terms, refusal))
        return trace

    def hand_out(self, value: Any, trace: Any) -> Any:
        value = super().hand_out(value, trace)
        if not isinstance(value, np.ndarray):
            self._untouched.add(trace, value)
        return value

    def writing(self, field: Field, index: Index, values: Any) -> None:
        super().writing(field, index, values)
        taken = self._untouched.taken_by_write(of_array=not isinstance(values, list))
        if taken and np.any(plain(values)):
            trace = self.derive([Term(Link(each, 0)) for each in taken], 1, "a function of plain numbers")
            for scalar in field.scalar_fields():
                self.pending[scalar, index] = self.pending[scalar, index][0], Link(trace, 0)

    def _lost(self, size: int, problem: str) -> Trace:
        self.add(trace := Combination(self.owner, size, [], problem))
        return trace

    def adopt(self, link: Link) -> Link | None:
        self._untouched.touch(link.trace)
        if link.trace.owner in self.problems and (problem := self.problems[link.trace.owner](link.trace)):
            return Link(self._lost(link.trace.size, problem), link.positions)
        return super().adopt(link)

    def trace_of_read(self, field: Field, index: Index, value: Any) -> Trace | None:
        scalars, size = field.scalar_fields(), getattr(value, "size", 1)
        self.seen.update((scalar, index) for scalar in scalars if scalar.leaf in self.outputs)
        for scalar in scalars:
            if loss := self.losses.lost.get(scalar.leaf):
                return self._lost(size, loss.message(self.kind))
        parts = [Cells(each, index) if has_companion(each, self.kind) else None for each in scalars]
        if not any(parts):
            return None
        has_zeros = not (value.all() if isinstance(value, np.ndarray) else value)
        if has_zeros and any(each.placement.is_sparse for each in scalars):
            problem = f"{caller()}: cannot differentiate a read in Python of cells that may be inactive"
            return self._lost(size, hinted(problem, _CONSTANT_HINT))
        self.handled.update(scalar.leaf for scalar in scalars)
        values = np.array(value, np.float64).ravel() if self.journals else None
        self.add(trace := Read(self.owner, size, parts, values))
        return trace

    def link_of(self, value: Any) -> Link | None:
        is_array = isinstance(value, np.ndarray) and value.dtype.kind == "f"
        if is_array and type(value) is np.ndarray and (loss := self.losses.lost.get(keys_of_array(value)[0])):
            return Link(self._lost(1, loss.message(self.kind)), np.zeros(value.shape, np.intp))
        return super().link_of(value)

    def assigned(self, field: ScalarField, index: Index, link: Link | None) -> None:
        self.changed[field.leaf] = self.time
        if not index:
            self.losses.lost.pop(field.leaf, None)
        was_seen = (field, index) in self.seen
        self.seen.discard((field, index))
        if has_companion(field, self.kind):
            where, problem = Cells(field, index), None
            if was_seen and link is None and not _is_reset(where):
                problem = f"Python read {quoted(field)} and wrote to it again, which loses a derivative"
                hint = "change it in a kernel, or read it in a `ti.ad.no_grad` function to mean a constant"
                problem = hinted(f"{caller()}: {problem}", hint)
            self.overwritten(where, link, problem)
        elif link and field.dtype.is_float:
            how = f"{caller()} writes what has a derivative to {quoted(field)}, which has no {self.kind}"
            self.losses.add([field.leaf], Loss(how))

    def replaces_used_values(self, where: Cells) -> bool:
        """Whether a write ends the life of values that kernels have made or read. Else it sets an input."""
        is_whole = not isinstance(where.where, np.ndarray | list) and not where.where
        return where.field.leaf in self.outputs or (is_whole and where.field.leaf in self.inputs)

    def is_in_use(self, key: Key) -> bool:
        return key in self.outputs or key in self.inputs or key in self.handled

    def copied(self, target: Field, source: Field) -> bool:
        if not any(
            each.leaf in self.losses.lost or has_companion(each, self.kind) for each in source.scalar_fields()
        ):
            self.seen -= {(scalar, None) for scalar in target.scalar_fields()}
            return super().copied(target, source)
        if target.element_shape != source.element_shape:
            raise ValueError("`copy_from` takes a field with the same kind of element")
        for mine, theirs in zip(target.scalar_fields(), source.scalar_fields(), strict=True):
            if mine.placement.is_sparse or theirs.placement.is_sparse:
                raise TaichiRuntimeError(
                    hinted("cannot differentiate a sparse `copy_from`", "copy in a kernel")
                )
            cells.copy_in_kernel(mine, theirs)
        return True


def _is_reset(where: Cells) -> bool:
    """To zero, or all to one value."""
    values = where.get()
    return bool((values == (values[0] if len(values) > 1 else 0)).all())


def require_none_open(what: str) -> None:
    if isinstance(differentiation.active.get(), Mode):
        problem = f"a `{what}` cannot be opened inside a `Tape` or a `FwdMode`"
        raise TaichiRuntimeError(hinted(problem, "there are no second derivatives; use `ti.ad.no_grad`"))
