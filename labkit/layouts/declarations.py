"""Fields that are declared with `shape=`, whose trees someone else may choose."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from labkit.layouts.tree import Leaf, Node


@dataclass(frozen=True)
class Declaration:
    """One field, with a leaf for each component. The leaves carry the shape, so padding stays hidden.

    `order` lists the axes from the slowest in memory to the fastest. `soa` keeps the components apart.
    """

    shape: tuple[int, ...]
    origin: tuple[int, ...]
    leaves: tuple[Leaf, ...]
    order: tuple[int, ...]
    soa: bool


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
