"""Follows launches in their order, and raises where a derivative would get lost between them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labkit.lang import differentiation
from labkit.lang.ad.derivatives import Derivative, Key, Touch
from labkit.lang.differentiation import Call, Mode
from labkit.lang.fields import companions
from labkit.lang.fields.field import Field, ScalarField
from labkit.lang.fields.ndarray import Ndarray
from labkit.lang.intrinsics import grouped, static
from labkit.lang.kernels.kernel import Kernel
from labkit.lang.kernels.signatures import template
from labkit.lang.mistakes import hinted
from labkit.runtime.memory import Storage
from labkit.types.errors import TaichiRuntimeError, describe
from labkit.types.span import Span


def keys_of(key: Key, given: Sequence[Any]) -> list[Key]:
    """What a key stands for in one call."""
    if type(key) is not int:
        return [key]
    array = given[key]
    if isinstance(array, Ndarray):
        return [scalar.leaf for scalar in array.cells.scalar_fields()]
    while getattr(array, "base", None) is not None:
        array = array.base
    return [("array", id(array))]


@Kernel
def _copy(target: template(), source: template(), shift: template()):  # type: ignore[no-untyped-def,valid-type]
    for index in grouped(source):
        target[[index[axis] + shift[axis] for axis in static(range(len(shift)))]] = source[index]


class Watching(Mode):
    """`lost` has the memory that holds values which have lost their derivative, and says how they got there.

    Launches have read the `inputs` and written the `outputs`. `changed` has the `time` of each field's last
    change. After `blind_until`, no kernel has run unseen. Python has `seen` these outputs since the last
    launch.
    """

    kind: companions.Kind = "grad"

    def __init__(self) -> None:
        self.lost: dict[Key, str] = {}
        self.inputs: set[Key] = set()
        self.outputs: set[Key] = set()
        self.seen: set[tuple[ScalarField, tuple[int, ...] | None]] = set()
        self.changed: dict[Key, int] = {}
        self.time = self.blind_until = 0
        self._arrays: dict[Key, Any] = {}  # Kept alive, because their ids are keys.
        self._sparse_trees: set[Storage] = set()

    def watch(self, derivative: Derivative, call: Call) -> None:
        if derivative.sparse_trees or derivative.deactivations:
            trees = derivative.program.storages()
            self._sparse_trees.update(trees[position] for position in derivative.sparse_trees)
            for position, span in derivative.deactivations:
                self.deactivated(trees[position], span)
        self.time += 1
        self.seen.clear()
        for key in derivative.reads:
            self.inputs.update(keys_of(key, call.given))
        for write in derivative.writes:
            for key in keys_of(write.key, call.given):
                self.outputs.add(key)
                self.changed[key] = self.time
        if self.lost:
            for key in derivative.renewed:
                self.lost.pop(key, None)
        while derivative.flows and any(
            self._follow(read, write, call.given) for read, write in derivative.flows
        ):
            pass

    def _follow(self, read: Touch, write: Touch, given: Sequence[Any]) -> bool:
        """Gives whether one more place has been found to hold such values."""
        if not (read.is_paired or self.lost):
            return False
        origin = None if read.is_paired else self.lost.get(keys_of(read.key, given)[0])
        if origin and write.is_paired:
            problem = f"a derivative is lost on its way to `{write.name}`: {origin}, which has no {self.kind}"
            hint = f"declare that with `needs_{self.kind}=True`, or use `ti.stop_grad` to mean a constant"
            raise TaichiRuntimeError(describe(problem, read.span, hint))
        targets = keys_of(write.key, given)
        if not (origin or read.is_paired) or targets[0] in self.lost:
            return False
        where = f"{write.span.file}:{write.span.line}" if write.span else "a kernel"
        origin = origin or f"{where} writes what depends on `{read.name}` to `{write.name}`"
        self.lost |= dict.fromkeys(targets, origin)
        if type(write.key) is int:
            self._arrays[targets[0]] = given[write.key]
        return True

    def deactivated(self, tree: Storage, span: Span | None = None) -> None:
        if tree in self._sparse_trees:
            problem = "cannot differentiate through the deactivation of cells whose derivatives are in use"
            hint = "deactivate them before their first use, or set them to zero instead"
            raise TaichiRuntimeError(describe(problem, span, hint))

    def deactivating(self, tree: Storage, deactivate: object) -> None:
        self.deactivated(tree)

    def read(self, field: Field, index: tuple[int, ...] | None, value: Any = None) -> Any:
        self.seen.update((each, index) for each in field.scalar_fields() if each.leaf in self.outputs)
        return value

    def is_update(self, field: ScalarField, index: tuple[int, ...] | None) -> bool:
        """Whether Python has just read what it wrote to, as in `loss[None] /= n`, and did not reset it."""
        if (field, index) not in self.seen:
            return False
        self.seen.remove((field, index))
        values = _values(field, index)
        return bool((values != (values[0] if len(values) > 1 else 0)).any())

    def written(self, field: ScalarField, index: tuple[int, ...] | None) -> None:
        self.changed[field.leaf] = self.time
        if not index:
            self.lost.pop(field.leaf, None)

    def replaces_used_values(self, field: ScalarField, index: tuple[int, ...] | None) -> bool:
        """Whether a write from Python may end the life of values that kernels have made or read."""
        return field.leaf in self.outputs or (not index and field.leaf in self.inputs)

    def forget_derivative(self, field: ScalarField, index: tuple[int, ...] | None, is_update: bool) -> None:
        """What Python has written in their place depends on nothing, unless it is an update."""
        companion = field.companions.get(self.kind)
        if companion is not None and companion.is_placed:
            if is_update and _values(companion, index).any():
                name = f"`{field.name}`" if field.name else "a field"
                problem = f"Python read {name} and wrote to it again, which loses a derivative"
                hint = "change it in a kernel, or write it in a `ti.ad.no_grad` function to mean a constant"
                raise TaichiRuntimeError(hinted(problem, hint))
            with differentiation.under(None):
                companion.fill(0) if index is None else companion.write(index, 0.0)

    def _carries_derivative(self, field: ScalarField) -> bool:
        companion = field.companions.get(self.kind)
        return field.leaf in self.lost or (companion is not None and companion.is_placed)

    def copied(self, target: Field, source: Field) -> bool:
        if not any(map(self._carries_derivative, source.scalar_fields())):
            with differentiation.under(None):
                target.copy_from(source)
            for scalar in target.scalar_fields():
                self.seen.discard((scalar, None))
                self.written(scalar, None)
            return True
        if target.element_shape != source.element_shape:
            raise ValueError("`copy_from` takes a field with the same kind of element")
        for mine, theirs in zip(target.scalar_fields(), source.scalar_fields(), strict=True):
            if mine.placement.is_sparse or theirs.placement.is_sparse:
                raise TaichiRuntimeError(
                    hinted("cannot differentiate a sparse `copy_from`", "copy in a kernel")
                )
            origins = zip(mine.placement.origin, theirs.placement.origin, strict=True)
            _copy(mine, theirs, tuple(to - start for to, start in origins))
        return True


def _values(field: ScalarField, index: tuple[int, ...] | None) -> NDArray[Any]:
    with differentiation.under(None):
        return np.ravel(field.to_numpy() if index is None else field.read(index))


def require_none_open(what: str) -> None:
    if isinstance(differentiation.active.get(), Mode):
        problem = f"a `{what}` cannot be opened inside a `Tape` or a `FwdMode`"
        raise TaichiRuntimeError(hinted(problem, "there are no second derivatives; use `ti.ad.no_grad`"))
