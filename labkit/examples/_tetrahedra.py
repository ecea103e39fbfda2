"""What the two elastic solids share: the rest shape, lumped masses, and the deformation of a tetrahedron."""

import numpy as np

import labkit as ti

vec3, mat3 = ti.math.vec3, ti.math.mat3


def set_up_solid(mesh, pinned, density, reorder):
    """Give the vertices `pos`, `vel`, `mass` and `free`, and the cells `B` and `volume`.

    `B` is the inverse of the matrix of a cell's edges at rest. A vertex that no cell uses is not free.
    """
    points, corners = mesh.get_position_as_numpy(), mesh.get_relation_as_numpy("CV")
    edges = (points[corners[:, 1:]] - points[corners[:, :1]]).swapaxes(1, 2)
    volume = np.abs(np.linalg.det(edges)) / 6
    if not volume.all():
        raise ValueError(f"tetrahedron {np.argmin(volume)} is flat, so it has no shape to return to")
    mass = np.bincount(corners.ravel(), np.repeat(density * volume / 4, 4), len(points))
    free = (mass > 0) & np.isin(np.arange(len(points)), pinned, invert=True)

    mesh.verts.place({"pos": vec3, "vel": vec3, "mass": ti.f32, "free": ti.i32}, reorder=reorder)
    mesh.cells.place({"B": mat3, "volume": ti.f32}, reorder=reorder)
    mesh.verts.pos.from_numpy(points)
    mesh.verts.mass.from_numpy(mass)
    mesh.verts.free.from_numpy(free.astype(np.int32))
    mesh.cells.B.from_numpy(np.linalg.inv(edges))
    mesh.cells.volume.from_numpy(volume)


@ti.func
def gradient(c, values):
    """The gradient over cell `c` of a vector that has `values` at its corners. For positions, that is F."""
    return ti.Matrix.cols([values[i] - values[0] for i in ti.static((1, 2, 3))]) @ c.B


@ti.func
def corner_shares(c, stress):
    """The transpose of `gradient`, times the volume: row i is what `stress` puts on corner i."""
    h = c.volume * c.B @ stress.transpose()
    return ti.Matrix.rows([-h[0, :] - h[1, :] - h[2, :], h[0, :], h[1, :], h[2, :]])
