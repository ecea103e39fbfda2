"""A six-point average in f64, on an odd-sized grid."""

import numpy as np


def build(ti):
    rng = np.random.default_rng(0)
    n = 101
    u, v = ti.field(ti.f64, (n, n, n)), ti.field(ti.f64, (n, n, n))
    v.from_numpy(rng.random((n, n, n), np.float32).astype(float))

    @ti.kernel
    def relax():
        for i, j, k in ti.ndrange((1, n - 1), (1, n - 1), (1, n - 1)):
            sides = v[i - 1, j, k] + v[i + 1, j, k] + v[i, j - 1, k] + v[i, j + 1, k]
            u[i, j, k] = (sides + v[i, j, k - 1] + v[i, j, k + 1]) / 6

    return relax, u.to_numpy
