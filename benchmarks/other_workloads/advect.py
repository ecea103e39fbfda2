"""Semi-Lagrangian advection of a colour field: clamped, bilinear gathers."""

import numpy as np


def build(ti):
    rng = np.random.default_rng(0)
    n = 512
    velocity = ti.Vector.field(2, ti.f32, (n, n))
    dye, moved = ti.Vector.field(3, ti.f32, (n, n)), ti.Vector.field(3, ti.f32, (n, n))
    velocity.from_numpy(4 * rng.random((n, n, 2), np.float32) - 2)
    dye.from_numpy(rng.random((n, n, 3), np.float32))

    @ti.func
    def sample(x, y):
        return dye[ti.max(0, ti.min(n - 1, ti.Vector([int(x), int(y)])))]

    @ti.kernel
    def advect():
        for i, j in velocity:
            source = ti.Vector([i, j]) - velocity[i, j]
            x, y = ti.floor(source.x), ti.floor(source.y)
            a, b = source.x - x, source.y - y
            near = sample(x, y) * (1 - a) + sample(x + 1, y) * a
            far = sample(x, y + 1) * (1 - a) + sample(x + 1, y + 1) * a
            moved[i, j] = near * (1 - b) + far * b

    return advect, moved.to_numpy
