"""Patches: which elements each owns, the order in memory that follows, and the halo of each relation.

An element's slot is its position when the elements are listed patch by patch.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labkit.layouts.meshes.topology import Indices, Relation, Topology, number_keys, starts_of

_NOBODY = np.iinfo(np.int32).max


@dataclass(frozen=True)
class Order:
    """The elements of one kind. Patch `p` owns the slots from `starts[p]` to `starts[p + 1]`."""

    owners: Indices  # By id.
    ids: Indices  # By slot.
    slots: Indices  # By id.
    starts: Indices


@dataclass(frozen=True)
class Halo:
    """What the rows of each patch reach through one relation, beyond the elements that it owns.

    The halo of patch `p` is `slots[starts[p] : starts[p + 1]]`. In a patch, local indices count the owned
    elements and then the halo. `local` has one for each target of the relation, and all are below `capacity`.
    `incoming` lists the positions in `slots` by the patch that owns the element there.
    """

    slots: Indices
    starts: Indices
    local: NDArray[Any]
    capacity: int
    incoming: Indices
    incoming_starts: Indices


class MeshPatches:
    """`owners` has the patch of each triangle or tetrahedron, of which a patch has at most `size`.

    Each other element belongs to the first patch that touches it. Unused vertices fill further patches.
    """

    def __init__(self, topology: Topology, owners: Indices, size: int) -> None:
        self.topology, self.size, self._owners = topology, size, owners
        self._used = int(owners.max()) + 1
        unused = np.count_nonzero(
            np.bincount(topology.elements.ravel(), minlength=topology.vertex_count) == 0
        )
        self.count = self._used + -(-int(unused) // size)
        self._orders: dict[int, Order] = {}

    def order(self, kind: int) -> Order:
        if kind not in self._orders:
            owners = self._owners if kind == self.topology.top else self._first_owners(kind)
            ids, starts = self._grouped(owners)
            slots = np.empty_like(ids)
            slots[ids] = np.arange(len(ids), dtype=np.int32)
            self._orders[kind] = Order(owners, ids, slots, starts)
        return self._orders[kind]

    def _first_owners(self, kind: int) -> Indices:
        owners = np.full(self.topology.count(kind), _NOBODY, np.int32)
        for corner in self.topology.relation(self.topology.top, kind).targets.T:
            np.minimum.at(owners, corner, self._owners)
        unused = np.flatnonzero(owners == _NOBODY)
        owners[unused] = self._used + np.arange(len(unused)) // self.size
        return owners

    def relation(self, source: int, target: int) -> Relation:
        """A relation with slots in place of ids. Each row keeps its order."""
        return self.topology.relation(source, target).renumbered(
            self.order(source).ids, self.order(target).slots
        )

    def halo(self, source: int, target: int) -> Halo:
        relation, owned = self.relation(source, target), self.order(target).starts
        entries = np.diff(relation.row_starts()[self.order(source).starts])
        patch, sizes = np.repeat(np.arange(self.count, dtype=np.int32), entries), np.diff(owned)
        targets = relation.targets.ravel()
        local = targets - owned[patch]
        foreign = np.flatnonzero((local < 0) | (local >= sizes[patch]))
        patch, targets = patch[foreign], targets[foreign]
        numbers, firsts = number_keys(patch.astype(np.int64) * owned[-1] + targets)
        lengths = np.bincount(patch[firsts], minlength=self.count)
        starts, capacity = starts_of(lengths), int((sizes + lengths).max())
        local[foreign] = numbers + (sizes - starts[:-1])[patch]
        compact = local.astype(np.uint16 if capacity <= 1 << 16 else np.uint32)
        slots, order = targets[firsts], self.order(target)
        incoming = self._grouped(order.owners[order.ids[slots]])
        return Halo(slots, starts, compact.reshape(relation.targets.shape), capacity, *incoming)

    def _grouped(self, patches: Indices) -> tuple[Indices, Indices]:
        """The positions in `patches`, patch by patch, and where each patch starts among them."""
        # NumPy sorts 16-bit keys in linear time.
        positions = np.argsort(patches.astype(np.min_scalar_type(self.count)), kind="stable")
        return positions.astype(np.int32), starts_of(np.bincount(patches, minlength=self.count))
