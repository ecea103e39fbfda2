"""A red-black sweep of over-relaxation on 1024 x 1024 cells, around obstacles."""

import numpy as np


def build(ti):
    n, rng = 1024, np.random.default_rng(0)
    p, source, fluid = ti.field(ti.f32, (n, n)), ti.field(ti.f32, (n, n)), ti.field(ti.i32, (n, n))
    source.from_numpy(rng.random((n, n), np.float32))
    fluid.from_numpy((rng.random((n, n)) < 0.95).astype(np.int32))

    @ti.kernel
    def relax(colour: ti.i32):
        for i, j in ti.ndrange((1, n - 1), (1, n - 1)):
            if (i + j) % 2 == colour and fluid[i, j] == 1:
                around = p[i - 1, j] + p[i + 1, j] + p[i, j - 1] + p[i, j + 1]
                p[i, j] += 1.5 * ((around - source[i, j]) / 4 - p[i, j])

    def step():
        relax(0)
        relax(1)

    return step, p.to_numpy
