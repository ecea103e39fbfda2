"""Runge-Kutta steps of many Lorenz systems, in f64."""

import numpy as np


def build(ti):
    count, dt = 30_011, 1e-3
    start, end = (ti.Vector.field(3, ti.f64, count) for _ in range(2))
    start.from_numpy(np.random.default_rng(0).normal(size=(count, 3)))

    @ti.func
    def slope(s):
        return ti.Vector([10 * (s.y - s.x), s.x * (28 - s.z) - s.y, s.x * s.y - 2.5 * s.z])

    @ti.kernel
    def integrate(steps: int):
        for p in start:
            s = start[p]
            for _ in range(steps):
                a = slope(s)
                b = slope(s + dt / 2 * a)
                c = slope(s + dt / 2 * b)
                s += dt / 6 * (a + 2 * b + 2 * c + slope(s + dt * c))
            end[p] = s

    return lambda: integrate(20), end.to_numpy
