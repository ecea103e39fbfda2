"""The moving least squares material point method, in the unit square."""

import taichi as ti
from materials import kirchhoff_stress

Particle = ti.types.struct(
    x=ti.math.vec2, v=ti.math.vec2, C=ti.math.mat2, F=ti.math.mat2, plastic=ti.f32, material=ti.i32
)


@ti.data_oriented
class Solver:
    def __init__(self, n_grid, n_particles, gravity):
        self.n_grid, self.gravity = n_grid, gravity
        self.dx = 1 / n_grid
        self.dt = 0.0128 * self.dx
        self.volume = (self.dx / 2) ** 2
        self.mass = self.volume

        self.particles = Particle.field(shape=n_particles)
        self.grid_v = ti.Vector.field(2, ti.f32, shape=(n_grid, n_grid))
        self.grid_m = ti.field(ti.f32, shape=(n_grid, n_grid))

    @ti.kernel
    def add_block(self, first: int, side: int, corner: ti.math.vec2, material: int):
        for i, j in ti.ndrange(side, side):
            x = corner + (ti.Vector([i, j]) + 0.5) * self.dx / 2
            self.particles[first + i * side + j] = Particle(
                x=x, v=ti.math.vec2(0, -1), F=ti.math.eye(2), plastic=1.0, material=material
            )

    @ti.func
    def stencil(self, x):
        base = (x / self.dx - 0.5).cast(int)
        fx = x / self.dx - base
        return base, fx, 0.5 * (1.5 - fx) ** 2, 0.75 - (fx - 1) ** 2, 0.5 * (fx - 0.5) ** 2

    @ti.kernel
    def particle_to_grid(self):
        for p in self.particles:
            particle = self.particles[p]
            base, fx, w0, w1, w2 = self.stencil(particle.x)
            w = [w0, w1, w2]
            trial = (ti.math.eye(2) + self.dt * particle.C) @ particle.F
            stress, F, plastic = kirchhoff_stress(particle.material, trial, particle.plastic)
            self.particles[p].F = F
            self.particles[p].plastic = plastic
            affine = -self.dt * self.volume * 4 / self.dx**2 * stress + self.mass * particle.C
            for i, j in ti.static(ti.ndrange(3, 3)):
                offset = ti.Vector([i, j])
                weight = w[i].x * w[j].y
                momentum = self.mass * particle.v + affine @ ((offset - fx) * self.dx)
                self.grid_v[base + offset] += weight * momentum
                self.grid_m[base + offset] += weight * self.mass

    @ti.kernel
    def update_grid(self):
        for cell in ti.grouped(self.grid_m):
            if self.grid_m[cell] > 0:
                v = self.grid_v[cell] / self.grid_m[cell] + self.dt * self.gravity[None]
                for d in ti.static(range(2)):
                    if (cell[d] < 3 and v[d] < 0) or (cell[d] > self.n_grid - 4 and v[d] > 0):
                        v[d] = 0
                self.grid_v[cell] = v

    @ti.kernel
    def grid_to_particle(self):
        for p in self.particles:
            base, fx, w0, w1, w2 = self.stencil(self.particles[p].x)
            w = [w0, w1, w2]
            v, C = ti.math.vec2(0), ti.math.mat2(0)
            for i, j in ti.static(ti.ndrange(3, 3)):
                offset = ti.Vector([i, j])
                weight = w[i].x * w[j].y
                node = self.grid_v[base + offset]
                v += weight * node
                C += 4 / self.dx * weight * node.outer_product(offset - fx)
            self.particles[p].v = v
            self.particles[p].C = C
            self.particles[p].x += self.dt * v

    def substep(self):
        self.grid_v.fill(0)
        self.grid_m.fill(0)
        self.particle_to_grid()
        self.update_grid()
        self.grid_to_particle()
