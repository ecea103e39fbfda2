"""SNode trees as descriptions, and the sizes and offsets that follow from them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from labkit.layouts.placement import Level, Placement
from labkit.types.scalars import DataType


@dataclass(frozen=True, eq=False)
class Leaf:
    """One scalar field. `shape` hides padding; without it the field fills the nodes above it."""

    dtype: DataType
    shape: tuple[int, ...] | None = None
    origin: tuple[int, ...] | None = None
    name: str = ""


@dataclass(frozen=True, eq=False)
class Node:
    """A dense array of cells, each holding the children one after another.

    `extents` holds (axis, cells along it), from the slowest in memory to the fastest.
    """

    extents: tuple[tuple[int, int], ...]
    children: tuple["Node | Leaf", ...]
    morton: bool = False

    @property
    def cells(self) -> int:
        """The cells that are stored. Z-order pads each axis to a power of two."""
        if self.morton:
            return math.prod(n and 1 << (n - 1).bit_length() for _, n in self.extents)
        return math.prod(n for _, n in self.extents)


@dataclass(frozen=True)
class TreeLayout:
    root: Node
    nbytes: int
    placements: dict[Leaf, Placement]


def lay_out(root: Node) -> TreeLayout:
    """Give every leaf its place. Members keep their declared order and their natural alignment."""
    return TreeLayout(root, _size(root), dict(_place(root, (), 0)))


def _alignment(item: Node | Leaf) -> int:
    return item.dtype.nbytes if isinstance(item, Leaf) else max(map(_alignment, item.children), default=1)


def _size(item: Node | Leaf) -> int:
    return item.dtype.nbytes if isinstance(item, Leaf) else item.cells * _cell(item)[1]


def _cell(node: Node) -> tuple[list[int], int]:
    """The offset of each child in a cell, and the size of the cell."""
    offsets, end = [], 0
    for child in node.children:
        offsets.append(end + -end % _alignment(child))
        end = offsets[-1] + _size(child)
    return offsets, end + -end % _alignment(node)


def _place(node: Node, above: tuple[Level, ...], start: int) -> Iterator[tuple[Leaf, Placement]]:
    offsets, cell_bytes = _cell(node)
    path = (*above, Level(node.extents, node.morton, cell_bytes))
    for child, offset in zip(node.children, offsets, strict=True):
        if isinstance(child, Node):
            yield from _place(child, path, start + offset)
        else:
            yield child, _placement(child, path, start + offset)


def _placement(leaf: Leaf, path: tuple[Level, ...], first_byte: int) -> Placement:
    # A field has one index for each axis that its path uses, so `ti.j` alone is its axis 0.
    used = sorted({axis for level in path for axis, _ in level.extents})
    levels = tuple(
        Level(tuple((used.index(axis), n) for axis, n in level.extents), level.morton, level.cell_bytes)
        for level in path
    )
    full = tuple(math.prod(n for level in path for a, n in level.extents if a == axis) for axis in used)
    shape = full if leaf.shape is None else leaf.shape
    return Placement(leaf.dtype, shape, leaf.origin or (0,) * len(shape), levels, first_byte)
