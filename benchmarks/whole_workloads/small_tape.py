"""A thousand small steps of a spring system under a tape, as in controller training."""

import numpy as np


def build(ti):
    steps, n = 1000, 40
    x, v, force = (ti.Vector.field(2, ti.f32, (steps + 1, n), needs_grad=True) for _ in range(3))
    rest, loss = ti.field(ti.f32, n, needs_grad=True), ti.field(ti.f32, (), needs_grad=True)
    start = np.zeros((steps + 1, n, 2), np.float32)
    start[0] = np.stack([np.cos(np.arange(n) / 7), np.sin(np.arange(n) / 7)], 1)
    x.from_numpy(start)
    rest.fill(0.12)

    @ti.kernel
    def springs(t: ti.i32):
        for i in range(n - 1):
            d = x[t - 1, i + 1] - x[t - 1, i]
            f = 50 * (d.norm() - rest[i]) * d / d.norm()
            force[t, i] += f
            force[t, i + 1] -= f

    @ti.kernel
    def advance(t: ti.i32):
        for i in range(n):
            v[t, i] = 0.99 * v[t - 1, i] + 0.002 * force[t, i]
            x[t, i] = x[t - 1, i] + 0.002 * v[t, i]

    @ti.kernel
    def measure():
        for i in range(n):
            loss[None] += x[steps, i].norm_sqr()

    def step():
        force.fill(0)
        with ti.ad.Tape(loss):
            for t in range(1, steps + 1):
                springs(t)
                advance(t)
            measure()

    return step, rest.grad.to_numpy
