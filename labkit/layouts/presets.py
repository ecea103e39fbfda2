"""Presets: the named layouts, such as `blocked:8+soa`, and the SNode trees that they give to fields."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from labkit.layouts.declarations import Declaration, as_written
from labkit.layouts.nodes import BITMASKED, DENSE, HASH, POINTER, NodeKind
from labkit.layouts.nodes.hash import MAX_HASH_AXES
from labkit.layouts.tree import Leaf, Node

_SPARSE = ("pointer:B", "bitmasked:B", "hash:B", "vdb", "spgrid")
ORDERS = ("as_written", "row_major", "column_major", "blocked:B", "morton", *_SPARSE)
GROUPINGS = ("aos", "soa", "aosoa:W")
_PADDING = ("pad:P",)
_CHOICES = (
    f"choose an order ({', '.join(ORDERS)}), a grouping ({', '.join(GROUPINGS)}), pad:P, "
    "or one of each joined by +"
)
_ORDERS_WITH_ROWS = ("as_written", "row_major", "column_major")

# Blocks shrink until their padding makes a field at most this many times larger, or at most this many cells.
_MAX_GROWTH = 1.5
_SMALL_CELLS = 4096

_VDB_HASH, _VDB_POINTER, _VDB_BLOCK = 32, 16, 8
_SPGRID_BLOCK_BITS = 7  # 8 x 4 x 4 cells on three axes.


class _NodeSpec(NamedTuple):
    """A node without its children."""

    extents: dict[int, int]
    morton: bool = False
    kind: NodeKind = DENSE


@dataclass(frozen=True)
class Preset:
    """A named layout. It is an `Arranger`: calling it gives the trees for some declarations.

    `block` is the size in the order's name, and `width` that in `aosoa:W`. Without a `grouping`, each field
    keeps its components as it declared them. `pad` unused cells follow each row along the fastest axis.
    """

    order: str = "as_written"
    block: int = 0
    grouping: str = ""
    width: int = 0
    pad: int = 0

    def __str__(self) -> str:
        parts = ((self.order, self.block), (self.grouping, self.width), ("pad" * bool(self.pad), self.pad))
        named = [f"{name}:{size}" if size else name for name, size in parts if name not in ("", "as_written")]
        return "+".join(named) or "as_written"

    @property
    def is_sparse(self) -> bool:
        return self.order in _SPARSE or f"{self.order}:B" in _SPARSE

    def __call__(self, declarations: Sequence[Declaration]) -> list[Node]:
        kept = [each for each in declarations if not each.shape or self == Preset()]
        groups: dict[object, list[Declaration]] = {}
        for position, each in enumerate(declarations):
            if each.shape and self != Preset():
                shared = self.is_sparse or self.grouping in ("aos", "aosoa")
                groups.setdefault((each.shape, self._axes(each)) if shared else position, []).append(each)
        return [*as_written(kept), *(tree for group in groups.values() for tree in self._trees(group))]

    def _axes(self, declaration: Declaration) -> tuple[int, ...]:
        """The field's axes, from the slowest in memory to the fastest."""
        if self.order == "as_written":
            return declaration.order
        return tuple(sorted(declaration.order, reverse=self.order == "column_major"))

    def _trees(self, group: list[Declaration]) -> list[Node]:
        sizes = {axis: group[0].shape[axis] for axis in self._axes(group[0])}
        if self.pad:
            sizes[list(sizes)[-1]] += self.pad
        elif self.order == "as_written" and group[0].levels:
            return self._grouped([_NodeSpec(dict(each), morton) for each, morton in group[0].levels], group)
        if not self.is_sparse:
            return self._grouped(self._levels(sizes), group)
        *sparse, block = self._sparse_levels(sizes)
        return [_nest(sparse, tuple(self._grouped([block], group)))]

    def _grouped(self, levels: list[_NodeSpec], group: list[Declaration]) -> list[Node]:
        leaves = tuple(leaf for declaration in group for leaf in declaration.leaves)
        if self.grouping == "aosoa":
            levels[-1], lanes = _split_lanes(levels[-1], self.width)
            return [_nest(levels, tuple(_nest([lanes], (leaf,)) for leaf in leaves))]
        if self.grouping == "aos":
            return [_nest(levels, leaves)]
        return [
            _nest(levels, together)
            for each in group
            for together in (zip(each.leaves) if each.soa or self.grouping == "soa" else [each.leaves])
        ]

    def _sparse_levels(self, sizes: dict[int, int]) -> list[_NodeSpec]:
        """The nodes of a sparse order from the root down. The last one is the dense block."""
        wanted = _spgrid_block(sizes) if self.order == "spgrid" else {}
        block = {axis: min(wanted.get(axis, self.block or _VDB_BLOCK), n) for axis, n in sizes.items()}
        if self.order in ("hash", "vdb"):
            block |= {axis: sizes[axis] for axis in sorted(sizes, key=sizes.__getitem__)[:-MAX_HASH_AXES]}
        counts = {axis: _ceil_div(n, block[axis]) for axis, n in sizes.items()}
        if self.order == "pointer":
            return [_NodeSpec(counts, kind=POINTER), _NodeSpec(block)]
        if self.order in ("bitmasked", "spgrid"):
            return [_NodeSpec(counts, self.order == "spgrid" and len(sizes) > 1, BITMASKED), _NodeSpec(block)]
        hashed = sorted(sorted(sizes, key=sizes.__getitem__)[-MAX_HASH_AXES:])
        if self.order == "hash":
            return [_NodeSpec({axis: counts[axis] for axis in hashed}, kind=HASH), _NodeSpec(block)]
        pointers = {axis: min(_VDB_POINTER, n) for axis, n in counts.items()}
        top = {axis: max(_VDB_HASH, _ceil_div(counts[axis], _VDB_POINTER)) for axis in hashed}
        return [_NodeSpec(top, kind=HASH), _NodeSpec(pointers, kind=POINTER), _NodeSpec(block)]

    def _levels(self, sizes: dict[int, int]) -> list[_NodeSpec]:
        if self.order == "blocked":
            wanted = {axis: min(self.block, n) for axis, n in sizes.items()}
        elif self.order == "morton":
            wanted = {axis: 1 << (n - 1).bit_length() for axis, n in sizes.items()}
        else:
            return [_NodeSpec(sizes)]
        tile = _shrink(wanted, sizes)
        counts = {axis: _ceil_div(n, tile[axis]) for axis, n in sizes.items()}
        inner = _NodeSpec(tile, morton=self.order == "morton" and len(sizes) > 1)
        return [inner] if set(counts.values()) == {1} else [_NodeSpec(counts), inner]


