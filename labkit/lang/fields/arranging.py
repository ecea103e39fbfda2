"""Lets the lab choose the trees of the fields that a cell declares with `shape=`."""

import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from labkit.base.errors import InternalError
from labkit.lang.fields import snode, trees
from labkit.lang.fields.component import DerivativeKind
from labkit.lang.fields.field import Field
from labkit.layouts.declarations import Arranger, Declaration, as_written
from labkit.layouts.tree import Leaf
from labkit.runtime import workspace
from labkit.runtime.transfers import access


class Root(snode.Root):
    """The class of `ti.root`, which also holds the fields that are `declared` with `shape=`."""

    def __init__(self) -> None:
        self.declared = weakref.WeakKeyDictionary[Field, Declaration]()

    def declare_derivative(self, field: Field, kind: DerivativeKind) -> None:
        """Declare the `grad` or the `dual` of such a field as the field itself was."""
        derivative, declared = field.derivative_field(kind), self.declared[field]
        if derivative is not None and not any(scalar.is_placed for scalar in derivative.scalar_fields()):
            shape, origin = declared.shape, declared.origin
            leaves = tuple(Leaf(each.dtype, shape, origin, each.name) for each in derivative.scalar_fields())
            register(derivative, replace(declared, leaves=leaves))

    def _place_lazily(self, kind: DerivativeKind) -> None:
        for field in list(self.declared):
            if all(scalar.is_open for scalar in field.scalar_fields()):
                self.declare_derivative(field, kind)
        super()._place_lazily(kind)


root = Root()


class Arrangement:
    """`fields` lists every field that was made, in order, and `declared` those made with `shape=`.

    `types` replaces the types that some are declared with, by their positions in `fields`.
    """

    def __init__(self, arranger: Arranger, types: Mapping[int, Any] | None = None) -> None:
        self.types = types or {}
        self.fields: list[Field] = []
        self.declared: dict[Field, Declaration] = {}
        self._arranger = arranger
        self._pending: list[tuple[Field, Declaration]] = []

    def add(self, field: Field, declaration: Declaration | None) -> None:
        self.fields.append(field)
        if declaration is not None:
            self.declared[field] = declaration
            self._pending.append((field, declaration))
            for scalar, leaf in zip(field.scalar_fields(), declaration.leaves, strict=True):
                scalar.attach(leaf, choose_node=self.settle)

    def settle(self) -> None:
        """Give all pending fields their trees."""
        with trees.first_use:
            if not self._pending:
                return
            tops = self._arranger([declaration for _, declaration in self._pending])
            placed = [pair for top in tops for pair in root.adopt(top)]
            holders = dict(placed)
            scalars = [scalar for field, _ in self._pending for scalar in field.scalar_fields()]
            if len(holders) != len(placed) or any(scalar.leaf not in holders for scalar in scalars):
                raise InternalError("an arranger must put every leaf in exactly one tree")
            for scalar in scalars:
                scalar.attach(scalar.leaf, holders[scalar.leaf])
            self._pending.clear()

    def move(self, arranger: Arranger) -> None:
        """Give the declared fields new trees, with their data. Only non-zeros activate sparse cells."""
        self.settle()
        moving = [(field, each) for field, each in self.declared.items() if each.shape]
        moving = [(field, each) for field, each in moving if not field.scalar_fields()[0].numbering]
        old = {each: (each.storage, each.placement) for field, _ in moving for each in field.scalar_fields()}
        last_in = {storage: scalar for scalar, (storage, _) in old.items()}
        self._arranger, self._pending = arranger, list(moving)
        self.settle()
        for field, _ in moving:
            with field.word_by_word():
                for scalar in field.scalar_fields():
                    storage, placement = old[scalar]
                    values = np.empty(placement.shape, placement.dtype.numpy)
                    access.to_arrays([(storage, placement)], [values])
                    if last_in[storage] is scalar:
                        # Its kernels then compile anew.
                        storage.free("the lab has moved it to another layout")
                    if values.view(np.uint8).any():  # A new tree holds zeros, so they need no kernel.
                        scalar.from_numpy(values)


@contextmanager
def arranging(arranger: Arranger, types: Mapping[int, Any] | None = None) -> Iterator[Arrangement]:
    """Fields declared with `shape=` wait until one is used or the context ends, and are arranged together."""
    arrangement = Arrangement(arranger, types)
    with workspace.using(arrangement=arrangement):
        yield arrangement
    arrangement.settle()


def next_type(written: Any) -> Any:
    """The type of the field that is being declared."""
    active = workspace.current().arrangement
    return active.types.get(len(active.fields), written) if active else written


def register(field: Field, declaration: Declaration | None) -> None:
    """Announce a new field."""
    active = workspace.current().arrangement
    arrangement = active or Arrangement(as_written)
    arrangement.add(field, declaration)
    if active is None:
        arrangement.settle()
