"""Singular values of 100000 matrices of 3 x 3."""

import numpy as np


def build(ti):
    rng = np.random.default_rng(0)
    n = 100_000
    matrices, values = ti.Matrix.field(3, 3, ti.f32, n), ti.Vector.field(3, ti.f32, n)
    matrices.from_numpy(rng.random((n, 3, 3), np.float32) + np.eye(3, dtype=np.float32))

    @ti.kernel
    def decompose():
        for p in matrices:
            _, sigma, _ = ti.svd(matrices[p])
            values[p] = ti.Vector([sigma[0, 0], sigma[1, 1], sigma[2, 2]])

    return decompose, values.to_numpy
