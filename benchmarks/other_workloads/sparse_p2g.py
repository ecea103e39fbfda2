"""Particles scatter their mass to 27 nodes of a sparse grid, which is cleared first."""

import numpy as np


def build(ti):
    rng = np.random.default_rng(0)
    n, count = 128, 100_000
    mass, x = ti.field(ti.f32), ti.Vector.field(3, ti.f32, count)
    blocks = ti.root.pointer(ti.ijk, n // 4)
    blocks.dense(ti.ijk, 4).place(mass)
    x.from_numpy(0.3 + 0.3 * rng.random((count, 3), np.float32))

    @ti.kernel
    def scatter():
        for p in x:
            corner = ti.cast(x[p] * n - 0.5, ti.i32)
            for a, b, c in ti.static(ti.ndrange(3, 3, 3)):
                mass[corner + ti.Vector([a, b, c])] += x[p].x * (1 + a) + b * c

    def step():
        blocks.deactivate_all()
        scatter()

    return step, mass.to_numpy
