"""Fields that are declared with `shape=`, whose trees someone else may choose."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from labkit.layouts.placement import Placement
from labkit.layouts.tree import Leaf, Node


@dataclass(frozen=True)
class Declaration:
    """One field, with a leaf for each component. The leaves carry the shape, so padding stays hidden.

    `order` lists the axes from the slowest in memory to the fastest. `soa` keeps the components apart.
    For a field that has a tree already, `levels` holds the extents of each node and whether it is in Z-order.
    """

    shape: tuple[int, ...]
    origin: tuple[int, ...]
    leaves: tuple[Leaf, ...]
    order: tuple[int, ...]
    soa: bool
    levels: tuple[tuple[tuple[tuple[int, int], ...], bool], ...] = ()

    @classmethod
    def of(cls, placement: Placement, leaves: tuple[Leaf, ...]) -> "Declaration":
        """Describes leaves that lie side by side, the first of them at `placement`."""
        levels = tuple((level.extents, level.morton) for level in placement.levels if level.extents)
        fastest_first = dict.fromkeys(axis for extents, _ in levels[::-1] for axis, _ in extents[::-1])
        return cls(placement.shape, placement.origin, leaves, tuple(fastest_first)[::-1], False, levels)


Arranger = Callable[[Sequence[Declaration]], list[Node]]
"""Gives the root of each tree. Every leaf must be in exactly one."""


def as_written(declarations: Sequence[Declaration]) -> list[Node]:
    """A tree for each field, or under `soa` for each component."""
    roots = []
    for declared in declarations:
        extents = tuple((axis, declared.shape[axis]) for axis in declared.order)
        groups = [(leaf,) for leaf in declared.leaves] if declared.soa else [declared.leaves]
        roots += [Node(extents, leaves) for leaves in groups]
    return roots
