"""The nodes and roots from which users build SNode trees."""

import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NoReturn, Self

from labkit.base.errors import TaichiRuntimeError
from labkit.lang.core import tracing
from labkit.lang.core.diagnostics import hinted
from labkit.lang.core.unavailable import missing_attribute
from labkit.lang.fields.bitpacking import BitpackedFields, checked_word_bits, pack_array
from labkit.lang.fields.call_sites import note_placement
from labkit.lang.fields.component import Component, DerivativeKind, components_in, placed_fields, placed_twice
from labkit.lang.fields.shapes import AXIS_LETTERS, Axis, integers, is_sequence, positive_sizes
from labkit.lang.fields.trees import Draft, Tree, sparse_trees
from labkit.layouts.heap import UNBOUNDED
from labkit.layouts.nodes import BITMASKED, DYNAMIC, HASH, POINTER, NodeKind
from labkit.layouts.nodes.hash import MAX_HASH_AXES
from labkit.layouts.packing import Pack
from labkit.layouts.placement import Placement
from labkit.layouts.tree import Leaf, Node


class _Container:
    """What roots and nodes have in common."""

    def child(self, draft: Draft) -> "SNode":
        raise NotImplementedError

    def dense(self, axes: Sequence[Axis], dimensions: Any) -> "SNode":
        """Add an array of cells. One size stands for all the axes."""
        extents = self._extents(axes, dimensions)
        listed = tuple(axis.number for axis in axes) if is_sequence(dimensions) else ()
        return self.child(Draft(extents, listed_axes=listed))

    def pointer(self, axes: Sequence[Axis], dimensions: Any) -> "SNode":
        """Add an array of cells that take memory only while they are active."""
        return self.child(Draft(self._extents(axes, dimensions), kind=POINTER))

    def bitmasked(self, axes: Sequence[Axis], dimensions: Any) -> "SNode":
        """Add an array of cells, with a bit for each that says whether it is active."""
        return self.child(Draft(self._extents(axes, dimensions), kind=BITMASKED))

    def hash(self, axes: Sequence[Axis], dimensions: Any) -> "SNode":
        """Add a hash table of cells. Along axes that start here, indices outside the shape work too."""
        extents = self._extents(axes, dimensions)
        if len(self._axes() | dict(extents).keys()) > MAX_HASH_AXES:
            raise TaichiRuntimeError(f"a hash node and the nodes above it have at most {MAX_HASH_AXES} axes")
        return self.child(Draft(extents, kind=HASH))

    def dynamic(self, axis: Sequence[Axis], dimension: int, chunk_size: int | None = None) -> "SNode":
        """Add a list of at most `dimension` cells, which gets memory for `chunk_size` of them at a time."""
        extents = self._extents(axis, dimension)
        if len(extents) != 1 or extents[0][0] in self._axes():
            raise TaichiRuntimeError("a dynamic node has one axis, which no node above it may use")
        capacity = extents[0][1]
        if capacity > UNBOUNDED:
            raise TaichiRuntimeError(f"a dynamic node holds at most {UNBOUNDED} cells, not {capacity}")
        # Near the square root, neither a list's table of chunks nor its first chunk is large.
        default = max(16, 1 << (capacity.bit_length() + 1) // 2)
        (chunk,) = positive_sizes(default if chunk_size is None else chunk_size)
        return self.child(Draft(extents, kind=DYNAMIC, chunk=min(chunk, capacity)))

    def lazy_grad(self) -> None:
        """Give a `grad` to every float field below, unless its tree is in use already."""
        self._place_lazily("grad")

    def lazy_dual(self) -> None:
        """As `lazy_grad`, for `dual`."""
        self._place_lazily("dual")

    def _place_lazily(self, kind: DerivativeKind) -> None:
        for scalar in list(placed_fields.values()):
            derivative = scalar.derivative_field(kind) if scalar.is_open else None
            if derivative is not None and not derivative.is_placed and self in _ancestors(scalar.node):
                scalar.node.hold(derivative, replace(scalar.leaf, name=derivative.name))

    def quant_array(self, axes: Sequence[Axis], dimensions: Any, max_num_bits: int) -> "SNode":
        """Add an array of cells that all lie in one word, for one field of a quantized type."""
        return QuantArray(self.dense(axes, dimensions), max_num_bits)

    def bit_array(self, axes: Sequence[Axis], dimensions: Any, num_bits: int) -> "SNode":
        return self.quant_array(axes, dimensions, num_bits)

    def bit_struct(self, num_bits: int) -> "BitStruct":
        """Add a word to each cell, for fields of quantized types."""
        return BitStruct(self if isinstance(self, SNode) else self.child(Draft(())), num_bits)

    def _axes(self) -> set[int]:
        return set()

    def _extents(self, axes: Sequence[Axis], dimensions: Any) -> tuple[tuple[int, int], ...]:
        if not isinstance(axes, Sequence) or not all(isinstance(axis, Axis) for axis in axes):
            raise TypeError(f"the axes of a node are written like `ti.ij` or `ti.axes(0, 1)`, not {axes!r}")
        sizes = positive_sizes(dimensions, len(axes))
        sizes = sizes * len(axes) if len(sizes) == 1 else sizes
        if len(sizes) != len(axes) or len(set(axes)) != len(axes):
            raise TaichiRuntimeError(f"a node needs one size for each of its distinct axes, not {sizes}")
        return tuple(sorted(zip((axis.number for axis in axes), sizes, strict=True)))

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            raise missing_attribute(type(self).__name__, name)


class SNode(_Container):
    def __init__(self, tree: Tree, draft: Draft, above: "SNode | Root") -> None:
        self.tree, self._draft, self._above = tree, draft, above

    def child(self, draft: Draft) -> "SNode":
        self.tree.require_open()
        lists = {axis for above in self._path() if above.kind.is_list for axis, _ in above.extents}
        if lists & dict(draft.extents).keys():
            raise TaichiRuntimeError("no other node on its path may use the axis of a dynamic node")
        self._draft.children.append(draft)
        return SNode(self.tree, draft, self)

    def morton(self, enabled: bool = True) -> Self:
        """Store this node's cells in Z-order."""
        self.tree.require_open()
        if not self.kind.has_fixed_order:
            raise TaichiRuntimeError(
                f"the cells of a {self.kind} node have no fixed order, so no Z-order either"
            )
        self._draft.morton = enabled
        return self

    def place(self, *fields: Any, offset: Any = None, shape: Any = None) -> Self:
        """Put fields in each cell of this node. With an `offset`, their indices start there.

        With a `shape`, they end there, and the node's further cells are padding that nothing sees.
        """
        self.tree.require_open()
        scalars = list(components_in(fields))
        if len(set(scalars)) != len(scalars) or any(scalar.is_placed for scalar in scalars):
            raise placed_twice()
        ndim = len(self.shape)
        origin = (0,) * ndim if offset is None else integers("offsets", offset, ndim)
        if len(origin) != ndim:
            raise TaichiRuntimeError(f"the offset {origin} does not fit a field of shape {self.shape}")
        sizes = self.shape if shape is None else positive_sizes(shape, ndim)
        if len(sizes) != ndim or any(map(operator.gt, sizes, self.shape)):
            raise TaichiRuntimeError(f"a field of shape {sizes} does not fit a node of shape {self.shape}")
        for scalar in scalars:
            leaf = Leaf(scalar.dtype, sizes, origin, scalar.name, unbounded=shape is None, slot=scalar.slot)
            self.hold(scalar, leaf)
        note_placement(fields, self._path(), shape)
        return self

    def hold(self, scalar: Component, leaf: Leaf) -> None:
        self._draft.children.append(leaf)
        scalar.attach(leaf, self)

    def _path(self) -> list[Draft]:
        return [*(self._above._path() if isinstance(self._above, SNode) else []), self._draft]

    @property
    def shape(self) -> tuple[int, ...]:
        """The cells of this node and those above it, along each axis that they use."""
        extents = [extent for draft in self._path() for extent in draft.extents]
        return tuple(math.prod(n for a, n in extents if a == axis) for axis in sorted(dict(extents)))

    def _axes(self) -> set[int]:
        return {axis for draft in self._path() for axis, _ in draft.extents}

    @property
    def kind(self) -> NodeKind:
        return self._draft.kind

    @property
    def description(self) -> Node:
        """The immutable `Node` for this node. Asking for it closes the tree to new fields."""
        self.tree.close()
        return self._draft.finished

    @property
    def cells(self) -> Placement:
        """The layout of a field that has one value in each cell of this node."""
        return self.tree.layout.cells[self.description]

    def leaves(self) -> list[Leaf]:
        """The scalar fields in this node and below it."""
        return self.description.leaves()

    def deactivate_all(self) -> None:
        """Deactivate every cell of this node and of those below it."""
        tracing.require_python_scope("`deactivate_all`", "loop over the node and call `ti.deactivate`")
        self.tree.deactivate_all(self.description)

    def parent(self, n: int = 1) -> Any:
        return self._above.parent(n - 1) if n > 0 else self

    def __repr__(self) -> str:
        steps = (f"{d.kind}({_as_arguments(d.extents)}){'.morton()' * d.morton}" for d in self._path())
        return ".".join([repr(self.parent(len(self._path()))), *steps])


class BitStruct:
    """`bit_struct`, the older form of `BitpackedFields`: a word in each cell of a node."""

    def __init__(self, node: SNode, num_bits: int) -> None:
        self._node, self._word = node, BitpackedFields(num_bits)

    def place(self, *fields: Any, offset: Any = None, shared_exponent: bool = False) -> Self:
        self._node.tree.require_open()
        self._word.add(list(components_in(fields)), shared_exponent=shared_exponent)
        self._node.place(*fields, offset=offset)
        return self


class QuantArray(SNode):
    """A node whose cells together take one word."""

    def __init__(self, node: SNode, max_num_bits: int) -> None:
        vars(self).update(vars(node))
        self._pack = Pack(checked_word_bits(max_num_bits), is_array=True)

    def place(self, *fields: Any, offset: Any = None, shape: Any = None) -> Self:
        self.tree.require_open()
        scalars = list(components_in(fields))
        if len(scalars) + len(self._draft.children) > 1:
            problem = "a `quant_array` holds one scalar field"
            raise TaichiRuntimeError(hinted(problem, "give each field or component an array of its own"))
        pack_array(scalars, self._pack, math.prod(n for _, n in self._draft.extents))
        return super().place(*fields, offset=offset, shape=shape)

    def child(self, draft: Any) -> NoReturn:
        raise TaichiRuntimeError("a `quant_array` holds one field, and no other node")

    def morton(self, enabled: bool = True) -> NoReturn:
        raise TaichiRuntimeError("the cells of a `quant_array` lie in one word, so they have no Z-order")


class Root(_Container):
    """A root, such as `ti.root`. Each of its children is a tree of its own."""

    shape = ()

    def child(self, draft: Draft) -> SNode:
        return SNode(Tree(draft, self), draft, self)

    def place(self, *fields: Any, offset: Any = None) -> Self:
        """Place fields that have no axes."""
        self.child(Draft(())).place(*fields, offset=offset)
        return self

    def parent(self, n: int = 1) -> Self | None:
        return None if n > 0 else self

    def deactivate_all(self) -> None:
        """Deactivate every cell of this root's sparse nodes."""
        tracing.require_python_scope("`deactivate_all`")
        for tree in sparse_trees():
            if tree.root() is self:
                tree.deactivate_all()

    def adopt(self, top: Node) -> Iterator[tuple[Leaf, SNode]]:
        """Make a tree from a description, and give the node that holds each leaf."""
        return _adopt(self, top)

    def __repr__(self) -> str:
        return "ti.root"


def _as_arguments(extents: Sequence[tuple[int, int]]) -> str:
    """A node's axes and sizes as a program gives them, such as `ti.ij, (4, 6)`."""
    numbers, sizes = [axis for axis, _ in extents], tuple(size for _, size in extents)
    has_name = numbers and numbers == sorted(numbers) and numbers[-1] < len("ijkl")
    axes = "".join(AXIS_LETTERS[axis] for axis in numbers) if has_name else f"axes({str(numbers)[1:-1]})"
    return f"ti.{axes}, {sizes[0] if len(sizes) == 1 else sizes}"


def _adopt(above: _Container, node: Node) -> Iterator[tuple[Leaf, SNode]]:
    draft = Draft(node.extents, node.morton, node.kind, node.chunk)
    snode = above.child(draft)
    for child in node.children:
        if isinstance(child, Leaf):
            draft.children.append(child)
            yield child, snode
        else:
            yield from _adopt(snode, child)


def _ancestors(node: Root | SNode | None) -> Iterator[_Container]:
    while node is not None:
        yield node
        node = node.parent()


class SNodeTree:
    """The trees of a finalized `FieldsBuilder`."""

    def __init__(self, trees: list[Tree]) -> None:
        self._trees: list[Tree] | None = trees

    @property
    def destroyed(self) -> bool:
        return self._trees is None

    def destroy(self) -> None:
        """Free the memory of the fields now, with the kernels that were compiled for them."""
        if self._trees is None:
            raise TaichiRuntimeError("this SNode tree has been destroyed already")
        for tree in self._trees:
            tree.destroy()
        self._trees = None


class FieldsBuilder(Root):
    """A root whose fields can be destroyed together."""

    def __init__(self) -> None:
        self._trees: list[Tree] | None = []

    @property
    def finalized(self) -> bool:
        return self._trees is None

    def _open_trees(self) -> list[Tree]:
        if self._trees is None:
            raise TaichiRuntimeError(hinted("this FieldsBuilder is finalized", "make a new one"))
        return self._trees

    def child(self, draft: Draft) -> SNode:
        snode = super().child(draft)
        self._open_trees().append(snode.tree)
        return snode

    def finalize(self, raise_warning: bool = True) -> SNodeTree:
        trees, self._trees = self._open_trees(), None
        for tree in trees:
            tree.close()
        return SNodeTree(trees)

    def __repr__(self) -> str:
        return "FieldsBuilder()"
