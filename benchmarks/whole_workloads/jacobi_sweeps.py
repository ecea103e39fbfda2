"""Forty Jacobi sweeps on a grid that does not fit the caches, swapping two fields."""

import numpy as np


def build(ti):
    n = 3072
    a, b, source = (ti.field(ti.f32, (n, n)) for _ in range(3))
    source.from_numpy(np.random.default_rng(0).random((n, n), np.float32))

    @ti.kernel
    def sweep(old: ti.template(), new: ti.template()):
        for i, j in ti.ndrange((1, n - 1), (1, n - 1)):
            new[i, j] = 0.25 * (old[i - 1, j] + old[i + 1, j] + old[i, j - 1] + old[i, j + 1] - source[i, j])

    def step():
        for _ in range(20):
            sweep(a, b)
            sweep(b, a)

    return step, a.to_numpy
