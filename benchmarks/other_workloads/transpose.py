"""A transposed copy of a 1024 x 1024 grid, whose reads all fall into a few cache sets."""

import numpy as np


def build(ti):
    rng = np.random.default_rng(0)
    n = 1024
    u, v = ti.field(ti.f32, (n, n)), ti.field(ti.f32, (n, n))
    v.from_numpy(rng.random((n, n), np.float32))

    @ti.kernel
    def transpose():
        for i, j in u:
            u[i, j] = v[j, i]

    return transpose, u.to_numpy
