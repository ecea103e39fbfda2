"""Projective dynamics: large implicit steps for a soft solid, by matrix-free conjugate gradients."""

import labkit as ti
from labkit.examples._mesh_scene import GRAVITY, left_end, play
from labkit.examples._tetrahedra import corner_shares, gradient, set_up_solid
from labkit.examples.mesh_shapes import block

vec3 = ti.math.vec3


@ti.data_oriented
class ProjectiveDynamics:
    """The energy density is stiffness/2 |F - R|^2, where R is the rotation that is nearest to F.

    A step alternates between finding each R, and solving A dx = residual for the positions with R held.
    A is mass / dt^2 plus a Laplacian, and never changes.
    """

    def __init__(self, mesh, pinned=(), *, stiffness=8e5, density=1e3, dt=1 / 60, reorder=True):
        self.mesh, self.stiffness, self.dt = mesh, stiffness, dt
        set_up_solid(mesh, pinned, density, reorder)
        vectors = ("previous", "coasting", "residual", "direction", "product")
        mesh.verts.place(dict.fromkeys(vectors, vec3) | {"inverse_diagonal": ti.f32}, reorder=reorder)
        self.invert_diagonal()

    @ti.kernel
    def invert_diagonal(self):
        """Jacobi's preconditioner. Its zeros keep the solver from moving a vertex that is not free."""
        for c in self.mesh.cells:
            slopes = corner_shares(c, ti.Matrix.identity(ti.f32, 3)) / c.volume
            for i in ti.static(range(4)):
                c.verts[i].inverse_diagonal += self.stiffness * c.volume * slopes[i, :].norm_sqr()
        for v in self.mesh.verts:
            v.inverse_diagonal = 1 / (v.inverse_diagonal + v.mass / self.dt**2) if v.free else 0.0

    @ti.kernel
    def coast(self):
        for v in self.mesh.verts:
            v.previous = v.pos
            if v.free:
                v.pos += self.dt * (v.vel + self.dt * vec3(GRAVITY))
            v.coasting = v.pos

    @ti.kernel
    def project(self) -> float:
        """The local step, which starts a solve. Gives the squared size of the residual."""
        for v in self.mesh.verts:
            v.residual = v.mass / self.dt**2 * (v.coasting - v.pos)
            v.direction = vec3(0)
        ti.mesh_local(self.mesh.verts.pos, self.mesh.verts.residual)
        for c in self.mesh.cells:
            F = gradient(c, [v.pos for v in c.verts])
            R, _ = ti.polar_decompose(F)
            shares = corner_shares(c, self.stiffness * (R - F))
            for i in ti.static(range(4)):
                c.verts[i].residual += shares[i, :]
        size = 0.0
        for v in self.mesh.verts:
            size += v.inverse_diagonal * v.residual.norm_sqr()
        return size

    @ti.kernel
    def descend(self, size: float, kept: float) -> float:
        """One iteration of conjugate gradients, which keeps a share of the last direction."""
        for v in self.mesh.verts:
            v.direction = v.inverse_diagonal * v.residual + kept * v.direction
            v.product = v.mass / self.dt**2 * v.direction
        ti.mesh_local(self.mesh.verts.direction, self.mesh.verts.product)
        for c in self.mesh.cells:
            shares = corner_shares(c, self.stiffness * gradient(c, [v.direction for v in c.verts]))
            for i in ti.static(range(4)):
                c.verts[i].product += shares[i, :]
        curvature, remaining = 0.0, 0.0
        for v in self.mesh.verts:
            curvature += v.direction.dot(v.product)
        for v in self.mesh.verts:
            v.pos += size / curvature * v.direction
            v.residual -= size / curvature * v.product
            remaining += v.inverse_diagonal * v.residual.norm_sqr()
        return remaining

    @ti.kernel
    def finish(self):
        for v in self.mesh.verts:
            v.vel = (v.pos - v.previous) / self.dt

    def step(self, rounds=5, tolerance=1e-2, most_iterations=200):
        """Each solve shrinks its residual by `tolerance`. Gives the iterations that they took together."""
        self.coast()
        iterations = 0
        for _ in range(rounds):
            size, kept = self.project(), 0.0
            goal = tolerance**2 * size
            for _ in range(most_iterations):
                if size <= goal:
                    break
                remaining = self.descend(size, kept)
                size, kept = remaining, remaining / size
                iterations += 1
        self.finish()
        return iterations


def main():
    ti.init()
    mesh = ti.Patcher.from_arrays(*block(24, 6, 6))
    solid = ProjectiveDynamics(mesh, left_end(mesh))
    play("Projective dynamics", mesh, solid.step, room=1.25)


if __name__ == "__main__":
    main()
