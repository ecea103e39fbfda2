"""A histogram of the distances between all pairs of points."""

import numpy as np


def build(ti):
    count, bins = 1501, 100
    x, histogram = ti.Vector.field(3, ti.f32, count), ti.field(ti.i32, bins)
    x.from_numpy(np.random.default_rng(0).random((count, 3), np.float32))

    @ti.kernel
    def count_pairs():
        for b in histogram:
            histogram[b] = 0
        for i in x:
            for j in range(i):
                distance = (x[i] - x[j]).norm()
                if distance < 1:
                    histogram[int(distance * (bins - 1))] += 1

    return count_pairs, histogram.to_numpy
