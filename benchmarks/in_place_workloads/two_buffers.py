"""Diffusion between the two halves of one field, which arguments choose."""

import numpy as np


def build(ti):
    n = 1024
    u = ti.field(ti.f32, (2, n, n))
    u.from_numpy(np.random.default_rng(0).random((2, n, n), np.float32))

    @ti.kernel
    def diffuse(new: ti.i32, old: ti.i32):
        for i, j in ti.ndrange((1, n - 1), (1, n - 1)):
            around = u[old, i - 1, j] + u[old, i + 1, j] + u[old, i, j - 1] + u[old, i, j + 1]
            u[new, i, j] = 0.6 * u[old, i, j] + 0.1 * around

    def step():
        diffuse(1, 0)
        diffuse(0, 1)

    return step, u.to_numpy
