"""`ti.Patcher`: from a file or from arrays to a mesh with patches."""

import operator
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labkit.lang.core import tracing
from labkit.lang.core.diagnostics import hinted
from labkit.lang.meshes.mesh import Mesh, kinds_of
from labkit.lang.meshes.tables import progress_for
from labkit.layouts.meshes.partition import bisect, centres_of
from labkit.layouts.meshes.patches import MeshPatches
from labkit.layouts.meshes.topology import MAX_ENTRIES, Indices, Topology

DEFAULT_PATCH_SIZE = 1024
MAX_ELEMENTS = MAX_ENTRIES // 6  # A tetrahedron has six edges.
_BYTES_PER_ELEMENT = 30  # Roughly, in a file.


class Patcher:
    """`relations` are built at once, and others when a kernel needs them.

    A patch has at most `patch_size` triangles or tetrahedra.
    """

    @staticmethod
    def from_arrays(
        points: Any, elements: Any, relations: Iterable[str] = (), patch_size: int = DEFAULT_PATCH_SIZE
    ) -> Mesh:
        """`points` has 2 or 3 coordinates in each row, and `elements` 3 or 4 numbers of vertices."""
        return _build(points, elements, *_checked_options(relations, patch_size))

    @staticmethod
    def load_mesh(path: Any, relations: Iterable[str] = (), patch_size: int = DEFAULT_PATCH_SIZE) -> Mesh:
        """The tetrahedra of a file, or if it has none, its triangles.

        `path` may also be what `load_mesh_rawdata` gives, or a list of either, which become one mesh.
        """
        options = _checked_options(relations, patch_size)
        if isinstance(path, list | tuple):
            return _build(*_joined([_arrays(each) for each in path]), *options)
        return _build(*_arrays(path), *options)

    @staticmethod
    def load_mesh_rawdata(path: str | os.PathLike[str]) -> dict[int, NDArray[Any]]:
        """A file's arrays by dimension: points under 0, and triangles under 2 or tetrahedra under 3."""
        from labkit.layouts.mesh_files import read_mesh

        file = Path(path).expanduser()
        with progress_for(file.stat().st_size // _BYTES_PER_ELEMENT if file.is_file() else 0) as progress:
            progress(f"Reading {file.name}", None)
            points, elements = read_mesh(path)
        return {0: points, elements.shape[1] - 1: elements}


def _arrays(source: Any) -> tuple[Any, Any]:
    """The points and the elements of a file or of its raw data."""
    raw = source if isinstance(source, Mapping) else Patcher.load_mesh_rawdata(source)
    top = next((each for each in (3, 2) if np.size(raw.get(each, ()))), None)
    if top is None or 0 not in raw:
        problem = "raw data needs points under the key 0, and triangles under 2 or tetrahedra under 3"
        raise ValueError(f"{problem}; this has the keys {list(raw)}")
    return raw[0], raw[top]


def _joined(parts: list[tuple[Any, Any]]) -> tuple[Any, Any]:
    """Several meshes as one. The vertices of each are numbered after those before it."""
    points = [_checked_points(each) for each, _ in parts]
    elements = [_checked_elements(each, len(own)) for (_, each), own in zip(parts, points, strict=True)]
    if len({(own.shape[1], each.shape[1]) for own, each in zip(points, elements, strict=True)}) != 1:
        raise ValueError("a list needs one mesh or more, all with one kind of element and of point")
    starts = np.cumsum([0, *map(len, points[:-1])])
    return np.concatenate(points), np.concatenate(
        [each + at for each, at in zip(elements, starts, strict=True)]
    )


def _checked_options(relations: Iterable[str], patch_size: Any) -> tuple[list[str], int]:
    tracing.require_python_scope("`ti.Patcher`")
    names = [relations] if isinstance(relations, str) else list(relations)
    for name in names:
        kinds_of(name)
    if not hasattr(patch_size, "__index__") or operator.index(patch_size) < 1:
        raise ValueError(f"`patch_size` must be a positive integer, not {patch_size!r}")
    return names, min(operator.index(patch_size), MAX_ELEMENTS)


def _build(points: Any, elements: Any, relations: list[str], size: int) -> Mesh:
    points = _checked_points(points)
    topology = Topology(len(points), _checked_elements(elements, len(points)))
    count = len(topology.elements)
    with progress_for(count) as progress:
        owners = bisect(
            centres_of(points, topology.elements),
            size,
            lambda share: progress(f"Dividing {count:,} elements into patches: {share:.0%}", share),
        )
    mesh = Mesh(points, MeshPatches(topology, owners, size))
    for name in relations:
        mesh.prepare(name)
    return mesh


def _checked_points(given: Any) -> NDArray[np.floating]:
    points = np.asarray(given)
    if points.dtype.kind not in "iuf" or points.shape[1:] not in ((2,), (3,)):
        found = f"an array of {points.dtype} with the shape {points.shape}"
        raise ValueError(f"`points` needs 2 or 3 real coordinates in each row, not {found}")
    if len(points) > MAX_ELEMENTS:
        raise ValueError(f"a mesh has at most {MAX_ELEMENTS:,} vertices, not {len(points):,}")
    if not (finite := np.isfinite(points).all(axis=1)).all():
        at = int(np.argmin(finite))
        raise ValueError(f"point {at} is {points[at].tolist()}, but coordinates must be finite")
    return points.astype(np.float32 if points.dtype == np.float32 else np.float64)


def _checked_elements(given: Any, vertex_count: int) -> Indices:
    elements = np.asarray(given)
    if not elements.size:
        raise ValueError("a mesh needs at least one triangle or tetrahedron")
    if elements.dtype.kind not in "iu" or elements.shape[1:] not in ((3,), (4,)):
        found = f"an array of {elements.dtype} with the shape {elements.shape}"
        raise ValueError(f"`elements` needs 3 integers for each triangle or 4 for a tetrahedron, not {found}")
    if len(elements) > MAX_ELEMENTS:
        raise ValueError(f"a mesh has at most {MAX_ELEMENTS:,} elements, not {len(elements):,}")
    if elements.min() < 0 or elements.max() >= vertex_count:
        at = int(np.argmax(((elements < 0) | (elements >= vertex_count)).any(axis=1)))
        problem = (
            f"element {at} has the vertices {elements[at].tolist()}, but there are {vertex_count} points"
        )
        raise ValueError(hinted(problem, "vertices are numbered from 0"))
    return elements.astype(np.int32, order="C")
