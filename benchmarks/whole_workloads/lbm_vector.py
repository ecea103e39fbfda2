"""D3Q19 lattice Boltzmann on a vector field, with solid cells, in a data-oriented class."""

import itertools

import numpy as np


def build(ti):
    n = 64
    moves = [m for m in itertools.product((-1, 0, 1), repeat=3) if sum(map(abs, m)) <= 2]
    weights = [(1 / 3, 1 / 18, 1 / 36)[sum(map(abs, m))] for m in moves]

    @ti.data_oriented
    class Solver:
        def __init__(self):
            self.f, self.g = (ti.Vector.field(19, ti.f32, (n, n, n)) for _ in range(2))
            self.solid = ti.field(ti.i8, (n, n, n))
            self.e, self.w = ti.Vector.field(3, ti.i32, 19), ti.field(ti.f32, 19)
            rng = np.random.default_rng(0)
            self.e.from_numpy(np.array(moves, np.int32))
            self.w.from_numpy(np.array(weights, np.float32))
            self.solid.from_numpy((rng.random((n, n, n)) < 0.1).astype(np.int8))
            self.f.from_numpy((weights * (1 + 0.01 * rng.random((n, n, n, 19)))).astype(np.float32))

        @ti.kernel
        def step(self):
            for cell in ti.grouped(self.f):
                if self.solid[cell] == 0:
                    rho, u = self.f[cell].sum(), ti.Vector([0.0, 0.0, 0.0])
                    for s in ti.static(range(19)):
                        u += self.e[s] * self.f[cell][s] / rho
                    for s in ti.static(range(19)):
                        eu = self.e[s].dot(u)
                        rest = self.w[s] * rho * (1 + 3 * eu + 4.5 * eu * eu - 1.5 * u.dot(u))
                        self.g[cell][s] = self.f[cell][s] + 1.2 * (rest - self.f[cell][s])
            for cell in ti.grouped(self.f):
                if self.solid[cell] == 0:
                    for s in ti.static(range(19)):
                        J = (cell + self.e[s]) % n
                        if self.solid[J] == 0:
                            self.f[J][s] = self.g[cell][s]
                        else:
                            self.f[cell][18 - s] = self.g[cell][s]

    solver = Solver()
    return solver.step, solver.f.to_numpy
