"""Where one scalar component of a field is stored, and which fields hold its derivatives."""

import itertools
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, Self

from labkit.base.errors import TaichiRuntimeError
from labkit.base.scalars import DataType
from labkit.lang.core.diagnostics import also, hinted
from labkit.lang.fields.numbering import Numbering
from labkit.layouts.packing import Slot
from labkit.layouts.placement import Placement
from labkit.layouts.tree import Leaf, TreeLayout
from labkit.runtime import workspace
from labkit.runtime.storage.memory import Storage

DerivativeKind = Literal["grad", "dual"]
DERIVATIVE_KINDS: tuple[DerivativeKind, ...] = ("grad", "dual")

placed_fields = weakref.WeakValueDictionary[Leaf, Any]()
"""Every scalar field that has been placed, in that order."""

with_cell_access = weakref.WeakSet[Any]()
"""The fields that have worked out their `cell_access`, which they forget when any field moves."""

_threads, _local = itertools.count(), threading.local()


def this_thread() -> int:
    """A number for the calling thread. Unlike its `ident`, no later thread gets it again."""
    if not hasattr(_local, "number"):
        _local.number = next(_threads)
    return _local.number  # type: ignore[no-any-return]


class _Movable:
    """The attribute `_node`, which the lab also restores directly. With no `__get__`, reading it is plain."""

    def __set__(self, component: "Component", node: Any) -> None:
        if vars(component).get("_node") is not None:
            for field in list(with_cell_access):
                with_cell_access.discard(field)
                vars(field).pop("cell_access", None)
        vars(component)["_node"] = node


class Component:
    """The part of a `ScalarField` that nodes, words and transfers need."""

    needs: Sequence[DerivativeKind] = ()
    """The derivative fields that it was declared with."""
    role: DerivativeKind | None = None
    """Which derivative it holds of another field, if any."""
    numbering: Numbering | None = None
    """Of a mesh's attribute that is stored in patch order. Its placement then goes by slot, not by id."""
    _node: Any = _Movable()
    as_declared: Placement | None = None
    """The layout that the program gave it, where an `Arrangement` may have chosen another."""

    def __init__(self, dtype: DataType, name: str = "", slot: Slot | None = None) -> None:
        self.dtype, self.name, self.slot = dtype, name, slot
        self._leaf: Leaf | None = None
        self._node = None
        self._choose_node: Callable[[], None] | None = None
        self.derivative_fields: dict[DerivativeKind, Self] = {}
        # For a derivative field: the thread that owns it, and the last tape or forward mode that used it.
        self.thread, self.mode_id = this_thread(), -1

    def attach(self, leaf: Leaf, node: Any = None, *, choose_node: Callable[[], None] | None = None) -> None:
        """Take a place in an `SNode`, or wait until the first use for `choose_node` to attach it to one."""
        self._leaf, self._node, self._choose_node = leaf, node, choose_node
        placed_fields[leaf] = self
        if self.role:
            workspace.current().gradients.add(self)

    @property
    def is_differentiable(self) -> bool:
        return self.dtype.is_float and self.role is None and self.slot is None

    def derivative_field(self, kind: DerivativeKind) -> Self | None:
        if kind not in self.derivative_fields and self.is_differentiable:
            made = self.derivative_fields[kind] = type(self)(self.dtype, self.name and f"{self.name}.{kind}")
            made.role, made.numbering = kind, self.numbering
        return self.derivative_fields.get(kind)

    @property
    def is_open(self) -> bool:
        """Whether its tree can still gain fields."""
        return self._node is None or self._node.tree.is_open

    @property
    def is_placed(self) -> bool:
        return self._leaf is not None

    @property
    def leaf(self) -> Leaf:
        if self._leaf is None:
            hint = "declare it with `shape=`, or place it, as in `ti.root.dense(ti.i, n).place(x)`"
            problem = "this field has no cells yet, because it has not been placed"
            if kind := self.role:
                problem = f"this field has no `{kind}` to hold its derivatives"
                hint = (
                    f"declare the field with `needs_{kind}=True`, as in"
                    f" `ti.field(float, shape=n, needs_{kind}=True)`;"
                    f" if you place it by hand, call `ti.root.lazy_{kind}()` after that"
                )
            raise also(TaichiRuntimeError, AttributeError)(hinted(problem, hint))
        return self._leaf

    @property
    def node(self) -> Any:
        """The `SNode` whose cells hold this field."""
        _, choose_node = self.leaf, self._choose_node  # The first raises if it is not placed.
        if choose_node:
            choose_node()
        return self._node

    @property
    def tree_layout(self) -> TreeLayout:
        return self.node.tree.layout  # type: ignore[no-any-return]

    @property
    def placement(self) -> Placement:
        return self.tree_layout.placements[self.leaf]

    @property
    def storage(self) -> Storage:
        return self.node.tree.storage  # type: ignore[no-any-return]


def components_in(fields: Sequence[Any]) -> Iterator[Component]:
    """The components of the fields in nested lists and tuples."""
    for item in fields:
        if isinstance(item, list | tuple):
            yield from components_in(item)
        elif hasattr(item, "scalar_fields"):
            yield from item.scalar_fields()
        else:
            raise ValueError(f"only fields can be placed, not {item!r}")


def placed_twice() -> TaichiRuntimeError:
    hint = "declare it without `shape=`, and place it once"
    return TaichiRuntimeError(hinted("this field has been placed already", hint))
