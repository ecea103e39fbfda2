"""A cloth of masses and springs: one loop over a mesh's edges, and one over its vertices."""

import numpy as np

import labkit as ti
from labkit.examples._mesh_scene import GRAVITY, play
from labkit.examples.mesh_shapes import sheet

vec3 = ti.math.vec3


@ti.data_oriented
class MassSpring:
    """Each edge of any mesh is a spring. The vertices share a mass of 1, and those in `pinned` stay put."""

    def __init__(self, mesh, pinned=(), *, stiffness=200.0, damping=1.0, reorder=True):
        self.mesh, self.stiffness, self.damping = mesh, stiffness, damping
        self.mass = 1 / len(mesh.verts)
        mesh.verts.place({"pos": vec3, "vel": vec3, "force": vec3, "free": ti.f32}, reorder=reorder)
        mesh.edges.place({"rest": ti.f32}, reorder=reorder)
        mesh.verts.pos.from_numpy(mesh.get_position_as_numpy())
        mesh.verts.free.from_numpy(
            np.isin(np.arange(len(mesh.verts)), pinned, invert=True).astype(np.float32)
        )
        # No frequency exceeds sqrt(2 * springs * stiffness / mass), and a step below 2 / that is stable.
        self.dt = (self.mass / (self.relax() * stiffness)) ** 0.5

    @ti.kernel
    def relax(self) -> int:
        """Make the present lengths the rest lengths. Gives the most springs that meet at a vertex."""
        for e in self.mesh.edges:
            e.rest = (e.verts[1].pos - e.verts[0].pos).norm()
        most = 0
        for v in self.mesh.verts:
            ti.atomic_max(most, v.edges.size)
        return most

    @ti.kernel
    def substep(self):
        """Symplectic Euler."""
        ti.mesh_local(self.mesh.verts.pos, self.mesh.verts.force)
        for e in self.mesh.edges:
            along = e.verts[1].pos - e.verts[0].pos
            length = along.norm()
            pull = self.stiffness * (length - e.rest) * along / ti.max(length, 1e-20)
            e.verts[0].force += pull
            e.verts[1].force -= pull
        for v in self.mesh.verts:
            push = self.dt * (v.force / self.mass + vec3(GRAVITY))
            v.vel = v.free * (v.vel + push) / (1 + self.dt * self.damping)
            v.pos += self.dt * v.vel
            v.force = vec3(0)

    def advance(self, seconds):
        for _ in range(round(seconds / self.dt)):
            self.substep()


def main():
    ti.init()
    side = 40
    mesh = ti.Patcher.from_arrays(*sheet(side, side))
    cloth = MassSpring(mesh, pinned=[0, side * (side + 1)])
    play("Mass-spring cloth", mesh, lambda: cloth.advance(1 / 60), room=1.4)


if __name__ == "__main__":
    main()
