"""Particles are binned into dynamic lists, and each counts its cell's neighbours."""

import numpy as np


def build(ti):
    rng = np.random.default_rng(0)
    n, count = 64, 200_000
    members, x, near = ti.field(ti.i32), ti.Vector.field(2, ti.f32, count), ti.field(ti.i32, count)
    lists = ti.root.dense(ti.ij, n).dynamic(ti.k, 256, chunk_size=32)
    lists.place(members)
    x.from_numpy(0.999 * rng.random((count, 2), np.float32))

    @ti.kernel
    def search():
        for i, j in ti.ndrange(n, n):
            members[i, j].deactivate()
        for p in x:
            members[int(x[p].x * n), int(x[p].y * n)].append(p)
        for p in x:
            i, j = int(x[p].x * n), int(x[p].y * n)
            found = 0
            for k in range(members[i, j].length()):
                if (x[members[i, j, k]] - x[p]).norm() < 0.005:
                    found += 1
            near[p] = found

    return search, near.to_numpy
