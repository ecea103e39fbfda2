"""A D2Q9 stream-and-collide step on a periodic grid of nine-component cells."""

import numpy as np


def build(ti):
    w, h = 501, 301
    old, new = (ti.Vector.field(9, ti.f32, (w, h)) for _ in range(2))
    old.from_numpy(0.1 + 0.02 * np.random.default_rng(0).random((w, h, 9), np.float32))

    @ti.kernel
    def step():
        for i, j in old:
            f, momentum = ti.Vector.zero(ti.f32, 9), ti.Vector.zero(ti.f32, 2)
            for a, b in ti.static(ti.ndrange((-1, 2), (-1, 2))):
                k = ti.static(3 * a + b + 4)
                f[k] = old[(i - a) % w, (j - b) % h][k]
                momentum += f[k] * ti.Vector([a, b])
            density = f.sum()
            u = momentum / density
            for a, b in ti.static(ti.ndrange((-1, 2), (-1, 2))):
                k = ti.static(3 * a + b + 4)
                along = a * u.x + b * u.y
                weight = 4 / 9 / 4 ** (a * a + b * b)
                rest = weight * density * (1 + 3 * along + 4.5 * along**2 - 1.5 * u.norm_sqr())
                new[i, j][k] = f[k] + 1.2 * (rest - f[k])

    return step, new.to_numpy
