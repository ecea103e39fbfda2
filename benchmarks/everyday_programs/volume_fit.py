"""A differentiable volume renderer fits a density grid to pictures from several sides, with Adam."""

import math

import numpy as np


def build(ti):
    @ti.data_oriented
    class Adam:
        def __init__(self, param, rate):
            self.param, self.rate, self.count = param, rate, 0
            self.mean = ti.field(ti.f32, param.shape)
            self.square = ti.field(ti.f32, param.shape)

        @ti.kernel
        def update(self, rate: ti.f32):
            for cell in ti.grouped(self.param):
                g = self.param.grad[cell]
                self.mean[cell] = 0.9 * self.mean[cell] + 0.1 * g
                self.square[cell] = 0.999 * self.square[cell] + 0.001 * g * g
                self.param[cell] -= rate * self.mean[cell] / (ti.sqrt(self.square[cell]) + 1e-8)

        def step(self):
            self.count += 1
            self.update(self.rate * math.sqrt(1 - 0.999**self.count) / (1 - 0.9**self.count))

    @ti.data_oriented
    class Renderer:
        def __init__(self, grid, res, views, samples):
            self.grid, self.res, self.views, self.samples = grid, res, views, samples
            self.logits = ti.field(ti.f32, (grid,) * 3, needs_grad=True)
            self.density = ti.field(ti.f32, (grid,) * 3, needs_grad=True)
            self.depth = ti.field(ti.f32, (views, res, res), needs_grad=True)
            self.target = ti.field(ti.f32, (views, res, res))
            self.loss = ti.field(ti.f32, (), needs_grad=True)

        @ti.kernel
        def activate(self):
            for cell in ti.grouped(self.logits):
                self.density[cell] = ti.log(1 + ti.exp(self.logits[cell]))

        @ti.func
        def trilinear(self, p):
            g = (p + 0.5) * (self.grid - 1)
            base = ti.cast(ti.floor(g), ti.i32)
            f = g - base
            value = 0.0
            for i, j, k in ti.static(ti.ndrange(2, 2, 2)):
                w = (f[0] if i else 1 - f[0]) * (f[1] if j else 1 - f[1]) * (f[2] if k else 1 - f[2])
                value += w * self.density[base[0] + i, base[1] + j, base[2] + k]
            return value

        @ti.func
        def turn(self, p, angle):
            c, s = ti.cos(angle), ti.sin(angle)
            return ti.Vector([c * p[0] + s * p[2], p[1], c * p[2] - s * p[0]])

        @ti.kernel
        def march(self, view: ti.i32, angle: ti.f32):
            for u, v, k in ti.ndrange(self.res, self.res, self.samples):
                ray = ti.Vector(
                    [0.6 * ((u + 0.5) / self.res - 0.5), 0.6 * ((v + 0.5) / self.res - 0.5), -1.0]
                )
                distance = 1.3 + 1.4 * (k + 0.5) / self.samples
                p = self.turn(ti.Vector([0.0, 0.0, 2.0]) + distance * ray.normalized(), angle)
                if ti.abs(p).max() < 0.499:
                    self.depth[view, u, v] += self.trilinear(p) * 1.4 / self.samples

        @ti.kernel
        def compare(self, view: ti.i32):
            for u, v in ti.ndrange(self.res, self.res):
                opacity = 1 - ti.exp(-self.depth[view, u, v])
                self.loss[None] += (opacity - self.target[view, u, v]) ** 2 / self.res**2

        @ti.kernel
        def smoothness(self):
            for i, j, k in ti.ndrange(self.grid - 1, self.grid - 1, self.grid - 1):
                here = self.density[i, j, k]
                ahead = ti.Vector(
                    [self.density[i + 1, j, k], self.density[i, j + 1, k], self.density[i, j, k + 1]]
                )
                self.loss[None] += 1e-7 * (ahead - here).norm(1e-4)

        def render(self):
            self.activate()
            for view in range(self.views):
                self.march(view, 0.1 + math.pi * view / self.views)

        def photograph(self, logits):
            self.logits.from_numpy(logits.astype(np.float32))
            self.render()
            self.target.from_numpy(1 - np.exp(-self.depth.to_numpy()))

    renderer = Renderer(grid=48, res=64, views=4, samples=48)
    x, y, z = np.meshgrid(*[np.linspace(-0.5, 0.5, 48)] * 3, indexing="ij")
    renderer.photograph(np.where(np.hypot(np.hypot(x, y) - 0.3, z) < 0.12, 6.0, -6.0))
    renderer.logits.from_numpy(np.random.default_rng(7).normal(-1, 0.3, x.shape).astype(np.float32))
    optimizer = Adam(renderer.logits, rate=0.02)

    def step():
        renderer.depth.fill(0)
        with ti.ad.Tape(loss=renderer.loss):
            renderer.render()
            for view in range(renderer.views):
                renderer.compare(view)
            renderer.smoothness()
        optimizer.step()

    return step, renderer.logits.grad.to_numpy
