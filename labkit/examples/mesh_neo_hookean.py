"""Explicit finite elements for a Neo-Hookean solid: each tetrahedron pushes on its four vertices."""

import numpy as np

import labkit as ti
from labkit.examples._mesh_scene import GRAVITY, left_end, play
from labkit.examples._tetrahedra import corner_shares, gradient, set_up_solid
from labkit.examples.mesh_shapes import block

vec3 = ti.math.vec3


@ti.data_oriented
class NeoHookean:
    """The energy density is mu/2 (|F|^2 - 3) - mu (J - 1) + (lam + mu)/2 (J - 1)^2, where J = det F.

    With no log J in it, a tetrahedron that turns inside out still has a finite force.
    """

    def __init__(self, mesh, pinned=(), *, mu=4e5, lam=6e5, density=1e3, damping=0.5, reorder=True):
        self.mesh, self.mu, self.lam, self.damping = mesh, mu, lam, damping
        set_up_solid(mesh, pinned, density, reorder)
        mesh.verts.place({"force": vec3}, reorder=reorder)
        # Sound must not cross a tetrahedron in one step. B's rows are as long as one over its heights.
        thinnest = 1 / np.linalg.norm(mesh.cells.B.to_numpy(), axis=(1, 2)).max()
        self.dt = 0.4 * float(thinnest) / ((lam + 2 * mu) / density) ** 0.5

    @ti.func
    def stress(self, F):
        a, b, c = F[:, 0], F[:, 1], F[:, 2]
        volume_gradient = ti.Matrix.cols([b.cross(c), c.cross(a), a.cross(b)])
        return self.mu * F + ((self.lam + self.mu) * (F.determinant() - 1) - self.mu) * volume_gradient

    @ti.kernel
    def add_forces(self):
        ti.mesh_local(self.mesh.verts.pos, self.mesh.verts.force)
        for c in self.mesh.cells:
            shares = corner_shares(c, self.stress(gradient(c, [v.pos for v in c.verts])))
            for i in ti.static(range(4)):
                c.verts[i].force -= shares[i, :]

    @ti.kernel
    def move(self):
        """Symplectic Euler."""
        for v in self.mesh.verts:
            if v.free:
                v.vel = (v.vel + self.dt * (v.force / v.mass + vec3(GRAVITY))) / (1 + self.dt * self.damping)
                v.pos += self.dt * v.vel
            v.force = vec3(0)

    def substep(self):
        self.add_forces()
        self.move()

    def advance(self, seconds):
        for _ in range(round(seconds / self.dt)):
            self.substep()


def main():
    ti.init()
    mesh = ti.Patcher.from_arrays(*block(24, 6, 6))
    solid = NeoHookean(mesh, left_end(mesh))
    play("Neo-Hookean solid", mesh, lambda: solid.advance(min(1 / 60, 200 * solid.dt)), room=1.25)


if __name__ == "__main__":
    main()
