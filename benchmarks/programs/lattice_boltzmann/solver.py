"""Flow past a cylinder in a channel, with BGK collisions and bounce-back walls."""

import taichi as ti
from d2q9 import DIRECTIONS, OPPOSITE, Q, equilibrium, moments


@ti.data_oriented
class Channel:
    def __init__(self, nx, ny, inflow=0.08, reynolds=200):
        self.nx, self.ny, self.inflow = nx, ny, inflow
        self.radius = ny / 10
        viscosity = inflow * 2 * self.radius / reynolds
        self.omega = 1 / (3 * viscosity + 0.5)

        self.f = ti.Vector.field(Q, ti.f32, shape=(nx, ny))
        self.f_post = ti.Vector.field(Q, ti.f32, shape=(nx, ny))
        self.rho = ti.field(ti.f32, shape=(nx, ny))
        self.velocity = ti.Vector.field(2, ti.f32, shape=(nx, ny))
        self.solid = ti.field(ti.i32, shape=(nx, ny))

    @ti.kernel
    def reset(self):
        for i, j in self.rho:
            offset = ti.Vector([i - self.nx / 5, j - self.ny / 2 - 1.5])
            self.solid[i, j] = offset.norm() < self.radius or j == 0 or j == self.ny - 1
            self.f[i, j] = equilibrium(1.0, ti.Vector([self.inflow, 0.0]))

    @ti.kernel
    def collide(self):
        for i, j in self.rho:
            f = self.f[i, j]
            rho, u = moments(f)
            self.rho[i, j] = rho
            self.velocity[i, j] = u
            self.f_post[i, j] = f + self.omega * (equilibrium(rho, u) - f)

    @ti.kernel
    def stream(self):
        for i, j in ti.ndrange((1, self.nx - 1), (1, self.ny - 1)):
            if self.solid[i, j] == 0:
                for k in ti.static(range(Q)):
                    si, sj = i - DIRECTIONS[k][0], j - DIRECTIONS[k][1]
                    if self.solid[si, sj]:
                        self.f[i, j][k] = self.f_post[i, j][OPPOSITE[k]]
                    else:
                        self.f[i, j][k] = self.f_post[si, sj][k]

    @ti.kernel
    def open_ends(self):
        for j in range(1, self.ny - 1):
            self.f[0, j] = equilibrium(self.rho[1, j], ti.Vector([self.inflow, 0.0]))
            self.f[self.nx - 1, j] = equilibrium(1.0, self.velocity[self.nx - 2, j])

    def step(self):
        self.collide()
        self.stream()
        self.open_ends()
