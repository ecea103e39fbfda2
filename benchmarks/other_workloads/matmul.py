"""A product of 256 x 256 matrices, accumulated in the field."""

import numpy as np


def build(ti):
    rng = np.random.default_rng(0)
    n = 256
    a, b, c = (ti.field(ti.f32, (n, n)) for _ in range(3))
    a.from_numpy(rng.random((n, n), np.float32))
    b.from_numpy(rng.random((n, n), np.float32))

    @ti.kernel
    def multiply():
        for i, j in c:
            c[i, j] = 0
            for k in range(n):
                c[i, j] += a[i, k] * b[k, j]

    return multiply, c.to_numpy
