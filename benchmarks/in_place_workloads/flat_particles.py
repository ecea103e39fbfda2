"""Move a million particles in place, in flat arrays of three numbers each."""

import numpy as np


def build(ti):
    n, rng = 1 << 20, np.random.default_rng(0)
    x, v = ti.ndarray(ti.f32, 3 * n), ti.ndarray(ti.f32, 3 * n)
    v.from_numpy(rng.random(3 * n, np.float32))

    @ti.kernel
    def move(x: ti.types.ndarray(), v: ti.types.ndarray(), count: ti.i32):
        for i in range(count):
            for d in ti.static(range(3)):
                x[3 * i + d] += 0.01 * v[3 * i + d]

    return lambda: move(x, v, n), x.to_numpy
