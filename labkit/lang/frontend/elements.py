"""The elements of a mesh inside a kernel, and the loops over them.

All becomes plain loads of index tables. A mesh-for runs over ids; `passes/patches` may put it in patch order.
"""

import ast
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn, TypeGuard

from labkit.base.errors import OutOfRangeError, TaichiIndexError, TaichiSyntaxError, TaichiTypeError
from labkit.base.scalars import i32
from labkit.compiler.ir.int_info import constant
from labkit.compiler.ir.ops import Op, Slot
from labkit.compiler.ir.places import Neighbourhood, Patches
from labkit.lang.core import tracing
from labkit.lang.core.diagnostics import hinted
from labkit.lang.fields import cells
from labkit.lang.fields.numbering import Numbering
from labkit.lang.guards.recorder import Guards
from labkit.lang.meshes.mesh import ElementSet
from labkit.lang.values.arithmetic import Expr
from labkit.lang.values.components import integer_index
from labkit.lang.values.references import Local, Reference
from labkit.layouts.meshes.topology import KINDS

_OWN_ROW = "own row"


class Element:
    """A mesh element, given by its id or its slot. `loop` is the mesh-for that visits it, if any.

    `owner` is the set through which the kernel reached the mesh.
    """

    def __init__(
        self, owner: ElementSet, kind: int, number: Op, *, is_slot: bool, loop: "MeshFor | None" = None
    ) -> None:
        self.owner, self.state, self.kind, self.loop = owner, owner._state, kind, loop
        self._number, self._is_slot = number, is_slot

    @property
    def numbering(self) -> Numbering:
        return self.state.tables.numbering(self.kind)

    def id(self) -> Op:
        return self.numbering.id_of(self._number) if self._is_slot else self._number

    def slot(self) -> Op:
        return self._number if self._is_slot else self.numbering.slot_of(self._number)

    def member(self, guards: Guards, name: str) -> Any:
        """An element's id, its neighbours of one kind, or the field of an attribute."""
        if name == "id":
            return Expr(self.id())
        if name in KINDS:
            return Neighbours(self, KINDS.index(name))
        field = self.state.attribute(self.kind, name)
        guards.attribute(self.owner, "_state", self.state)
        guards.attribute(self.state, "attributes", self.state.attributes)
        guards.item(self.state.attributes, f"{KINDS[self.kind]}.{name}", field)
        return field

    def mapped(self, function: Callable[[Op], Op]) -> "Element":
        """The element whose slot is a function of this one's."""
        return Element(self.owner, self.kind, function(self.slot()), is_slot=True)

    def is_like(self, other: object) -> TypeGuard["Element"]:
        return isinstance(other, Element) and other.state is self.state and other.kind == self.kind

    def _compared(self, kind: str, other: object) -> Expr:
        if not self.is_like(other):
            problem = f"one of a mesh's {KINDS[self.kind]} can be compared only with another of them"
            raise TaichiTypeError(hinted(problem, "compare its `.id`"))
        return Expr(tracing.current().b.arith(kind, self.slot(), other.slot()))

    def __eq__(self, other: object) -> Any:
        return self._compared("eq", other)

    def __ne__(self, other: object) -> Any:
        return self._compared("ne", other)

    __hash__ = object.__hash__

    def __bool__(self) -> NoReturn:
        raise TaichiTypeError(hinted("an element of a mesh is neither true nor false", "test its `.id`"))

    def __repr__(self) -> str:
        return f"<one of a mesh's {KINDS[self.kind]}>"


class ElementVariable(Reference):
    """A name that is given one element after another."""

    dtype = i32

    def __init__(self, name: str, first: Element) -> None:
        self._first, self._slot = first, Local(name, first.slot())

    def load(self) -> Element:
        slot = self._slot.load().op
        return self._first if slot is self._first.slot() else self._first.mapped(lambda _: slot)

    def store(self, value: Any) -> None:
        if not self._first.is_like(value):
            problem = (
                f"this variable holds one of a mesh's {KINDS[self._first.kind]}, and takes no other value"
            )
            raise TaichiTypeError(hinted(problem, "choose another name"))
        self._slot.write(value.slot())

    def atomic(self, kind: str, value: Any) -> NoReturn:
        raise TaichiTypeError(hinted("an element of a mesh is not a number", "use its `.id`"))


def held(name: str, element: Element, function: ast.FunctionDef) -> Element | ElementVariable:
    """Assigning an element's attributes does not change it, so most names need no variable."""
    bound = (
        node.arg if isinstance(node, ast.arg) else node.id
        for node in ast.walk(function)
        if isinstance(node, ast.arg) or (isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store))
    )
    return ElementVariable(name, element) if list(bound).count(name) > 1 else element


def _checked_position(index: Any, size: int | Op, what: str) -> Op:
    """An index into a mesh's table. If it is out of range, the kernel stops."""
    b, at = tracing.current().b, cells.index_op(integer_index(index))
    if isinstance(size, int) and constant(at) is not None and type(index) is not Expr:
        if not 0 <= index < size:
            raise TaichiIndexError(f"index {index} is out of range: there are {size} {what}")
        return at
    count, position = b.const(size, i32) if isinstance(size, int) else size, b.cast(at, i32)
    inside = b.all([b.within(at, 0, i32.max), b.arith("lt", position, count)])
    message = ("index ", Slot(at.dtype), " is out of range: there are ", Slot(i32), f" {what}")
    b.check(inside, OutOfRangeError, message, [at, count], hint="test the index first")
    return position


