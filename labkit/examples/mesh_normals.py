"""Vertex normals of a surface, three ways: by an index table, and by a mesh-for that scatters or gathers."""

import numpy as np

import labkit as ti
from labkit.examples._mesh_scene import play
from labkit.examples.mesh_shapes import torus

vec3 = ti.math.vec3


@ti.func
def area_normal(a, b, c):
    """Twice as long as the triangle's area, so that a sum of these weights each face by its area."""
    return (b - a).cross(c - a)


@ti.func
def unit(vector):
    """A vertex that no face uses keeps a normal of zero."""
    largest = ti.abs(vector).max()
    return (vector / largest).normalized() if largest > 0 else vector


@ti.data_oriented
class IndexedNormals:
    def __init__(self, points, triangles):
        self.pos, self.normal = vec3.field(shape=len(points)), vec3.field(shape=len(points))
        self.corners = ti.Vector.field(3, ti.i32, len(triangles))
        self.pos.from_numpy(np.asarray(points, np.float32))
        self.corners.from_numpy(np.asarray(triangles, np.int32))

    @ti.kernel
    def scatter(self):
        for v in self.normal:
            self.normal[v] = vec3(0)
        for f in self.corners:
            i, j, k = self.corners[f]
            normal = area_normal(self.pos[i], self.pos[j], self.pos[k])
            self.normal[i] += normal
            self.normal[j] += normal
            self.normal[k] += normal
        for v in self.normal:
            self.normal[v] = unit(self.normal[v])


@ti.data_oriented
class MeshNormals:
    def __init__(self, mesh, *, reorder=True):
        self.mesh = mesh
        mesh.verts.place({"pos": vec3, "normal": vec3}, reorder=reorder)
        mesh.verts.pos.from_numpy(mesh.get_position_as_numpy())

    @ti.kernel
    def scatter(self):
        for v in self.mesh.verts:
            v.normal = vec3(0)
        ti.mesh_local(self.mesh.verts.pos, self.mesh.verts.normal)
        for f in self.mesh.faces:
            normal = area_normal(f.verts[0].pos, f.verts[1].pos, f.verts[2].pos)
            for v in f.verts:
                v.normal += normal
        for v in self.mesh.verts:
            v.normal = unit(v.normal)

    @ti.kernel
    def gather(self):
        """Nothing is atomic, but each face's normal is worked out three times."""
        for v in self.mesh.verts:
            total = vec3(0)
            for f in v.faces:
                total += area_normal(f.verts[0].pos, f.verts[1].pos, f.verts[2].pos)
            v.normal = unit(total)


def main():
    ti.init()
    mesh = ti.Patcher.from_arrays(*torus(96, 48))
    normals = MeshNormals(mesh)
    play("Vertex normals", mesh, normals.scatter, lambda: 0.5 + 0.5 * mesh.verts.normal.to_numpy())


if __name__ == "__main__":
    main()
