"""Each particle gathers the pull of six others, named by a table."""

import numpy as np


def build(ti):
    rng = np.random.default_rng(0)
    count = 100_003
    x, force = ti.Vector.field(3, ti.f32, count), ti.Vector.field(3, ti.f32, count)
    neighbours = ti.field(ti.i32, (count, 6))
    x.from_numpy(rng.random((count, 3), np.float32))
    near = np.arange(count)[:, None] + rng.integers(1, 2000, (count, 6))
    neighbours.from_numpy((near % count).astype(np.int32))

    @ti.kernel
    def pull():
        for p in x:
            total = ti.Vector.zero(ti.f32, 3)
            for k in range(6):
                d = x[neighbours[p, k]] - x[p]
                total += (d.norm() - 0.5) * d.normalized()
            force[p] = total

    return pull, force.to_numpy
