"""A mesh's index tables as memory that kernels read. Each is made when it is first needed."""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labkit.base.scalars import i32, u16, u32
from labkit.compiler.ir.ops import Load, Op
from labkit.compiler.ir.places import TablePlace
from labkit.lang.core import tracing
from labkit.layouts.meshes.patches import Order, Patches
from labkit.layouts.meshes.topology import KINDS, relation_name
from labkit.layouts.placement import Placement
from labkit.runtime.progress import Progress, console_progress
from labkit.runtime.storage.memory import Storage

_TYPES = {np.dtype(dtype.numpy): dtype for dtype in (i32, u16, u32)}
LARGE_MESH = 250_000


def progress_for(elements: int) -> AbstractContextManager[Progress]:
    """The steps are few and long, so it shows at once, but only for a large mesh."""
    return console_progress(-1 if elements >= LARGE_MESH else math.inf)


class Table:
    """Integers below `limit` that never change. They are no field, so no layout preset moves them."""

    def __init__(self, name: str, values: NDArray[Any], limit: int) -> None:
        values = np.ascontiguousarray(values if values.size else np.zeros(1, values.dtype))
        self.name, self.limit = name, max(limit, 1)
        self.shape: tuple[int, ...] = values.shape
        self._layout = Placement.plain(_TYPES[values.dtype], values.shape)
        self._storage = Storage(values.nbytes)
        self._storage.copies.write(slice(0, values.nbytes), values.reshape(-1).view(np.uint8))

    def place(
        self, use: str = "", *, distinct: bool = False, inverse: TablePlace | None = None
    ) -> TablePlace:
        """In the kernel that is compiling. Each `use` has a place of its own."""
        trace = tracing.current()
        if (self, use) not in trace.tables:
            buffer = trace.buffer(self._storage, self.name)
            trace.tables[self, use] = TablePlace(
                self.name, buffer, self._layout, limit=self.limit, distinct=distinct, inverse=inverse
            )
        return trace.tables[self, use]

    def load(self, *indices: Op) -> Op:
        return tracing.current().b.load(self.place(), indices)


class Numbering:
    """Goes between the ids and the slots of one kind of element."""

    def __init__(self, name: str, order: Order) -> None:
        self.name, self.order, self.count = name, order, len(order.ids)
        self.largest_patch = int(np.diff(order.starts).max())

    @cached_property
    def _ids(self) -> Table:
        return Table(f"{self.name}.ids", self.order.ids, self.count)

    @cached_property
    def _slots(self) -> Table:
        return Table(f"{self.name}.slots", self.order.slots, self.count)

    @cached_property
    def owners(self) -> Table:
        return Table(f"{self.name}.owners", self.order.owners, len(self.order.starts) - 1)

    @cached_property
    def starts(self) -> Table:
        return Table(f"{self.name}.patches", self.order.starts, self.count + 1)

    def ids_place(self) -> TablePlace:
        return self._ids.place(distinct=True)

    def id_of(self, slot: Op) -> Op:
        return tracing.current().b.load(self.ids_place(), [slot])

    def slot_of(self, index: Op) -> Op:
        """An index that is no id stays as it is, and so stays out of range."""
        b, ids = tracing.current().b, self.ids_place()
        if type(index) is Load and index.place is ids:
            return index.args[0]
        index = b.cast(index, i32) if index.dtype.bits < 32 else index
        slot = b.load(self._slots.place(distinct=True, inverse=ids), [index])
        return b.select(b.within(index, 0, self.count - 1), b.cast(slot, index.dtype), index)


class RelationTables:
    """One relation, by slots. Without `starts`, each row has as many targets as the next."""

    def __init__(self, patches: Patches, source: int, target: int) -> None:
        self._patches, self._kinds, self.name = patches, (source, target), relation_name(source, target)
        with self._building("relation"):
            relation, self._count = patches.relation(source, target), patches.topology.count(target)
        self.targets = Table(self.name, relation.targets, self._count)
        self.starts = None
        if relation.starts is not None:
            self.starts = Table(f"{self.name}.starts", relation.starts, len(relation.targets) + 1)

    @contextmanager
    def _building(self, what: str) -> Iterator[None]:
        with progress_for(len(self._patches.topology.elements)) as progress:
            progress(f"Building the {what} {self.name}", None)
            yield

    @cached_property
    def halo(self) -> tuple[Table, ...]:
        """Those of a `Neighbourhood`, from its local indices on."""
        with self._building("halos of"):
            halo = self._patches.halo(*self._kinds)
        return (
            Table(f"{self.name}.local", halo.local.T, halo.capacity),
            Table(f"{self.name}.halo", halo.slots, self._count),
            Table(f"{self.name}.halo_starts", halo.starts, len(halo.slots) + 1),
            Table(f"{self.name}.incoming", halo.incoming, len(halo.slots)),
            Table(f"{self.name}.incoming_starts", halo.incoming_starts, len(halo.slots) + 1),
        )


class MeshTables:
    def __init__(self, patches: Patches) -> None:
        self.patches = patches
        self._numberings: dict[int, Numbering] = {}
        self._relations: dict[tuple[int, int], RelationTables] = {}

    def numbering(self, kind: int) -> Numbering:
        if kind not in self._numberings:
            self._numberings[kind] = Numbering(KINDS[kind], self.patches.order(kind))
        return self._numberings[kind]

    def relation(self, source: int, target: int) -> RelationTables:
        if (source, target) not in self._relations:
            self._relations[source, target] = RelationTables(self.patches, source, target)
        return self._relations[source, target]
