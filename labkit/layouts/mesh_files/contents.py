"""What a reader finds in a file, and the checks that all formats share."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from labkit.layouts.mesh_files.polygons import triangulate

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]


class MeshFileError(ValueError):
    """A mesh file is damaged, or holds no mesh of triangles or tetrahedra."""


def unsupported(kind: str) -> MeshFileError:
    return MeshFileError(f"it holds {kind}; only tetrahedra, triangles and polygons can be loaded")


@dataclass
class Contents:
    points: Floats
    #: The number by which the file's elements name its first vertex.
    first_vertex: int = 0
    #: Each vertex's number, in formats that state it.
    tags: Integers | None = None
    _corners: list[Integers] = field(default_factory=list)
    _sizes: list[Integers] = field(default_factory=list)
    _tetrahedra: list[Integers] = field(default_factory=list)

    def add_polygons(self, corners: Integers, sizes: Integers) -> None:
        """Faces of `sizes` corners each, whose vertices follow one another in `corners`."""
        self._corners.append(corners)
        self._sizes.append(sizes)

    def add_faces(self, faces: Integers) -> None:
        self.add_polygons(faces.ravel(), np.full(len(faces), faces.shape[1]))

    def add_strips(self, corners: Integers, sizes: Integers) -> None:
        """As `add_polygons`, for strips: each corner makes a triangle with the two before it."""
        place = np.arange(len(corners)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
        last = np.flatnonzero(place >= 2)
        is_turned = place[last] % 2
        self.add_faces(corners[np.column_stack([last - 2 + is_turned, last - 1 - is_turned, last])])

    def add_tetrahedra(self, tetrahedra: Integers) -> None:
        self._tetrahedra.append(tetrahedra)

    def simplices(self) -> tuple[Floats, Integers]:
        points = self._points_in_space()
        nothing = np.empty(0, np.int64)
        corners, sizes = np.concatenate([nothing, *self._corners]), np.concatenate([nothing, *self._sizes])
        tetrahedra = np.concatenate([nothing.reshape(0, 4), *self._tetrahedra])
        if (sizes < 3).any():
            face = np.argmax(sizes < 3)
            raise MeshFileError(f"face {face + 1} has only {sizes[face]} corners; is the file truncated?")
        corners = self._positions("face", corners, sizes)
        if len(tetrahedra):
            fours = np.full(len(tetrahedra), 4)
            return points, self._positions("tetrahedron", tetrahedra.ravel(), fours).reshape(-1, 4)
        triangles = triangulate(points, corners, sizes)
        if not len(triangles):
            raise MeshFileError("it holds no faces and no tetrahedra; is it truncated, or a point cloud?")
        return points, triangles

    def _points_in_space(self) -> Floats:
        if not len(self.points):
            raise MeshFileError("it holds no vertices; is it truncated, or in another format?")
        points = np.zeros((len(self.points), 3))
        with np.errstate(invalid="ignore"):
            points[:, : self.points.shape[1]] = self.points
        finite = np.isfinite(points).all(axis=1)
        if not finite.all():
            vertex = np.argmin(finite)
            raise MeshFileError(
                f"vertex {self._tags()[vertex]} is at {points[vertex].tolist()}, which is not finite"
            )
        return points

    def _tags(self) -> Integers:
        return self.first_vertex + np.arange(len(self.points)) if self.tags is None else self.tags

    def _positions(self, element: str, corners: Integers, sizes: Integers) -> Integers:
        """Where the vertices that `corners` name stand among the points."""
        tags = self._tags()
        if (np.diff(tags) == 1).all():
            positions = np.clip(corners - tags[0], 0, len(tags) - 1)
        else:
            order = np.argsort(tags)
            ordered = tags[order]
            if len(repeated := ordered[1:][ordered[1:] == ordered[:-1]]):
                raise MeshFileError(f"two vertices have the number {repeated[0]}")
            positions = order[np.searchsorted(ordered[:-1], corners)]
        if len(unknown := np.flatnonzero(tags[positions] != corners)):
            number = np.searchsorted(np.cumsum(sizes), unknown[0], side="right") + 1
            raise MeshFileError(
                f"vertex index {corners[unknown[0]]} of {element} {number} is out of range: "
                f"the {len(tags)} vertices have numbers from {tags.min()} to {tags.max()}"
            )
        return np.asarray(positions)
