"""What kernels can ask of sparse nodes, and do to them.

A node's cells and lists count from 0, whatever the offsets of the fields in it.
"""

from collections.abc import Sequence
from typing import Any

from labkit.base.errors import OutOfRangeError, TaichiTypeError
from labkit.base.scalars import i32, i64, u1, void
from labkit.compiler.ir import ops
from labkit.compiler.ir.messages import listed
from labkit.compiler.ir.ops import Op
from labkit.compiler.ir.places import FieldPlace
from labkit.compiler.passes.indexing import in_range
from labkit.lang.core import tracing
from labkit.lang.core.diagnostics import counted, hinted
from labkit.lang.fields.cells import flattened, index_ops, places_of
from labkit.lang.fields.component import placed_fields
from labkit.lang.fields.field import Field, PlacedNode
from labkit.lang.fields.snode import SNode
from labkit.lang.fields.trees import sparse_trees
from labkit.lang.values.arithmetic import Expr
from labkit.lang.values.matrix import ARRAY_LIKE, Matrix, assemble
from labkit.lang.values.references import Cell, loaded
from labkit.lang.values.struct import Struct, members_of


def _node(what: str, node: Any) -> SNode:
    """A field stands for the node that holds it."""
    if isinstance(node, PlacedNode):
        node = node.field
    if isinstance(node, Field):
        node = node.scalar_fields()[0].node
    if not isinstance(node, SNode):
        hint = "pass what `pointer`, `bitmasked`, `dynamic` or `hash` returned, or `x.parent()`"
        raise TaichiTypeError(hinted(f"`ti.{what}` takes an SNode, not `{type(node).__name__}`", hint))
    return node


def _shifted(indices: Sequence[Op], distances: Sequence[int]) -> tuple[Op, ...]:
    b = tracing.current().b
    return tuple(
        b.add(b.cast(index, i32 if index.dtype.max <= i32.max else i64), distance) if distance else index
        for index, distance in zip(indices, distances, strict=True)
    )


def _origin(given: Any) -> tuple[int, ...]:
    """Where the indices of a field or a node start."""
    if isinstance(given, SNode):
        return given.cells.origin
    field = given.field if isinstance(given, PlacedNode) else given.scalar_fields()[0]
    return tuple(field.placement.origin)


def _cell(what: str, given: Any, indices: Any) -> tuple[FieldPlace, tuple[Op, ...]]:
    """The cells of a node, and the position of one. With a field, the indices are the field's."""
    node = _node(what, given)
    place = tracing.current(f"`ti.{what}`").place(node.description, node.tree, f"{node.kind} node")
    return place, _shifted(index_ops(indices, place.ndim, place.name), [-low for low in _origin(given)])


def is_active(node: Any, indices: Any) -> Expr:
    """Whether a cell of the node, in the node's own coordinates, is active."""
    (place, at), b = _cell("is_active", node, indices), tracing.current().b
    return Expr(
        b.emit(ops.IsActive(u1, at, place=place)) if place.layout.is_sparse else in_range(b, place, at)
    )


def activate(node: Any, indices: Any) -> None:
    """Activate a cell of the node, and the cells above it."""
    place, at = _cell("activate", node, indices)
    if place.layout.is_sparse:
        tracing.current().b.emit(ops.Activate(void, at, place=place))


def deactivate(node: Any, indices: Any) -> None:
    """Deactivate a cell of the node with all below it. For a dynamic node, empty one list."""
    kind = _node("deactivate", node).kind
    if kind.is_list:
        _list("deactivate", node, indices).deactivate()
        return
    if not kind.is_sparse:
        hint = "deactivate the sparse node above it, with indices from `ti.rescale_index`"
        raise TaichiTypeError(hinted("a cell of a dense node cannot be deactivated", hint))
    place, at = _cell("deactivate", node, indices)
    tracing.current().b.emit(ops.Deactivate(void, at, place=place))


def deactivate_all_snodes() -> None:
    """Deactivate every cell of every sparse node."""
    tracing.require_python_scope("`ti.deactivate_all_snodes`")
    for tree in sparse_trees():
        tree.deactivate_all()


def no_activate(*nodes: Any) -> None:
    """In the rest of this kernel, a write to an inactive cell under these nodes is dropped."""
    tracing.current("`ti.no_activate`").exempt.update(
        leaf for node in nodes for leaf in _node("no_activate", node).leaves()
    )


