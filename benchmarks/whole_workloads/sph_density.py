"""Counting sort into a grid, then a sum over the neighbours in 27 cells, as SPH and DEM programs do."""

import numpy as np


def build(ti):
    n, g = 200_000, 32
    x = ti.Vector.field(3, ti.f32, n)
    points = np.random.default_rng(0).random((n, 3), np.float32) * 0.999
    x.from_numpy(points[np.lexsort((points * g).astype(int).T[::-1])])
    count, start, ids = ti.field(ti.i32, g**3), ti.field(ti.i32, g**3 + 1), ti.field(ti.i32, n)
    density = ti.field(ti.f32, n)

    @ti.func
    def flat(c):
        return (c[0] * g + c[1]) * g + c[2]

    @ti.kernel
    def step():
        for c in count:
            count[c] = 0
        for p in x:
            count[flat(ti.cast(x[p] * g, ti.i32))] += 1
        ti.loop_config(serialize=True)
        for c in range(g**3):
            start[c + 1] = start[c] + count[c]
        for p in x:
            c = flat(ti.cast(x[p] * g, ti.i32))
            ids[start[c] + ti.atomic_sub(count[c], 1) - 1] = p
        for p in x:
            density[p] = 0
            home = ti.cast(x[p] * g, ti.i32)
            for offset in ti.grouped(ti.ndrange((-1, 2), (-1, 2), (-1, 2))):
                cell = home + offset
                if cell.min() >= 0 and cell.max() < g:
                    for k in range(start[flat(cell)], start[flat(cell) + 1]):
                        q = (x[p] - x[ids[k]]).norm() * g
                        if q < 0.5:
                            density[p] += 6 * q**3 - 6 * q**2 + 1
                        elif q < 1:
                            density[p] += 2 * (1 - q) ** 3

    return step, density.to_numpy
