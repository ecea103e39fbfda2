"""A damped wave on a time-indexed grid under a tape, written as nested range loops."""

import numpy as np


def build(ti):
    steps, n = 128, 256
    height = ti.field(ti.f32, (steps, n, n), needs_grad=True)
    pulse, loss = ti.field(ti.f32, (n, n), needs_grad=True), ti.field(ti.f32, (), needs_grad=True)
    pulse.from_numpy(np.random.default_rng(0).random((n, n), np.float32))

    @ti.func
    def curvature(t, i, j):
        around = height[t, i - 1, j] + height[t, i + 1, j] + height[t, i, j - 1] + height[t, i, j + 1]
        return around - 4 * height[t, i, j]

    @ti.kernel
    def start():
        for i, j in pulse:
            height[1, i, j] = pulse[i, j]

    @ti.kernel
    def advance(t: ti.i32):
        for i in range(1, n - 1):
            for j in range(1, n - 1):
                drive = 0.21 * curvature(t - 1, i, j) - 0.01 * curvature(t - 2, i, j)
                height[t, i, j] = 2 * height[t - 1, i, j] - height[t - 2, i, j] + drive

    @ti.kernel
    def measure():
        for i, j in pulse:
            loss[None] += 1e-4 * height[steps - 1, i, j] ** 2

    def step():
        with ti.ad.Tape(loss):
            start()
            for t in range(2, steps):
                advance(t)
            measure()

    return step, pulse.grad.to_numpy