def rescale_index(a: Any, b: Any, I: Any) -> Any:  # noqa: E741
    """Scale indices of the field or node `a` to the shape of `b`. Offsets play no part."""
    if not all(isinstance(each, Field | SNode | PlacedNode) for each in (a, b)):
        raise TaichiTypeError("the first two arguments of `ti.rescale_index` are fields or SNodes")
    indices = flattened(loaded(I))
    for axis, (source, target) in enumerate(zip(a.shape[: len(indices)], b.shape, strict=False)):
        indices[axis] = (
            indices[axis] // (source // target) if source > target else indices[axis] * (target // source)
        )
    return assemble((len(indices),), indices)


class DynamicList:
    """One list of a dynamic node, such as `x[i]` of a field that has the axes i and j.

    `indices` count from `origin`.
    """

    def __init__(
        self, node: SNode, members: list[FieldPlace], indices: Any, origin: tuple[int, ...], name: str
    ) -> None:
        self._members, self._name = members, name
        self._cells = tracing.current().place(node.description, node.tree, name)
        axis = self._axis = self._cells.layout.list_axis or 0
        given = flattened(indices)
        if len(given) == self._cells.ndim:
            del given[axis]
        at = index_ops(given, self._cells.ndim - 1, f"the list of {name}")
        at.insert(axis, tracing.current().b.const(origin[axis], i32))
        self._at = _shifted(at, [-low for low in origin])

    def length(self) -> Expr:
        return Expr(tracing.current().b.emit(ops.Length(i32, self._at, place=self._cells)))

    def deactivate(self) -> None:
        tracing.current().b.emit(ops.Deactivate(void, self._at, place=self._cells))

    def append(self, value: Any) -> Expr:
        """Add a cell at the end, and give the old length."""
        b, values = tracing.current().b, _entries(loaded(value))
        if len(values) != len(self._members):
            wanted = counted(len(self._members), "number")
            raise TaichiTypeError(f"a cell of `{self._name}` holds {wanted}, not {len(values)}")
        old = b.emit(ops.Append(i32, self._at, place=self._cells))
        capacity = self._cells.layout.shape[self._axis]
        others = [*self._at[: self._axis], *self._at[self._axis + 1 :]]
        where = (f"cannot append to `{self._name}` at index [", *listed(others))
        message = (*where, f"]: the list is full, with {capacity} cells")
        fits = b.within(old, 0, capacity - 1)
        b.check(fits, OutOfRangeError, message, others, hint="make the dynamic node longer", fatal=False)
        cell = [*self._at[: self._axis], old, *self._at[self._axis + 1 :]]
        for place, entry in zip(self._members, values, strict=True):
            Cell(place, _shifted(cell, place.layout.origin)).store(entry)
        return Expr(old)


def _entries(value: Any) -> list[Any]:
    if isinstance(value, Matrix):
        return list(value.entries)
    if isinstance(value, Struct):
        value = list(members_of(value).values())
    return [entry for part in value for entry in _entries(part)] if isinstance(value, ARRAY_LIKE) else [value]


def list_of(field: Field, key: Any, name: str) -> DynamicList | None:
    """What `field[key]` means if it leaves out the axis of a dynamic node: a list of the node."""
    node = field.scalar_fields()[0].node
    if not node.kind.is_list or len(flattened(key)) != len(field.shape) - 1:
        return None
    return DynamicList(node, places_of(field, name), key, _origin(node), field.name or name)


def _list(what: str, given: Any, indices: Any) -> DynamicList:
    node, trace = _node(what, given), tracing.current(f"`ti.{what}`")
    if not node.kind.is_list:
        raise TaichiTypeError(f"`ti.{what}` takes a dynamic node, not a {node.kind} one")
    tree = node.tree
    leaves = [leaf for leaf in node.leaves() if not getattr(placed_fields.get(leaf), "role", None)]
    members = [trace.place(leaf, tree, leaf.name or "list") for leaf in leaves]
    return DynamicList(node, members, indices, _origin(given), "list")


def append(node: Any, indices: Any, val: Any) -> Expr:
    return _list("append", node, indices).append(val)


def length(node: Any, indices: Any) -> Expr:
    return _list("length", node, indices).length()
