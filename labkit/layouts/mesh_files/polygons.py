"""Cuts polygons into triangles that cover them exactly, and keep their orientation."""

import numpy as np
from numpy.typing import NDArray

# A triangle with less than this share of its polygon's area counts as three points on a line.
FLAT = 1e-12


def triangulate(
    points: NDArray[np.float64], corners: NDArray[np.int64], sizes: NDArray[np.int64]
) -> NDArray[np.int64]:
    """The triangles of each polygon in turn, but for those that name a vertex twice."""
    starts = np.cumsum(sizes) - sizes
    first_triangles = starts - 2 * np.arange(len(sizes))
    triangles = np.empty((len(corners) - 2 * len(sizes), 3), np.int64)
    for size in np.unique(sizes):
        chosen = sizes == size
        polygons = corners[starts[chosen, None] + np.arange(size)]
        rows = first_triangles[chosen, None] + np.arange(size - 2)
        triangles[rows] = polygons[:, None] if size == 3 else _cut(points, polygons)
    distinct: NDArray[np.bool_] = (triangles != np.roll(triangles, 1, axis=1)).all(axis=1)
    return triangles[distinct]


def _cut(points: NDArray[np.float64], polygons: NDArray[np.int64]) -> NDArray[np.int64]:
    """Polygons of one size. Fans serve nearly all, and every quadrilateral; ears are clipped off the rest."""
    size = polygons.shape[1]
    outlines = points[polygons] - points[polygons[:, :1]]
    normals = np.cross(outlines[:, :-1], outlines[:, 1:]).sum(axis=1)
    triangles = polygons[:, _fan(np.arange(size))]
    waiting = np.flatnonzero(normals.any(axis=1))
    for hub in (0, 1):
        fan = _fan(np.roll(np.arange(size), -hub))
        a, b, c = (outlines[waiting[:, None], corner] for corner in fan.T)
        normal = normals[waiting, None]
        covers = ((np.cross(b - a, c - a) * normal).sum(axis=2) > FLAT * (normal**2).sum(axis=2)).all(axis=1)
        triangles[waiting[covers]] = polygons[waiting[covers]][:, fan]
        waiting = waiting[~covers]
    for polygon in waiting:
        triangles[polygon] = polygons[polygon][_clip_ears(_flatten(outlines[polygon], normals[polygon]))]
    return triangles


def _fan(ring: NDArray[np.int64]) -> NDArray[np.int64]:
    return np.column_stack([np.full(len(ring) - 2, ring[0]), ring[1:-1], ring[2:]])


def _flatten(outline: NDArray[np.float64], normal: NDArray[np.float64]) -> NDArray[np.complex128]:
    """The outline in the complex plane, counter-clockwise and with an area of one half."""
    axis = np.argmax(np.abs(normal))
    flat = outline[:, (axis + 1) % 3] + 1j * np.sign(normal[axis]) * outline[:, (axis + 2) % 3]
    return np.asarray(flat / np.sqrt(abs(normal[axis])))


def _clip_ears(outline: NDArray[np.complex128]) -> NDArray[np.int64]:
    ring = list(range(len(outline)))
    left = np.ones(len(outline), bool)
    ears = []
    at = refused = 0
    # An outline that crosses itself runs out of ears. It has no right answer, and ends in a fan.
    while len(ring) > 3 and refused < len(ring):
        at %= len(ring)
        ear = [ring[at - 1], ring[at], ring[(at + 1) % len(ring)]]
        if _is_ear(outline[ear], outline[left]):
            ears.append(ear)
            left[ring.pop(at)] = False
            refused = 0
        else:
            refused += 1
        at += 1
    return np.array([*ears, *_fan(np.array(ring))])


def _is_ear(ear: NDArray[np.complex128], outline: NDArray[np.complex128]) -> bool:
    a, b, c = ear
    if ((b - a).conjugate() * (c - a)).imag <= FLAT:
        return False
    # An outline that reaches a hole over a bridge passes through the bridge's ends twice.
    inside = outline[(outline != a) & (outline != b) & (outline != c)]
    for start, end in ((c, a), (a, b), (b, c)):
        inside = inside[((end - start).conjugate() * (inside - start)).imag >= -FLAT]
    return not len(inside)
