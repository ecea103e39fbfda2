"""Prepares the vertices of a draw: their normals, and their copies in view space."""

import numpy as np

from labkit.base.scalars import f32, i32
from labkit.gui.drawing_kernel import DrawingKernel, array_of
from labkit.gui.geometry import is_finite, nth
from labkit.lang.api.compound import Matrix
from labkit.lang.frontend.intrinsics import loop_config, ndrange, static

_Vectors = array_of(f32, 3)


def smooth_normals(positions, triangles):
    """For each vertex, the sum of the normals of its triangles, weighted by their areas."""
    normals = np.zeros_like(positions)
    _add_normals(positions, triangles, normals)
    return normals


def in_view_space(positions, normals, colours, transforms):
    """The vertices of a copy for each 4 x 4 transform. One normal or one colour may serve all."""
    linear = transforms[:, :3, :3]
    cofactors = np.cross(linear[:, [1, 2, 0]], linear[:, [2, 0, 1]])
    is_mirrored = (cofactors[:, :1] * linear[:, :1]).sum(axis=2, keepdims=True) < 0
    for_normals = np.where(is_mirrored, -cofactors, cofactors)
    for_normals /= np.abs(for_normals).max(axis=(1, 2), keepdims=True).clip(1e-300)
    vertices = np.empty((len(transforms) * len(positions), 3, 3), np.float32)
    matrices = (np.ascontiguousarray(each, np.float32) for each in (transforms, for_normals))
    _transform(positions, normals, colours, *matrices, vertices)
    return vertices


@DrawingKernel
def _add_normals(positions: _Vectors, triangles: array_of(i32, 3), normals: _Vectors):
    loop_config(serialize=True)  # The sums then round alike with any number of threads.
    for at in range(triangles.shape[0]):
        corners = triangles[at]
        a, b, c = [positions[corner] for corner in corners]
        normal = (b - a).cross(c - a)
        if is_finite(normal.sum()):
            for corner in static(range(3)):
                normals[corners[corner]] = normals[corners[corner]] + normal


@DrawingKernel
def _transform(
    positions: _Vectors,
    normals: _Vectors,
    colours: _Vectors,
    transforms: array_of(f32, 4, 4),
    for_normals: array_of(f32, 3, 3),
    vertices: array_of(f32, 3, 3),
):
    loop_config(lanes=1)
    for copy, at in ndrange(transforms.shape[0], positions.shape[0]):
        position = transforms[copy][:3, :3] @ positions[at] + transforms[copy][:3, 3]
        normal = (for_normals[copy] @ nth(normals, at)).normalized(1e-30)
        vertices[copy * positions.shape[0] + at] = Matrix.rows([position, normal, nth(colours, at)])
