"""A five-point stencil that carries the block_dim hint of a program written for a GPU."""

import numpy as np


def build(ti):
    n = 1536
    u, v = ti.field(ti.f32, (n, n)), ti.field(ti.f32, (n, n))
    v.from_numpy(np.random.default_rng(0).random((n, n), np.float32))

    @ti.kernel
    def step():
        ti.loop_config(block_dim=64)
        for i, j in ti.ndrange((1, n - 1), (1, n - 1)):
            u[i, j] = 4 * v[i, j] - v[i - 1, j] - v[i + 1, j] - v[i, j - 1] - v[i, j + 1]

    return step, u.to_numpy
