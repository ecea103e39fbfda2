"""A serial dynamic programme: the table of a longest common subsequence."""

import numpy as np


def build(ti):
    n = 2000
    a, b = np.random.default_rng(0).integers(0, 4, (2, n), np.int32)
    table = ti.field(ti.i32, (n + 1, n + 1))

    @ti.kernel
    def fill(a: ti.types.ndarray(), b: ti.types.ndarray()):
        ti.loop_config(serialize=True)
        for i in range(1, a.shape[0] + 1):
            for j in range(1, b.shape[0] + 1):
                table[i, j] = ti.max(
                    table[i - 1, j - 1] + (a[i - 1] == b[j - 1]), table[i - 1, j], table[i, j - 1]
                )

    return lambda: fill(a, b), table.to_numpy
