"""The named layouts, such as `blocked:8+soa`, into which fields declared with `shape=` can be re-laid."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from labkit.layouts.declarations import Declaration, as_written
from labkit.layouts.tree import Leaf, Node

ORDERS = ("as_written", "row_major", "column_major", "blocked:B", "morton")
GROUPINGS = ("aos", "soa", "aosoa:W")
_SPARSE = ("pointer", "bitmasked", "hash", "vdb", "spgrid")
_CHOICES = f"choose an order ({', '.join(ORDERS)}), a grouping ({', '.join(GROUPINGS)}), or both joined by +"

# Padding may make a field this much larger, or this many cells. Beyond both, its tiles shrink.
_MAX_GROWTH = 1.5
_SMALL_CELLS = 4096


class _Level(NamedTuple):
    extents: dict[int, int]
    morton: bool = False


@dataclass(frozen=True)
class Preset:
    """An `Arranger`. Without a `grouping`, each field keeps its components as it declared them."""

    order: str = "as_written"
    block: int = 0
    grouping: str = ""
    width: int = 0

    def __str__(self) -> str:
        parts = ((self.order, self.block), (self.grouping, self.width))
        named = [f"{name}:{size}" if size else name for name, size in parts if name not in ("", "as_written")]
        return "+".join(named) or "as_written"

    def __call__(self, declarations: Sequence[Declaration]) -> list[Node]:
        kept = [each for each in declarations if not each.shape or self == Preset()]
        groups: dict[object, list[Declaration]] = {}
        for position, each in enumerate(declarations):
            if each.shape and self != Preset():
                shared = self.grouping in ("aos", "aosoa")
                groups.setdefault((each.shape, self._axes(each)) if shared else position, []).append(each)
        return [*as_written(kept), *(tree for group in groups.values() for tree in self._trees(group))]

    def _axes(self, declaration: Declaration) -> tuple[int, ...]:
        """From the slowest in memory to the fastest."""
        if self.order == "as_written":
            return declaration.order
        return tuple(sorted(declaration.order, reverse=self.order == "column_major"))

    def _trees(self, group: list[Declaration]) -> list[Node]:
        leaves = tuple(leaf for declaration in group for leaf in declaration.leaves)
        levels = self._levels({axis: group[0].shape[axis] for axis in self._axes(group[0])})
        if self.grouping == "aosoa":
            levels[-1], lanes = _split_lanes(levels[-1], self.width)
            return [_nest(levels, tuple(_nest([lanes], (leaf,)) for leaf in leaves))]
        if self.grouping == "soa" or (not self.grouping and group[0].soa):
            return [_nest(levels, (leaf,)) for leaf in leaves]
        return [_nest(levels, leaves)]

    def _levels(self, sizes: dict[int, int]) -> list[_Level]:
        if self.order == "blocked":
            wanted = {axis: min(self.block, n) for axis, n in sizes.items()}
        elif self.order == "morton":
            wanted = {axis: 1 << (n - 1).bit_length() for axis, n in sizes.items()}
        else:
            return [_Level(sizes)]
        tile = _shrink(wanted, sizes)
        counts = {axis: _ceil_div(n, tile[axis]) for axis, n in sizes.items()}
        inner = _Level(tile, morton=self.order == "morton" and len(sizes) > 1)
        return [inner] if set(counts.values()) == {1} else [_Level(counts), inner]


def parse_preset(text: str) -> Preset:
    """Raises a one-line `ValueError` that lists the choices."""
    chosen: dict[tuple[str, ...], tuple[str, int]] = {}
    for part in text.split("+"):
        name, colon, size = part.strip().partition(":")
        if name in _SPARSE:
            raise ValueError(f"{name!r} is sparse, and labkit has dense layouts only; {_CHOICES}")
        spellings = {f"{name}:B", f"{name}:W"} if colon else {name}
        kind = next((kind for kind in (ORDERS, GROUPINGS) if spellings.intersection(kind)), None)
        if kind is None or kind in chosen:
            raise ValueError(f"{text!r} is not a layout; {_CHOICES}")
        if colon and not (size.isdecimal() and int(size) > 0):
            raise ValueError(f"{part!r} needs a positive whole number, as in {name}:8")
        chosen[kind] = name, int(size or 0)
    preset = Preset(*chosen.get(ORDERS, ("as_written", 0)), *chosen.get(GROUPINGS, ("", 0)))
    if preset.width and preset.order in ("blocked", "morton"):
        powers_of_two = preset.width.bit_count() == 1 and preset.block.bit_count() <= 1
        if not powers_of_two and not (preset.block and preset.block % preset.width == 0):
            raise ValueError(f"in {text!r} the groups do not fill the blocks; use powers of two")
    return preset


def _ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def _shrink(wanted: dict[int, int], sizes: dict[int, int]) -> dict[int, int]:
    """Halve the tile along its most wasteful axis until the padding is bearable."""
    tile = dict(wanted)

    def padded(axis: int) -> int:
        return _ceil_div(sizes[axis], tile[axis]) * tile[axis]

    while math.prod(map(padded, sizes)) > max(_MAX_GROWTH * math.prod(sizes.values()), _SMALL_CELLS):
        tile[max(sizes, key=lambda axis: padded(axis) / sizes[axis])] //= 2
    return tile


def _split_lanes(level: _Level, width: int) -> tuple[_Level, _Level]:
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
    return _Level(rest, level.morton), _Level(lanes, level.morton and len(lanes) > 1)


def _nest(levels: list[_Level], children: tuple[Node | Leaf, ...]) -> Node:
    outer, *below = levels
    return Node(tuple(outer.extents.items()), (_nest(below, children),) if below else children, outer.morton)
