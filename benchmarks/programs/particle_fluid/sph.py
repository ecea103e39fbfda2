"""Weakly compressible smoothed particle hydrodynamics. Lengths are in particle spacings."""

import math

import taichi as ti
from neighbours import NeighbourSearch

SUPPORT = 2.6
REST_DENSITY = 1.0
VISCOSITY = 0.1


@ti.func
def wendland(r):
    q = r / SUPPORT
    return 7 / (math.pi * SUPPORT**2) * (1 - q) ** 4 * (4 * q + 1)


@ti.func
def wendland_gradient(offset):
    q = offset.norm() / SUPPORT
    return -140 / (math.pi * SUPPORT**4) * (1 - q) ** 3 * offset


@ti.data_oriented
class Fluid:
    def __init__(self, columns, rows, box, gravity):
        self.rows, self.box, self.gravity = rows, box, gravity
        self.sound_speed = 10 * math.sqrt(2 * 9.8 * rows)
        self.dt = 0.2 * SUPPORT / self.sound_speed

        n = columns * rows
        self.x = ti.Vector.field(2, ti.f32, shape=n)
        self.v = ti.Vector.field(2, ti.f32, shape=n)
        self.acceleration = ti.Vector.field(2, ti.f32, shape=n)
        self.density = ti.field(ti.f32, shape=n)
        self.pressure = ti.field(ti.f32, shape=n)
        self.search = NeighbourSearch(n, box, SUPPORT)

    @ti.kernel
    def reset(self):
        for p in self.x:
            self.x[p] = [1 + p // self.rows, 1 + p % self.rows]
            self.v[p] = [0, 0]

    @ti.kernel
    def compute_pressure(self):
        for p in self.x:
            density = wendland(0.0)
            for k in range(self.search.count[p]):
                q = self.search.neighbours[p, k]
                density += wendland((self.x[p] - self.x[q]).norm())
            self.density[p] = density
            stiffness = REST_DENSITY * self.sound_speed**2 / 7
            self.pressure[p] = ti.max(stiffness * ((density / REST_DENSITY) ** 7 - 1), 0)

    @ti.kernel
    def compute_forces(self):
        for p in self.x:
            a = self.gravity[None]
            for k in range(self.search.count[p]):
                q = self.search.neighbours[p, k]
                offset = self.x[p] - self.x[q]
                push = self.pressure[p] / self.density[p] ** 2 + self.pressure[q] / self.density[q] ** 2
                approach = ti.min((self.v[p] - self.v[q]).dot(offset), 0) / (offset.norm_sqr() + 0.01)
                drag = VISCOSITY * SUPPORT * self.sound_speed * approach / (self.density[p] + self.density[q])
                a -= (push - drag) * wendland_gradient(offset)
            self.acceleration[p] = a

    @ti.kernel
    def advance(self):
        for p in self.x:
            self.v[p] += self.dt * self.acceleration[p]
            self.x[p] += self.dt * self.v[p]
            for d in ti.static(range(2)):
                inside = ti.math.clamp(self.x[p][d], 0.5, self.box[d] - 0.5)
                if inside != self.x[p][d]:
                    self.x[p][d] = inside
                    self.v[p][d] *= -0.3

    def step(self):
        self.search.update(self.x)
        self.compute_pressure()
        self.compute_forces()
        self.advance()
