"""A square of cloth, by extended position-based dynamics, and a ball for it to fall on."""

import taichi as ti
import taichi.math as tm

vec3 = ti.types.vector(3, float)


@ti.dataclass
class Ball:
    center: vec3
    radius: float

    @ti.func
    def push_out(self, p):
        offset = p - self.center
        if offset.norm() < self.radius:
            p = self.center + offset.normalized(1e-9) * self.radius
        return p


Spring = ti.types.struct(ends=tm.ivec2, rest=ti.f32, bends=ti.i32)


@ti.data_oriented
class Cloth:
    # (di, dj, whether the spring resists bending)
    OFFSETS = ((1, 0, 0), (0, 1, 0), (1, 1, 0), (1, -1, 0), (2, 0, 1), (0, 2, 1))

    def __init__(self, n, substeps=20):
        self.n = n
        self.substeps = substeps
        self.dt = 1 / 60 / substeps
        self.gravity = 9.8
        self.wind = 0.0
        self.bend_compliance = 1e-5

        self.pos = ti.Vector.field(3, float)
        self.prev = ti.Vector.field(3, float)
        self.vel = ti.Vector.field(3, float)
        self.correction = ti.Vector.field(3, float)
        self.inv_mass = ti.field(float)
        for field in (self.pos, self.prev, self.vel, self.correction, self.inv_mass):
            ti.root.dense(ti.i, n * n).place(field)
        self.colors = tm.vec3.field(shape=n * n)
        self.indices = ti.field(ti.i32, shape=(n - 1) * (n - 1) * 6)
        self.springs = Spring.field(shape=sum((n - di) * (n - abs(dj)) for di, dj, _ in self.OFFSETS))

        self.ball = Ball.field(shape=(1,))
        self.ball[0] = Ball(center=vec3(0, 0.35, 0.1), radius=0.25)
        self.grabbed = ti.field(int, shape=())
        self.target = ti.Vector.field(3, float, shape=())

        self.reset()
        self.init_springs()
        self.init_mesh()

    @ti.func
    def index(self, i, j):
        return i * self.n + j

    @ti.kernel
    def reset(self):
        self.grabbed[None] = -1
        for i, j in ti.ndrange(self.n, self.n):
            k = self.index(i, j)
            self.pos[k] = [i / (self.n - 1) - 0.5, 0.8, j / (self.n - 1) - 0.5]
            self.vel[k] = 0, 0, 0
            self.inv_mass[k] = 0 if j == 0 and (i == 0 or i == self.n - 1) else 1

    @ti.kernel
    def init_springs(self):
        count = 0
        ti.loop_config(serialize=True)
        for i, j in ti.ndrange(self.n, self.n):
            for di, dj, bends in ti.static(self.OFFSETS):
                if i + di < self.n and 0 <= j + dj < self.n:
                    a, b = self.index(i, j), self.index(i + di, j + dj)
                    rest = tm.distance(self.pos[a], self.pos[b])
                    self.springs[ti.atomic_add(count, 1)] = Spring(tm.ivec2(a, b), rest, bends)

    @ti.kernel
    def init_mesh(self):
        for i, j in ti.ndrange(self.n - 1, self.n - 1):
            quad = i * (self.n - 1) + j
            for k, corner in ti.static(enumerate([(0, 0), (1, 0), (0, 1), (1, 1), (0, 1), (1, 0)])):
                self.indices[quad * 6 + k] = self.index(i + corner[0], j + corner[1])
        for i, j in ti.ndrange(self.n, self.n):
            if (i * 8 // self.n + j * 8 // self.n) % 2 == 0:
                self.colors[self.index(i, j)] = (0.22, 0.72, 0.52)
            else:
                self.colors[self.index(i, j)] = (1, 0.334, 0.52)

    @ti.kernel
    def predict(self, gravity: float, wind: vec3):
        for k in self.pos:
            self.prev[k] = self.pos[k]
            if self.inv_mass[k] == 0.0:
                continue
            self.vel[k] += self.dt * (wind * (1 + 0.5 * ti.sin(9 * self.pos[k].x)) - vec3(0, gravity, 0))
            self.pos[k] += self.dt * self.vel[k]

    @ti.kernel
    def solve_springs(self, bend_compliance: ti.f32):
        self.correction.fill(0)
        for s in self.springs:
            a, b = self.springs[s].ends
            d = self.pos[a] - self.pos[b]
            alpha = ti.select(self.springs[s].bends, bend_compliance / self.dt**2, 0.0)
            step = (self.springs[s].rest - d.norm()) / (self.inv_mass[a] + self.inv_mass[b] + alpha + 1e-9)
            self.correction[a] += self.inv_mass[a] * step * d.normalized(1e-9)
            self.correction[b] -= self.inv_mass[b] * step * d.normalized(1e-9)
        for k in self.pos:
            self.pos[k] += 0.25 * self.correction[k]  # Jacobi iterations overshoot without relaxation.

    @ti.kernel
    def finish(self):
        for k in self.pos:
            if k == self.grabbed[None] and self.inv_mass[k] > 0:
                self.pos[k] = tm.mix(self.pos[k], self.target[None], 0.1)
            self.pos[k] = self.ball[0].push_out(self.pos[k])
            self.pos[k].y = max(self.pos[k].y, 0.005)
            self.vel[k] = (self.pos[k] - self.prev[k]) / self.dt * ti.exp(-self.dt)

    def step(self):
        for _ in range(self.substeps):
            self.predict(self.gravity, ti.Vector([0, 0, self.wind]))
            self.solve_springs(self.bend_compliance)
            self.finish()
