"""A Laplacian on NumPy arrays of a size that the kernel does not know."""

import numpy as np


def build(ti):
    rng = np.random.default_rng(0)
    source = rng.random((1000, 1000), np.float32)
    target = np.zeros_like(source)

    @ti.kernel
    def laplace(u: ti.types.ndarray(), v: ti.types.ndarray()):
        for i, j in u:
            if 0 < i < u.shape[0] - 1 and 0 < j < u.shape[1] - 1:
                u[i, j] = 4 * v[i, j] - v[i - 1, j] - v[i + 1, j] - v[i, j - 1] - v[i, j + 1]

    return lambda: laplace(target, source), lambda: target
