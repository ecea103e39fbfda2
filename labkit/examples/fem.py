"""Matrix-free linear elasticity on a sparse grid of cubes: the forces at the vertices for a displacement."""

import itertools

import numpy as np

import labkit as ti
from labkit.examples._grids import load, make_blocks, place, shell

SIDE = 8
CORNERS = list(itertools.product((0, 1), repeat=3))


def element_stiffness():
    """For a unit cube, the 3 x 3 blocks between each two corners that multiply mu, and those for lambda."""
    sign = 2 * np.array(CORNERS) - 1
    factors = 0.5 + sign[:, None] * sign / (2 * np.sqrt(3))  # By Gauss point, corner and axis.
    gradients = sign * factors.prod(axis=2, keepdims=True) / factors
    outer = np.einsum("gai,gbj->abij", gradients, gradients) / 8
    shear = np.einsum("abkk,ij->abij", outer, np.eye(3)) + outer.swapaxes(2, 3)
    return shear.tolist(), outer.tolist()


@ti.data_oriented
class Elasticity:
    """A solid of the cells whose Lamé parameters are not zero. A cell has the index of its lowest vertex."""

    def __init__(self, mu, lam, *, grid="pointer", grouping="soa"):
        if any(np.take((mu, lam), -1, axis).any() for axis in (1, 2, 3)):
            raise ValueError("the last layer of cells along each axis must be empty, to hold vertices")
        self.k_mu, self.k_lambda = element_stiffness()
        self.u, self.force = ti.Vector.field(3, ti.f32), ti.Vector.field(3, ti.f32)
        self.mu, self.lam = ti.field(ti.f32), ti.field(ti.f32)
        blocks = make_blocks(grid, np.shape(mu), SIDE)
        place(blocks, ti.ijk, SIDE, (self.u, self.force, self.mu, self.lam), grouping)
        load(self.mu, np.asarray(mu, np.float32))
        load(self.lam, np.asarray(lam, np.float32))

    @ti.kernel
    def displace(self, u: ti.types.ndarray(ti.types.vector(3, ti.f32), 3)):
        """Set the displacement of the solid's vertices, which activates them."""
        for cell in ti.grouped(u):
            if self.mu[cell] != 0 or self.lam[cell] != 0:
                for corner in ti.grouped(ti.ndrange(2, 2, 2)):
                    self.u[cell + corner] = u[cell + corner]

    @ti.kernel
    def multiply(self):
        """force = K u. Each vertex gathers from its eight cells, so nothing is atomic."""
        for vertex in ti.grouped(self.mu):
            total = ti.Vector.zero(ti.f32, 3)
            for a in ti.static(range(8)):
                cell = vertex - ti.Vector(CORNERS[a])
                mu, lam = self.mu[cell], self.lam[cell]
                for b in ti.static(range(8)):
                    k = mu * ti.Matrix(self.k_mu[a][b]) + lam * ti.Matrix(self.k_lambda[a][b])
                    total += k @ self.u[cell + ti.Vector(CORNERS[b])]
            self.force[vertex] = total


def mixed_shell(n):
    """mu, lambda and a displacement, all random, for a spherical shell on an n x n x n grid."""
    rng = np.random.default_rng(0)
    mu, lam = shell(n, 0.3, 0.4) * (1 + rng.random((2, n, n, n), np.float32))
    return mu, lam, rng.random((n, n, n, 3), np.float32) - 0.5


def main():
    ti.init()
    mu, lam, _ = mixed_shell(64)
    solid = Elasticity(mu, lam)
    position = np.moveaxis(np.indices(mu.shape) - 32.0, 0, -1)
    motions = {
        "rotation": (np.cross((0, 0, 0.01), position), 0),
        "expansion": (0.01 * position, 0.01**2 * (3 * mu + 4.5 * lam).sum()),
    }
    for name, (u, exact) in motions.items():
        solid.displace(np.ascontiguousarray(u, np.float32))
        solid.multiply()
        print(f"energy of a small {name}: {(u * solid.force.to_numpy()).sum() / 2:.3f}, exactly {exact:.3f}")


if __name__ == "__main__":
    main()
