"""Clamp the singular values of 2 x 2 deformation gradients, as snow does."""

import numpy as np


def build(ti):
    count = 250_007
    trial, elastic = (ti.Matrix.field(2, 2, ti.f32, count) for _ in range(2))
    trial.from_numpy((np.eye(2) + 0.1 * np.random.default_rng(0).normal(size=(count, 2, 2))).astype("f4"))

    @ti.kernel
    def project():
        for p in trial:
            u, sigma, v = ti.svd(trial[p])
            for d in ti.static(range(2)):
                sigma[d, d] = ti.min(ti.max(sigma[d, d], 0.975), 1.0045)
            elastic[p] = u @ sigma @ v.transpose()

    return project, elastic.to_numpy
