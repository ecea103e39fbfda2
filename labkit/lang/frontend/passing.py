"""Splits what goes into or comes out of a real function into its run-time numbers, and the rest."""

from collections.abc import Callable, Iterable, Sequence
from types import MethodType
from typing import Any

import numpy as np

from labkit.compiler.ir.ops import Op
from labkit.lang.frontend.elements import Element
from labkit.lang.values.arithmetic import SCALARS, Expr, common_type, to_op
from labkit.lang.values.components import DynamicIndex
from labkit.lang.values.large_locals import LargeLocal
from labkit.lang.values.matrix import Matrix, assemble
from labkit.lang.values.references import (
    Cell,
    DynamicEntry,
    Local,
    MatrixReference,
    Reference,
    StructReference,
)
from labkit.lang.values.struct import Struct, members_of

_Part = tuple[object, Callable[[], Any] | None]
"""What must be equal for two values to share a function, and how to rebuild the value if it has numbers."""


class Passed:
    """Values as they cross a call. Those with equal `key`s differ only in `numbers`.

    A variable that is passed by reference is copied in, and must be copied out. `variables` lists those,
    once each. A cell is passed as its indices. `prefers_inlining` says that a call would be slow or lose
    something, and `objects` has the Python objects that count by their identity.
    """

    def __init__(self, values: Sequence[Any], *, copied: Sequence[bool]) -> None:
        self.numbers: list[Op] = []
        self.variables: list[Reference] = []
        self.objects: list[Any] = []
        self.prefers_inlining = False
        self._new_numbers: Sequence[Op] = ()
        self._new_variables: dict[int, Reference] = {}
        self._aliases: dict[int, _Part] = {}
        self._values = values
        self._parts = [self._split(*pair) for pair in zip(values, copied, strict=True)]
        self.key = tuple(key for key, _ in self._parts)

    def rebuilt(self, numbers: Sequence[Op]) -> tuple[list[Any], list[Reference]]:
        """The values on the other side of the call, and the stand-ins for `variables` there."""
        self._new_numbers, self._new_variables = numbers, {}
        values = _built(self._values, self._parts)
        return values, [self._new_variables[at] for at in range(len(self.variables))]

    def _number(self, op: Op) -> _Part:
        position = len(self.numbers)
        self.numbers.append(op)
        return op.dtype, lambda: Expr(self._new_numbers[position])

    def _compound(
        self, kind: object, items: Iterable[Any], build: Callable[[list[Any]], Any], copied: bool = False
    ) -> _Part:
        values = list(items)
        parts = [self._split(value, copied) for value in values]
        has_numbers = any(rebuild for _, rebuild in parts)
        key = kind, *(key for key, _ in parts)
        return key, (lambda: build(_built(values, parts))) if has_numbers else None

    def _split(self, value: Any, copied: bool) -> _Part:
        """A Python number that is `copied` becomes a run-time one, as it does in a variable."""
        kind = type(value)
        if kind is Expr or (copied and isinstance(value, SCALARS)):
            return self._number(to_op(value))
        if isinstance(value, Reference):
            return self._reference(value)
        if isinstance(value, Matrix):
            shape, entries = value.shape, list(value.entries)
            if copied:
                dtype = common_type(entries)
                entries = [Expr(to_op(entry, dtype)) for entry in entries]
            return self._compound((Matrix, shape), entries, lambda new: assemble(shape, new))
        if isinstance(value, Struct):
            names = tuple(members_of(value))
            members = members_of(value).values()
            return self._compound((kind, names), members, lambda new: kind._of(_named(names, new)), copied)
        if kind in (tuple, list, dict):
            if kind is dict:
                part = self._compound((kind, *value), value.values(), lambda new: _named(value, new), copied)
            else:
                part = self._compound(kind, value, kind, copied)
            # The function may be there to fill it.
            self.prefers_inlining |= kind is not tuple and not copied and bool(part[1] or not value)
            return part
        if value is None or isinstance(value, int | float | str | np.generic):
            return (kind, repr(value)), None
        self.objects.append(value)
        self.prefers_inlining |= isinstance(value, Element)
        return (id(value.__self__), id(value.__func__)) if kind is MethodType else id(value), None

    def _reference(self, value: Reference) -> _Part:
        if type(value) is Cell:
            place, activates = value.place, value.activates
            return self._compound(
                (place, activates),
                map(Expr, value.indices),
                lambda new: Cell(place, [index.op for index in new], activates),
            )
        if type(value) is StructReference:
            kind, names = value.kind, tuple(value.members)
            return self._compound(
                (StructReference, kind, names),
                value.members.values(),
                lambda new: StructReference(kind, _named(names, new)),
            )
        if type(value) is MatrixReference:
            shape = value.shape
            return self._compound(
                (MatrixReference, shape), value.entries, lambda new: MatrixReference(shape, new)
            )
        if type(value) is DynamicEntry:
            whole = value.choice.shape
            return self._compound(
                (DynamicEntry, whole),
                [tuple(value.entries), value.choice.indices],
                lambda new: DynamicEntry(new[0], DynamicIndex(whole, new[1])),
            )
        self.prefers_inlining |= type(value) is not Local
        if getattr(value, "is_shared", True):  # Other iterations see it, so a copy will not do.
            self.objects.append(value)
            return id(value), None
        if id(value) not in self._aliases:
            self._aliases[id(value)] = self._variable(value)
        return self._aliases[id(value)]

    def _variable(self, variable: Reference) -> _Part:
        position, first = len(self.variables), len(self.numbers)
        self.variables.append(variable)
        self.numbers += contents(variable)
        own = slice(first, len(self.numbers))

        def build() -> Reference:
            if position not in self._new_variables:
                numbers = self._new_numbers[own]
                self._new_variables[position] = (
                    LargeLocal("copy", variable.shape, numbers) if variable.shape else Local("copy", *numbers)
                )
            return self._new_variables[position]

        return (Local, position, variable.dtype, variable.shape), build


def _named(names: Iterable[Any], values: Sequence[Any]) -> dict[Any, Any]:
    return dict(zip(names, values, strict=True))


def _built(values: Sequence[Any], parts: Sequence[_Part]) -> list[Any]:
    return [rebuild() if rebuild else value for value, (_, rebuild) in zip(values, parts, strict=True)]


def contents(variable: Reference) -> list[Op]:
    value = variable.load()
    return [to_op(entry) for entry in (value.entries if variable.shape else [value])]


def fill(variable: Reference, numbers: Sequence[Op]) -> None:
    """The inverse of `contents`."""
    entries = [Expr(number) for number in numbers]
    variable.store(assemble(variable.shape, entries) if variable.shape else entries[0])
