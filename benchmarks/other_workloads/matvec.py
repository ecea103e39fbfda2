"""A dense matrix times a vector: a serial sum along each row."""

import numpy as np


def build(ti):
    rng = np.random.default_rng(0)
    n = 1024
    a, x, y = ti.field(ti.f32, (n, n)), ti.field(ti.f32, n), ti.field(ti.f32, n)
    a.from_numpy(rng.random((n, n), np.float32))
    x.from_numpy(rng.random(n, np.float32))

    @ti.kernel
    def multiply():
        for i in range(n):
            total = 0.0
            for j in range(n):
                total += a[i, j] * x[j]
            y[i] = total

    return multiply, y.to_numpy