class Neighbours:
    """`c.verts` and the like. Where every element has equally many, `size` is known while compiling."""

    def __init__(self, source: Element, kind: int) -> None:
        source.state.require(kind)
        self._source, self._kind = source, kind
        self._tables = source.state.tables.relation(source.kind, kind)
        if source.loop:
            source.loop.reached[kind] = None

    @property
    def size(self) -> int | Expr:
        if self._tables.starts is None:
            return self._tables.targets.shape[1]
        begin, end = self.bounds()
        return Expr(tracing.current().b.sub(end, begin))

    def bounds(self) -> tuple[Op, Op]:
        b, starts = tracing.current().b, self._tables.starts
        if starts is None:
            return b.const(0, i32), b.const(self._tables.targets.shape[1], i32)
        slot = self._source.slot()
        return starts.load(slot), starts.load(b.add(slot, 1))

    def at(self, entry: Op) -> Element:
        """The neighbour at `entry`, which must be inside `bounds`."""
        source, tables = self._source, self._tables
        indices = [entry] if tables.starts else [source.slot(), entry]
        slot = tracing.current().b.load(tables.targets.place(_OWN_ROW if source.loop else ""), indices)
        return Element(source.owner, self._kind, slot, is_slot=True)

    @contextmanager
    def visiting(self, entry: Op) -> Iterator[Element]:
        yield self.at(entry)

    def __getitem__(self, index: Any) -> Element:
        if isinstance(index, slice):
            raise TaichiSyntaxError(hinted("the neighbours of an element cannot be sliced", "index them"))
        size = self.size
        position = _checked_position(index, size.op if isinstance(size, Expr) else size, KINDS[self._kind])
        return self.at(tracing.current().b.add(self.bounds()[0], position))

    def __len__(self) -> int:
        size = self.size
        return self._refuse_unrolling() if isinstance(size, Expr) else size

    def __iter__(self) -> Iterator[Element]:
        return iter([self[index] for index in range(len(self))])

    def __getattr__(self, name: str) -> NoReturn:
        problem = f"the neighbours of an element have a `size`, but no `{name}`"
        raise AttributeError(hinted(problem, "index them, or loop over them"))

    def __repr__(self) -> str:
        return f"<the {KINDS[self._kind]} of {self._source!r}>"

    def _refuse_unrolling(self) -> NoReturn:
        name = KINDS[self._kind]
        problem = f"how many {name} each of these {KINDS[self._source.kind]} has is known only at run time"
        raise TaichiTypeError(hinted(problem, f"use `.{name}.size`, or loop with a plain `for`"))


class Enumerated:
    """`enumerate(c.verts)`, which a plain `for` can take as well as `ti.static`."""

    def __init__(self, neighbours: Neighbours, start: Any) -> None:
        self.neighbours, self._start = neighbours, integer_index(start)

    def count_at(self, entry: Op) -> Any:
        return Expr(entry) - Expr(self.neighbours.bounds()[0]) + self._start

    def __iter__(self) -> Iterator[tuple[Any, Element]]:
        return iter([(self._start + at, element) for at, element in enumerate(self.neighbours)])


def enumerated(iterable: Any, start: Any = 0) -> Any:
    return Enumerated(iterable, start) if isinstance(iterable, Neighbours) else enumerate(iterable, start)


def element_of(elements: ElementSet, index: Any) -> Element:
    """`mesh.verts[index]`."""
    elements._state.require(elements._kind)
    position = _checked_position(index, len(elements), KINDS[elements._kind])
    return Element(elements, elements._kind, position, is_slot=False)


class MeshFor:
    """A loop over all the elements of one kind. `reached` has the kinds of its element's neighbours."""

    def __init__(self, elements: ElementSet) -> None:
        elements._state.require(elements._kind)
        self._elements, self._kind = elements, elements._kind
        self.reached: dict[int, None] = {}

    def bounds(self) -> tuple[Op, Op]:
        b = tracing.current().b
        return b.const(0, i32), b.const(len(self._elements), i32)

    @contextmanager
    def visiting(self, index: Op) -> Iterator[Element]:
        trace = tracing.current()
        is_outermost = trace.nesting == 1
        element = Element(
            self._elements, self._kind, index, is_slot=False, loop=self if is_outermost else None
        )
        outer, trace.patch_index = trace.patch_index, lambda: element.numbering.owners.load(element.id())
        yield element
        trace.patch_index = outer

    def patches(self) -> Patches:
        """Build the halos, and add their tables to the kernel. Call this after the loop's body."""
        tables, neighbourhoods = self._elements._state.tables, []
        for kind in self.reached:
            relation, numbering = tables.relation(self._kind, kind), tables.numbering(kind)
            places = relation.targets.place(_OWN_ROW), numbering.ids_place(), numbering.starts.place()
            neighbourhoods.append(Neighbourhood(*places, *(table.place() for table in relation.halo)))
        own = tables.numbering(self._kind)
        return Patches(own.starts.place(), own.largest_patch, tuple(neighbourhoods))


def mesh_patch_idx() -> Expr:
    """The patch that owns the element of the innermost mesh-for."""
    patch_index = tracing.current("`ti.mesh_patch_idx`").patch_index
    if patch_index is None:
        raise TaichiSyntaxError("`ti.mesh_patch_idx` can only be used inside a loop over a mesh's elements")
    return Expr(patch_index())
