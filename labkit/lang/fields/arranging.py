"""Chooses the trees of fields that are declared with `shape=`, and moves dense fields to other trees."""

import copy
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from labkit.base.errors import InternalError
from labkit.lang.fields import snode, trees
from labkit.lang.fields.component import DerivativeKind, placed_fields
from labkit.lang.fields.field import Field, ScalarField
from labkit.lang.values import batched_writes
from labkit.layouts.declarations import Arranger, Declaration, as_written
from labkit.layouts.placement import Placement
from labkit.layouts.tree import Leaf, Node
from labkit.runtime import workspace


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
    """Records the fields that are made while it is current, and lets an `Arranger` choose their trees.

    `fields` lists them in order, and `declared` those made with `shape=`. For each component that
    `move` was given, `moved` has the arranger and its old placement. `types` replaces the types that some
    fields are declared with, by their positions in `fields`.
    """

    def __init__(self, arranger: Arranger, types: Mapping[int, Any] | None = None) -> None:
        self.types = types or {}
        self.fields: list[Field] = []
        self.declared: dict[Field, Declaration] = {}
        self.moved: dict[ScalarField, tuple[Arranger, Placement]] = {}
        self._arranger = arranger
        self._pending: dict[Declaration, Sequence[ScalarField]] = {}

    def add(self, field: Field, declaration: Declaration | None) -> None:
        self.fields.append(field)
        if declaration is not None:
            self.declared[field] = declaration
            self._pending[declaration] = field.scalar_fields()
            for scalar, leaf in zip(field.scalar_fields(), declaration.leaves, strict=True):
                scalar.attach(leaf, choose_node=self.settle)
                extents = [(axis, declaration.shape[axis]) for axis in declaration.order]
                scalar.as_declared = Placement.plain(
                    scalar.dtype, declaration.shape, declaration.origin, extents
                )

    def settle(self) -> None:
        """Give all pending fields their trees."""
        with trees.first_use:
            if self._pending:
                _attach(self._pending.values(), self._arranger(list(self._pending)))
                self._pending.clear()

    def move(self, scalars: Sequence[ScalarField], arranger: Arranger) -> None:
        """Give dense fields new trees and copy their data there. Only non-zeros activate sparse cells.

        The other fields in their old trees move as well, to trees that lack the gaps. Kernels that were
        compiled before still use the old trees, so the caller must switch to a new `Config`.
        """
        moved = {scalar.leaf for scalar in scalars}
        old_trees = dict.fromkeys(scalar.tree_layout.root for scalar in scalars)
        remains = [tree for old in old_trees if (tree := old.without(moved))]
        others = [placed_fields[leaf] for tree in remains for leaf in tree.leaves() if leaf in placed_fields]
        sources = {scalar: copy.copy(scalar) for scalar in (*scalars, *others)}
        self.moved |= {scalar: (arranger, scalar.placement) for scalar in scalars}
        for scalar in scalars:
            scalar.as_declared = scalar.as_declared or scalar.placement
        _attach([list(sources)], [*arranger(declarations_of(scalars)), *remains])
        by_word: dict[object, list[ScalarField]] = {}
        for scalar in sources:
            by_word.setdefault(scalar.slot.pack if scalar.slot else scalar, []).append(scalar)
        for members in by_word.values():
            with batched_writes.together():
                for scalar in members:
                    values = sources.pop(scalar).to_numpy()  # An old tree is freed with its last source.
                    if values.reshape(-1).view(np.uint8).any():  # A new tree holds zeros already.
                        scalar.from_numpy(values)


def _attach(groups: Iterable[Sequence[ScalarField]], tops: Sequence[Node]) -> None:
    placed = [pair for top in tops for pair in root.adopt(top)]
    nodes, scalars = dict(placed), [scalar for group in groups for scalar in group]
    if len(nodes) != len(placed) or any(scalar.leaf not in nodes for scalar in scalars):
        raise InternalError("an arranger must put every leaf in exactly one tree")
    for scalar in scalars:
        scalar.attach(scalar.leaf, nodes[scalar.leaf])


def declarations_of(scalars: Iterable[ScalarField]) -> list[Declaration]:
    """Describes where dense fields lie now, with one declaration for those that share a node and a shape."""
    groups: dict[object, list[ScalarField]] = {}
    for scalar in scalars:
        groups.setdefault((scalar.node.description, scalar.shape), []).append(scalar)
    return [
        Declaration.of(group[0].placement, tuple(scalar.leaf for scalar in group))
        for group in groups.values()
    ]


def why_immovable(field: Field) -> str:
    """Why `Arrangement.move` cannot take a placed field. Empty if it can."""
    for scalar in field.scalar_fields():
        if not scalar.shape:
            return "it has only one cell"
        if scalar.tree_layout.heap:
            return "its tree has sparse nodes"
        if scalar.numbering:
            return "it is a mesh's attribute that is stored in patch order"
        if scalar.slot and scalar.slot.pack.bits:
            return "it is packed into words by hand"
    return ""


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
    """Add a new field to the current arrangement. Without one, it is placed as written."""
    active = workspace.current().arrangement
    arrangement = active or Arrangement(as_written)
    arrangement.add(field, declaration)
    if active is None:
        arrangement.settle()
