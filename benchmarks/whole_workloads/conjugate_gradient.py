"""Thirty iterations of CG from small template kernels, with the scalars read in Python."""

import numpy as np


def build(ti):
    n = 256
    x, r, p, q = (ti.field(ti.f32, (n, n)) for _ in range(4))
    b = np.zeros((n, n), np.float32)
    b[1:-1, 1:-1] = np.random.default_rng(0).random((n - 2, n - 2))

    @ti.kernel
    def apply():
        for i, j in ti.ndrange((1, n - 1), (1, n - 1)):
            q[i, j] = 4.2 * p[i, j] - p[i - 1, j] - p[i + 1, j] - p[i, j - 1] - p[i, j + 1]

    @ti.kernel
    def dot(a: ti.template(), c: ti.template()) -> ti.f32:
        s = 0.0
        for cell in ti.grouped(a):
            s += a[cell] * c[cell]
        return s

    @ti.kernel
    def combine(out: ti.template(), a: ti.template(), k: ti.f32, c: ti.template()):
        for cell in ti.grouped(out):
            out[cell] = a[cell] + k * c[cell]

    def step():
        x.fill(0)
        r.from_numpy(b)
        p.copy_from(r)
        old = dot(r, r)
        for _ in range(30):
            apply()
            alpha = old / dot(p, q)
            combine(x, x, alpha, p)
            combine(r, r, -alpha, q)
            new = dot(r, r)
            combine(p, r, new / old, p)
            old = new

    return step, x.to_numpy