def parse_preset(text: str) -> Preset:
    """The preset with this name. Raises a one-line `ValueError` that lists the choices."""
    chosen: dict[tuple[str, ...], tuple[str, int]] = {}
    for part in text.split("+"):
        name, colon, size = part.strip().partition(":")
        spellings = {f"{name}:{letter}" for letter in "BWP"} if colon else {name}
        kind = next((kind for kind in (ORDERS, GROUPINGS, _PADDING) if spellings.intersection(kind)), None)
        if kind is None or kind in chosen:
            raise ValueError(f"{text!r} is not a layout; {_CHOICES}")
        if colon and not (size.isdecimal() and int(size) > 0):
            raise ValueError(f"{part!r} needs a positive whole number, as in {name}:8")
        chosen[kind] = name, int(size or 0)
    _, pad = chosen.get(_PADDING, ("", 0))
    preset = Preset(*chosen.get(ORDERS, ("as_written", 0)), *chosen.get(GROUPINGS, ("", 0)), pad)
    if pad and preset.order not in _ORDERS_WITH_ROWS:
        raise ValueError(f"in {text!r} there are no rows to pad; pad goes with row_major or column_major")
    if preset.width and (preset.is_sparse or preset.order in ("blocked", "morton")):
        powers_of_two = preset.width.bit_count() == 1 and preset.block.bit_count() <= 1
        if not powers_of_two and not (preset.block and preset.block % preset.width == 0):
            raise ValueError(f"in {text!r} the groups do not fill the blocks; use powers of two")
    return preset


def _ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def _spgrid_block(sizes: dict[int, int]) -> dict[int, int]:
    """The shape of a block of 128 cells, found by doubling the axes in turn."""
    block = dict.fromkeys(sizes, 1)
    for _ in range(_SPGRID_BLOCK_BITS):
        block[min(sizes, key=lambda axis: (block[axis] >= sizes[axis], block[axis]))] *= 2
    return block


def _shrink(wanted: dict[int, int], sizes: dict[int, int]) -> dict[int, int]:
    """Halve the tile along its most wasteful axis until the padding is within the limits."""
    tile = dict(wanted)

    def padded(axis: int) -> int:
        return _ceil_div(sizes[axis], tile[axis]) * tile[axis]

    while math.prod(map(padded, sizes)) > max(_MAX_GROWTH * math.prod(sizes.values()), _SMALL_CELLS):
        tile[max(sizes, key=lambda axis: padded(axis) / sizes[axis])] //= 2
    return tile


def _split_lanes(level: _NodeSpec, width: int) -> tuple[_NodeSpec, _NodeSpec]:
    """Split up to `width` cells that are neighbours in memory off the bottom of a level."""
    extents = level.extents
    lanes = dict.fromkeys(extents, 1)
    if level.morton:
        while math.prod(lanes.values()) < width and lanes != extents:
            lanes[min((a for a in reversed(extents) if lanes[a] < extents[a]), key=lanes.__getitem__)] *= 2
    else:
        for axis in reversed(extents):
            lanes[axis] = min(extents[axis], width // math.prod(lanes.values()))
    rest = {axis: _ceil_div(n, lanes[axis]) for axis, n in extents.items()}
    lanes = {axis: n for axis, n in lanes.items() if n > 1}
    return _NodeSpec(rest, level.morton), _NodeSpec(lanes, level.morton and len(lanes) > 1)


def _nest(levels: list[_NodeSpec], children: tuple[Node | Leaf, ...]) -> Node:
    outer, *below = levels
    inside = (_nest(below, children),) if below else children
    return Node(tuple(outer.extents.items()), inside, outer.morton, outer.kind)
