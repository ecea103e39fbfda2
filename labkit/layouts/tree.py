"""SNode trees as descriptions, and the sizes and offsets that follow from them."""

import functools
import itertools
import math
from collections.abc import Container
from dataclasses import dataclass, replace

from labkit.base.errors import TaichiRuntimeError
from labkit.base.scalars import DataType, u8
from labkit.layouts.heap import BATCH_WORKERS, MAX_RECORDS, MAX_UNITS, UNIT_BYTES, Heap, units
from labkit.layouts.nodes import DENSE, NodeKind, SparseNode
from labkit.layouts.nodes.kind import Nested
from labkit.layouts.packing import Pack, Packing, Slot, Word, word_of
from labkit.layouts.placement import Level, Placement

# Blocks that a loop frees are reused only after it, so a heap has this share of the limit to spare.
_SLACK_SHARE = 48


@dataclass(frozen=True, eq=False)
class Leaf:
    """One scalar field. `shape` hides padding; without it the field fills the nodes above it.

    Under a hash node, an `unbounded` field also takes indices outside its shape. A quantized field
    has a `slot`, and its `dtype` is the compute type.
    """

    dtype: DataType
    shape: tuple[int, ...] | None = None
    origin: tuple[int, ...] | None = None
    name: str = ""
    unbounded: bool = False
    slot: Slot | None = None


@dataclass(frozen=True, eq=False)
class Node:
    """An array of cells, each holding the children one after another.

    `extents` holds (axis, cells along it), from the slowest in memory to the fastest. A dynamic node has
    one axis, and gets memory for `chunk` cells at a time.
    """

    extents: tuple[tuple[int, int], ...]
    children: tuple["Node | Leaf", ...]
    morton: bool = False
    kind: NodeKind = DENSE
    chunk: int = 1

    def leaves(self) -> list[Leaf]:
        return [
            leaf
            for child in self.children
            for leaf in (child.leaves() if isinstance(child, Node) else [child])
        ]

    def without(self, leaves: Container[Leaf]) -> "Node | None":
        """This tree without these leaves, and without the nodes that are then empty."""
        kept = (child.without(leaves) if isinstance(child, Node) else child for child in self.children)
        children = tuple(child for child in kept if child is not None and child not in leaves)
        return replace(self, children=children) if children else None

    @functools.cached_property
    def words(self) -> list[tuple[Word, list[Leaf]]]:
        """The words among the children, each with the leaves that are its members."""
        packs: dict[Pack, dict[Leaf, Slot]] = {}
        for child in self.children:
            if isinstance(child, Leaf) and child.slot:
                packs.setdefault(child.slot.pack, {})[child] = child.slot
        return [
            (word_of(list(slots.values()), self.cells if pack.is_array else 1), list(slots))
            for pack, slots in packs.items()
        ]

    @property
    def is_quant_array(self) -> bool:
        """Whether all its cells lie in one word. Its kind is then dense."""
        return any(isinstance(c, Leaf) and c.slot and c.slot.pack.is_array for c in self.children)

    @property
    def cells(self) -> int:
        """The cells that are stored. Z-order pads each axis to a power of two."""
        if self.morton:
            return math.prod(n and 1 << (n - 1).bit_length() for _, n in self.extents)
        return math.prod(n for _, n in self.extents)


@dataclass(frozen=True)
class TreeLayout:
    """`cells` has for each node the layout of a field with one value in each of its cells.

    With a `heap`, `nbytes` is address space, of which only the used parts take memory.
    """

    root: Node
    nbytes: int
    placements: dict[Leaf, Placement]
    cells: dict[Node, Placement]
    heap: Heap | None = None


