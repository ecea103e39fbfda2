"""The elements of a mesh and the sixteen relations among them, by id. Each is built when first asked for.

Vertices and the given elements keep their numbers. Edges, and the faces of tetrahedra, are numbered in
the order of their sorted vertices. So no id, and no order of neighbours, depends on the patches.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int32]

VERTS, EDGES, FACES, CELLS = range(4)
KINDS = ("verts", "edges", "faces", "cells")
RELATIONS = {"VEFC"[a] + "VEFC"[b]: (a, b) for a in range(4) for b in range(4)}
MAX_ENTRIES = 2**31 - 1

_CORNERS: dict[tuple[int, int], list[tuple[int, ...]]] = {
    (FACES, EDGES): [(0, 1), (1, 2), (2, 0)],
    (CELLS, EDGES): [(0, 1), (0, 2), (0, 3), (1, 2), (1, 3), (2, 3)],
    # Face k lies opposite corner k. On a tetrahedron of positive volume, it looks outwards.
    (CELLS, FACES): [(1, 2, 3), (0, 3, 2), (0, 1, 3), (0, 2, 1)],
}


def relation_name(source: int, target: int) -> str:
    return "VEFC"[source] + "VEFC"[target]


@dataclass(frozen=True)
class Relation:
    """Row `i` is `targets[i]`, or where rows differ in length, `targets[starts[i] : starts[i + 1]]`."""

    targets: Indices
    starts: Indices | None = None

    def __len__(self) -> int:
        return len(self.targets) if self.starts is None else len(self.starts) - 1

    def __getitem__(self, row: int) -> Indices:
        row = range(len(self))[row]
        return self.targets[row if self.starts is None else slice(*self.starts[row : row + 2])]

    def row_starts(self) -> NDArray[np.integer]:
        """Where each row starts among the flattened targets, and where the last ends."""
        return np.arange(len(self) + 1) * self.targets.shape[1] if self.starts is None else self.starts

    def renumbered(self, rows: Indices, numbers: Indices) -> "Relation":
        """Its rows in the order `rows`, with `numbers[t]` in the place of each target `t`."""
        if self.starts is None:
            return Relation(numbers[self.targets.take(rows, axis=0)])
        lengths = np.diff(self.starts)[rows]
        starts = starts_of(lengths)
        entries = np.repeat(self.starts[rows] - starts[:-1], lengths)
        entries += np.arange(len(entries), dtype=np.int32)
        return Relation(numbers[self.targets[entries]], starts)


def starts_of(lengths: NDArray[np.integer]) -> Indices:
    return np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)


class Topology:
    """A mesh's connectivity. `elements` has the vertices of each element of the highest kind, `top`."""

    def __init__(self, vertex_count: int, elements: Indices) -> None:
        self.vertex_count, self.elements, self.top = vertex_count, elements, elements.shape[1] - 1
        self._relations: dict[tuple[int, int], Relation] = {}

    def count(self, kind: int) -> int:
        if kind == VERTS:
            return self.vertex_count
        return len(self.relation(kind, VERTS)) if kind <= self.top else 0

    def relation(self, source: int, target: int) -> Relation:
        if (source, target) not in self._relations:
            self._relations[source, target] = self._build(source, target)
        return self._relations[source, target]

    def _build(self, source: int, target: int) -> Relation:
        if source == target:
            return self._peers(source)
        if source < target:
            return _rows_of(self._incidence(target, source).T.tocsr())
        if (source, target) == (self.top, VERTS):
            return Relation(self.elements)
        if source == self.top:
            return Relation((self._edges if target == EDGES else self._faces)[1])
        if target == VERTS:
            return Relation((self._edges if source == EDGES else self._faces)[0])
        sides = self._pair_keys(self._faces[0][:, _CORNERS[FACES, EDGES]])
        return Relation(np.searchsorted(self._pair_keys(self._edges[0]), sides).astype(np.int32))

    def _pair_keys(self, pairs: Indices) -> NDArray[np.int64]:
        a, b = pairs[..., 0], pairs[..., 1]
        return np.asarray(np.minimum(a, b).astype(np.int64) * self.vertex_count + np.maximum(a, b))

    @cached_property
    def _edges(self) -> tuple[Indices, Indices]:
        """The vertices of each edge, the lower first, and the edges of each element."""
        keys = self._pair_keys(self.elements[:, _CORNERS[self.top, EDGES]])
        numbers, firsts = number_keys(keys)
        return np.column_stack(np.divmod(keys.ravel()[firsts], self.vertex_count)).astype(np.int32), numbers

    @cached_property
    def _faces(self) -> tuple[Indices, Indices]:
        """The vertices of each face, as its first cell has them, and the faces of each cell."""
        corners = self.elements[:, _CORNERS[CELLS, FACES]].reshape(-1, 3)
        ascending = np.sort(corners, axis=1)
        # Three vertex numbers would not always fit in one key.
        pairs, _ = number_keys(self._pair_keys(ascending))
        numbers, firsts = number_keys(pairs.astype(np.int64) * self.vertex_count + ascending[:, 2])
        return corners[firsts], numbers.reshape(-1, 4)

    def _incidence(self, source: int, target: int) -> Any:
        """A relation from a kind to a lower one, as a sparse matrix."""
        from scipy import sparse

        relation = self.relation(source, target)
        parts = np.ones(relation.targets.size, np.bool_), relation.targets.ravel(), relation.row_starts()
        return sparse.csr_array(parts, shape=(len(relation), self.count(target)), copy=True)

    def _peers(self, kind: int) -> Relation:
        """Vertices that share an edge, or other elements that share one of the next lower kind."""
        shared = self._incidence(EDGES, VERTS).T if kind == VERTS else self._incidence(kind, kind - 1)
        # A vertex with n edges makes n * n pairs of them.
        if np.square(shared.sum(axis=0), dtype=np.float64).sum() > MAX_ENTRIES:
            name = relation_name(kind, kind)
            raise MemoryError(f"the relation {name} of this mesh has more than {MAX_ENTRIES:,} entries")
        pairs = (shared @ shared.T).tocsr()
        pairs.data &= pairs.indices != np.repeat(np.arange(pairs.shape[0]), np.diff(pairs.indptr))
        pairs.eliminate_zeros()
        return _rows_of(pairs)


def _rows_of(matrix: Any) -> Relation:
    matrix.sum_duplicates()  # It sorts each row, too.
    return Relation(matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32))


def number_keys(keys: NDArray[np.int64]) -> tuple[Indices, NDArray[np.intp]]:
    """The rank of each key among the distinct ones, and where each of those first is in the flat array.

    `np.unique` gives the same, but by a stable sort, which takes three times as long.
    """
    order = np.argsort(keys, axis=None)
    ascending = keys.ravel()[order]
    is_new = np.ones(keys.size, np.bool_)
    np.not_equal(ascending[1:], ascending[:-1], out=is_new[1:])
    numbers = np.empty(keys.size, np.int32)
    numbers[order] = np.cumsum(is_new, dtype=np.int32) - 1
    return numbers.reshape(keys.shape), np.minimum.reduceat(order, np.flatnonzero(is_new))
