"""A dam break by FLIP on a staggered grid, with a Jacobi pressure solve, in a data-oriented class."""

import numpy as np

AIR, FLUID, SOLID = 0, 1, 2


class Pair:
    def __init__(self, cur, nxt):
        self.cur, self.nxt = cur, nxt

    def swap(self):
        self.cur, self.nxt = self.nxt, self.cur


def build(ti):
    @ti.data_oriented
    class Flip:
        def __init__(self, res, points, dt=2e-3, blend=0.95):
            self.res, self.dx, self.dt, self.blend = res, 1 / res, dt, blend
            self.u, self.u_old, self.u_weight = (ti.field(float, (res + 1, res)) for _ in range(3))
            self.v, self.v_old, self.v_weight = (ti.field(float, (res, res + 1)) for _ in range(3))
            self.kind = ti.field(int, (res, res))
            self.divergence = ti.field(float, (res, res))
            self.pressure = Pair(ti.field(float, (res, res)), ti.field(float, (res, res)))
            self.pos = ti.Vector.field(2, float, len(points))
            self.vel = ti.Vector.field(2, float, len(points))
            self.pos.from_numpy(points)

        @ti.func
        def splat(self, grid, weight, x, value, stagger):
            g = x / self.dx - stagger
            base = ti.floor(g, int)
            f = g - base
            for i, j in ti.static(ti.ndrange(2, 2)):
                w = (f.x if i else 1 - f.x) * (f.y if j else 1 - f.y)
                grid[base.x + i, base.y + j] += w * value
                weight[base.x + i, base.y + j] += w

        @ti.func
        def sample(self, grid, x, stagger):
            g = x / self.dx - stagger
            i, j = int(g.x), int(g.y)
            low = ti.math.mix(grid[i, j], grid[i + 1, j], g.x - i)
            high = ti.math.mix(grid[i, j + 1], grid[i + 1, j + 1], g.x - i)
            return ti.math.mix(low, high, g.y - j)

        @ti.func
        def velocity(self, u, v, x):
            return ti.Vector([self.sample(u, x, ti.Vector([0, 0.5])), self.sample(v, x, ti.Vector([0.5, 0]))])

        @ti.kernel
        def mark_cells(self):
            for i, j in self.kind:
                wall = i == 0 or j == 0 or i == self.res - 1 or j == self.res - 1
                self.kind[i, j] = SOLID if wall else AIR
            for p in self.pos:
                cell = int(self.pos[p] / self.dx)
                if self.kind[cell] != SOLID:
                    self.kind[cell] = FLUID

        @ti.kernel
        def to_grid(self):
            for p in self.pos:
                self.splat(self.u, self.u_weight, self.pos[p], self.vel[p].x, ti.Vector([0, 0.5]))
                self.splat(self.v, self.v_weight, self.pos[p], self.vel[p].y, ti.Vector([0.5, 0]))

        @ti.kernel
        def normalize(self, grid: ti.template(), weight: ti.template()):
            for cell in ti.grouped(grid):
                if weight[cell] > 0:
                    grid[cell] /= weight[cell]

        @ti.kernel
        def gravity_and_walls(self):
            for i, j in self.v:
                self.v[i, j] -= 9.8 * self.dt
            for i, j in self.kind:
                if self.kind[i, j] == SOLID:
                    self.u[i, j] = 0
                    self.u[i + 1, j] = 0
                    self.v[i, j] = 0
                    self.v[i, j + 1] = 0

        @ti.kernel
        def find_divergence(self):
            for i, j in self.kind:
                self.divergence[i, j] = self.u[i + 1, j] - self.u[i, j] + self.v[i, j + 1] - self.v[i, j]

        @ti.kernel
        def jacobi(self, p: ti.template(), new_p: ti.template()):
            for i, j in p:
                if self.kind[i, j] == FLUID:
                    total, count = 0.0, 0
                    for di, dj in ti.static([(-1, 0), (1, 0), (0, -1), (0, 1)]):
                        if self.kind[i + di, j + dj] != SOLID:
                            total += p[i + di, j + dj]
                            count += 1
                    new_p[i, j] = (total - self.divergence[i, j]) / count
                else:
                    new_p[i, j] = 0

        @ti.kernel
        def project(self, p: ti.template()):
            for i, j in ti.ndrange((1, self.res - 1), (1, self.res - 1)):
                if self.kind[i - 1, j] != SOLID:
                    self.u[i, j] -= p[i, j] - p[i - 1, j]
                if self.kind[i, j - 1] != SOLID:
                    self.v[i, j] -= p[i, j] - p[i, j - 1]

        @ti.kernel
        def to_particles(self):
            for p in self.pos:
                x = self.pos[p]
                pic = self.velocity(self.u, self.v, x)
                flip = self.vel[p] + pic - self.velocity(self.u_old, self.v_old, x)
                self.vel[p] = self.blend * flip + (1 - self.blend) * pic
                middle = ti.math.clamp(x + 0.5 * self.dt * pic, self.dx, 1 - self.dx)
                x += self.dt * self.velocity(self.u, self.v, middle)
                self.pos[p] = ti.math.clamp(x, 1.01 * self.dx, 1 - 1.01 * self.dx)

        def substep(self):
            for grid in (self.u, self.v, self.u_weight, self.v_weight):
                grid.fill(0)
            self.mark_cells()
            self.to_grid()
            self.normalize(self.u, self.u_weight)
            self.normalize(self.v, self.v_weight)
            self.u_old.copy_from(self.u)
            self.v_old.copy_from(self.v)
            self.gravity_and_walls()
            self.find_divergence()
            for _ in range(60):
                self.jacobi(self.pressure.cur, self.pressure.nxt)
                self.pressure.swap()
            self.project(self.pressure.cur)
            self.to_particles()

    points = np.random.default_rng(0).uniform((0.005, 0.005), (0.4, 0.7), (100_000, 2))
    fluid = Flip(256, points.astype(np.float32))

    def step():
        for _ in range(2):
            fluid.substep()

    return step, fluid.vel.to_numpy
