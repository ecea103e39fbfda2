"""A mesh's index tables as memory that kernels read. Each is made when it is first needed."""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property

from labkit.lang.fields.numbering import Numbering, Table
from labkit.layouts.meshes.patches import MeshPatches
from labkit.layouts.meshes.topology import KINDS, relation_name
from labkit.runtime.progress import Progress, console_progress

LARGE_MESH = 250_000


def progress_for(elements: int) -> AbstractContextManager[Progress]:
    """A progress display, for a large mesh only. It appears at once, since the steps are few and long."""
    return console_progress(-1 if elements >= LARGE_MESH else math.inf)


class RelationTables:
    """One relation, by slots. Without `starts`, each row has as many targets as the next."""

    def __init__(self, patches: MeshPatches, source: int, target: int) -> None:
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
        """The tables of a `Neighbourhood`, from `local` on."""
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
    def __init__(self, patches: MeshPatches) -> None:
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
