"""A sparse matrix in CSR arrays times a vector, in f64."""

import numpy as np


def build(ti):
    n = 200_000
    rng = np.random.default_rng(0)
    lengths = rng.integers(3, 28, n)
    starts = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
    columns = ((np.repeat(np.arange(n), lengths) + rng.integers(-300, 300, starts[-1])) % n).astype(np.int32)
    values, x, y = rng.random(starts[-1]), rng.random(n), np.zeros(n)
    array = ti.types.ndarray()

    @ti.kernel
    def product(starts: array, columns: array, values: array, x: array, y: array):
        for i in y:
            s = ti.f64(0.0)
            for k in range(starts[i], starts[i + 1]):
                s += values[k] * x[columns[k]]
            y[i] = s

    return lambda: product(starts, columns, values, x, y), y.copy