def lay_out(root: Node, most_heap_bytes: int = 1 << 32) -> TreeLayout:
    """Give every leaf its place. Members keep their declared order and their natural alignment."""
    sizes = _Sizes(root)
    records = sum(node.kind.records for node in _nodes(root))
    if not records:
        placer = _Placer(sizes, None)
        placer.place(root, (), 0)
        return TreeLayout(root, sizes.container(root), placer.placements, placer.cells)
    if records > MAX_RECORDS:
        raise TaichiRuntimeError(f"a tree has at most {MAX_RECORDS} sparse nodes; a hash node counts as two")
    zeros = max(units(sizes.block(node)) if node.kind.allocates else 1 for node in _nodes(root))
    own_units = units(8 * (1 + records))  # Whole cache lines for each worker.
    first = zeros + 1 + records + BATCH_WORKERS * own_units
    batches = range(zeros + 1 + records, first, own_units)
    start = first + units(sizes.container(root))
    # Lists always have room, or a tree that is full could not be emptied. Each grows by doubling.
    axes = len({axis for node in _nodes(root) for axis, _ in node.extents})
    list_share = sum(16 * (axes + 1) / sizes.least_listed(node) for node in _nodes(root))
    affordable = int(most_heap_bytes / (1 + list_share))
    full = sizes.most_blocks(root)
    blocks = units(min(full and 2 * full + affordable // _SLACK_SHARE, affordable))
    lists = math.ceil(list_share * (blocks + start)) + 4 * (axes + 1) * records
    heap = Heap(zeros, batches, start, start + blocks + lists, blocks, list_share)
    if heap.end > MAX_UNITS:
        raise MemoryError(
            f"a sparse tree spans at most {MAX_UNITS * UNIT_BYTES >> 30} GiB; use pointer nodes"
        )
    placer = _Placer(sizes, heap)
    placer.place(root, (), first * UNIT_BYTES)
    return TreeLayout(root, heap.nbytes, placer.placements, placer.cells, heap)


def _nodes(node: Node) -> list[Node]:
    return [node, *(below for child in node.children if isinstance(child, Node) for below in _nodes(child))]


def _aligned(offset: int, alignment: int) -> int:
    return offset + -offset % alignment


class _Sizes:
    """The sizes and alignments of one tree's cells and containers, in bytes."""

    def __init__(self, root: Node) -> None:
        self.root = root
        self.cell = functools.cache(self._cell)
        words = [each for node in _nodes(root) for each in node.words]
        self.packings = {leaf: Packing(word, n) for word, leaves in words for n, leaf in enumerate(leaves)}
        self.first_members = {leaf: leaves[0] for _, leaves in words for leaf in leaves}

    def alignment(self, item: Node | Leaf) -> int:
        """The alignment in bytes, which for a leaf is also its size."""
        if isinstance(item, Leaf):
            return self.packings[item].word.bits // 8 if item.slot else item.dtype.nbytes
        return 4 if item.kind.allocates else max(self.cell_alignment(item), 4 * item.kind.is_sparse)

    def cell_alignment(self, node: Node) -> int:
        return max(map(self.alignment, node.children), default=1)

    def _cell(self, node: Node) -> tuple[list[int], int]:
        """The offset of each child in a cell, and the size of the cell."""
        offsets: dict[Node | Leaf, int] = {}
        end = 0
        for child in node.children:
            if isinstance(child, Leaf) and self.first_members.get(child) in offsets:
                offsets[child] = offsets[self.first_members[child]]
                continue
            offsets[child] = _aligned(end, self.alignment(child))
            end = offsets[child] + (
                self.alignment(child) if isinstance(child, Leaf) else self.container(child)
            )
        return list(offsets.values()), _aligned(max(end, 1), self.cell_alignment(node))

    def block(self, node: Node) -> int:
        return self.cell(node)[1] * node.chunk

    def slots(self, node: Node) -> int:
        return node.kind.slots(-(-node.cells // node.chunk), node is self.root)

    def table(self, node: Node) -> int:
        return node.kind.table_byte(node.cells * self.cell(node)[1])

    def container(self, node: Node) -> int:
        if not node.kind.is_sparse:
            return (1 if node.is_quant_array else node.cells) * self.cell(node)[1]
        return self.table(node) + 4 * self.slots(node)

    def least_listed(self, node: Node) -> float:
        """The fewest bytes that each entry in the node's lists stands for."""
        return max(self.block(node), UNIT_BYTES) if node.kind.is_listed(self.block(node)) else math.inf

    def most_blocks(self, node: Node) -> int:
        """The bytes that one container and all below it can take from the heap."""
        if node.kind.has_keys and any(leaf.unbounded for leaf in node.leaves()):
            return 1 << 62
        below = sum(self.most_blocks(child) for child in node.children if isinstance(child, Node))
        own = UNIT_BYTES * (units(self.block(node)) * node.kind.allocates + node.kind.entry_units)
        return -(-node.cells // node.chunk) * (own + node.chunk * below)


class _Placer:
    """Walks a tree, and records the placement of each leaf and of each node's cells."""

    def __init__(self, sizes: _Sizes, heap: Heap | None) -> None:
        self.sizes, self.heap = sizes, heap
        self.placements: dict[Leaf, Placement] = {}
        self.cells: dict[Node, Placement] = {}
        nodes = _nodes(sizes.root)
        firsts = itertools.accumulate((node.kind.records for node in nodes), initial=1)
        self.numbers = dict(zip(nodes, firsts, strict=False))

    def sparse_node(self, node: Node, start: int) -> SparseNode:
        sizes = self.sizes
        inside = self.nested(node, 0 if node.kind.allocates else start)
        if node.kind.is_list:
            inside = [
                replace(each, repeats=((node.chunk, sizes.cell(node)[1]), *each.repeats)) for each in inside
            ]
        return SparseNode(
            node.kind,
            self.numbers[node],
            sizes.slots(node),
            start + sizes.table(node),
            start,
            sizes.block(node),
            sizes.cell_alignment(node),
            tuple(inside),
            node.cells * node.kind.is_list,
        )

    def nested(self, node: Node, start: int) -> list[Nested]:
        """The sparse containers in the first cell of `node`, which is at `start`."""
        found = []
        for child, offset in zip(node.children, self.sizes.cell(node)[0], strict=True):
            if isinstance(child, Node) and child.kind.is_sparse:
                found.append(Nested(self.sparse_node(child, start + offset)))
            if isinstance(child, Node) and not child.kind.allocates:
                repeat = (child.cells, self.sizes.cell(child)[1])
                found += [
                    replace(each, repeats=(repeat, *each.repeats))
                    for each in self.nested(child, start + offset)
                ]
        return found

    def levels(self, node: Node, start: int) -> tuple[Level, ...]:
        cell_bytes = self.sizes.cell(node)[1]
        if not node.kind.is_sparse:
            return (Level(node.extents, node.morton, 0 if node.is_quant_array else cell_bytes),)
        sparse, stride = self.sparse_node(node, start), node.kind.stride(cell_bytes)
        if node.kind.is_list:
            ((axis, _),) = node.extents
            chunks = Level(((axis, sparse.slots),), False, stride, sparse)
            return chunks, Level(((axis, node.chunk),), False, cell_bytes)
        return (Level(node.extents, node.morton and node.kind.has_fixed_order, stride, sparse),)

    def place(self, node: Node, above: tuple[Level, ...], start: int) -> None:
        path = (*above, *self.levels(node, start))
        start = 0 if node.kind.allocates else start
        for child, offset in zip(node.children, self.sizes.cell(node)[0], strict=True):
            if isinstance(child, Node):
                self.place(child, path, start + offset)
            else:
                self.placements[child] = self.placement(child, path, start + offset)
        # An offset belongs to a field, so a node's cells count from 0.
        is_unbounded = all(leaf.unbounded for leaf in node.leaves()[:1])
        self.cells[node] = self.placement(Leaf(u8, unbounded=is_unbounded), path, start)

    def placement(self, leaf: Leaf, path: tuple[Level, ...], first_byte: int) -> Placement:
        # A field has one index for each axis that its path uses, so `ti.j` alone is its axis 0.
        used = sorted({axis for level in path for axis, _ in level.extents})
        levels = tuple(
            replace(level, extents=tuple((used.index(axis), n) for axis, n in level.extents))
            for level in path
        )
        shape = [
            math.prod(n for level in levels for a, n in level.extents if a == axis)
            for axis in range(len(used))
        ]
        unbounded: list[int] = []
        for depth, level in enumerate(levels):
            if level.sparse and level.sparse.kind.is_list:
                ((axis, chunks),) = level.extents
                shape[axis] = (
                    shape[axis] // (chunks * levels[depth + 1].extents[0][1]) * level.sparse.capacity
                )
            if level.sparse and level.sparse.kind.has_keys and leaf.unbounded:
                earlier = {axis for outer in levels[:depth] for axis, _ in outer.extents}
                unbounded += [axis for axis, _ in level.extents if axis not in earlier]
        origin = leaf.origin or (0,) * len(shape)
        visible = tuple(shape) if leaf.shape is None else leaf.shape
        packing = self.sizes.packings.get(leaf)
        return Placement(
            leaf.dtype, visible, origin, levels, first_byte, self.heap, tuple(unbounded), packing
        )
