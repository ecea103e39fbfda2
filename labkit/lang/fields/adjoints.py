"""The companions of a float field: its `grad` and its `dual`. A field has one once that is placed."""

import itertools
import threading
import weakref
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Literal

from labkit.base.errors import TaichiRuntimeError
from labkit.lang.fields import arranging
from labkit.lang.fields.snode import Root, SNode, root
from labkit.layouts.declarations import Declaration
from labkit.layouts.tree import Leaf

if TYPE_CHECKING:
    from labkit.lang.fields.field import Field, ScalarField

Kind = Literal["grad", "dual"]
_KINDS: tuple[Kind, ...] = ("grad", "dual")

placed: "weakref.WeakValueDictionary[Leaf, ScalarField]" = weakref.WeakValueDictionary()
"""Every scalar field that has been placed, in that order."""

_declared: "weakref.WeakKeyDictionary[Field, Declaration]" = weakref.WeakKeyDictionary()
_threads, _local = itertools.count(), threading.local()


def this_thread() -> int:
    """A number for the calling thread. Unlike its `ident`, no later thread gets it again."""
    if not hasattr(_local, "number"):
        _local.number = next(_threads)
    return _local.number  # type: ignore[no-any-return]


def of(field: "Field") -> "dict[Kind, Field]":
    """The companions that a field has."""
    found = {kind: field.companion(kind) for kind in _KINDS}
    return {
        kind: each
        for kind, each in found.items()
        if each is not None and all(scalar.is_placed for scalar in each.scalar_fields())
    }


def is_companion(leaf: Leaf) -> bool:
    return leaf in placed and placed[leaf].role is not None


def request(field: "Field", *, needs_grad: bool, needs_dual: bool) -> None:
    """Note what a new field was declared with."""
    kinds: list[Kind] = [
        kind for kind, wanted in zip(_KINDS, (needs_grad, needs_dual), strict=True) if wanted
    ]
    for scalar in field.scalar_fields():
        if kinds and not scalar.is_differentiable:
            raise TaichiRuntimeError(
                f"`needs_{kinds[0]}` takes a field of plain floats, not of {scalar.quant or scalar.dtype}"
            )
        scalar.needs = kinds


def follow(field: "Field", declaration: Declaration) -> None:
    """A field has been declared with a shape. The companions that it needs are declared alike."""
    _declared[field] = declaration
    for kind in _KINDS:
        if any(kind in scalar.needs for scalar in field.scalar_fields()):
            _declare(field, kind)


def _declare(field: "Field", kind: Kind) -> None:
    companion, declared = field.companion(kind), _declared[field]
    if companion is not None and not any(scalar.is_placed for scalar in companion.scalar_fields()):
        shape, origin = declared.shape, declared.origin
        leaves = tuple(Leaf(each.dtype, shape, origin, each.name) for each in companion.scalar_fields())
        arranging.register(companion, replace(declared, leaves=leaves))


def place_lazily(container: Root | SNode, kind: Kind) -> None:
    """Give a companion to each float field below `container` whose tree is not yet in use."""
    if container is root:
        for field in list(_declared):
            if all(scalar.is_open for scalar in field.scalar_fields()):
                _declare(field, kind)
    for scalar in list(placed.values()):
        companion = scalar.companion(kind) if scalar.is_open else None
        if companion is not None and not companion.is_placed and container in _ancestors(scalar.node):
            scalar.node.hold(companion, replace(scalar.leaf, name=companion.name))


def _ancestors(node: Root | SNode | None) -> Iterator[Root | SNode]:
    while node is not None:
        yield node
        node = node.parent()
