"""Two million values counted into 256 bins."""

import numpy as np


def build(ti):
    rng = np.random.default_rng(0)
    n = 1 << 21
    x, bins = ti.field(ti.f32, n), ti.field(ti.i32, 256)
    x.from_numpy(rng.random(n, np.float32))

    @ti.kernel
    def count():
        for i in x:
            bins[int(x[i] * 255)] += 1

    return count, bins.to_numpy
