"""The D2Q9 lattice."""

import taichi as ti

Q = 9
DIRECTIONS = ((0, 0), (1, 0), (0, 1), (-1, 0), (0, -1), (1, 1), (-1, 1), (-1, -1), (1, -1))
WEIGHTS = (4 / 9, 1 / 9, 1 / 9, 1 / 9, 1 / 9, 1 / 36, 1 / 36, 1 / 36, 1 / 36)
OPPOSITE = (0, 3, 4, 1, 2, 7, 8, 5, 6)


@ti.func
def equilibrium(rho, u):
    f = ti.Vector.zero(ti.f32, Q)
    for k in ti.static(range(Q)):
        eu = ti.Vector(DIRECTIONS[k]).dot(u)
        f[k] = WEIGHTS[k] * rho * (1 + 3 * eu + 4.5 * eu * eu - 1.5 * u.dot(u))
    return f


@ti.func
def moments(f):
    rho = f.sum()
    momentum = ti.Vector([0.0, 0.0])
    for k in ti.static(range(Q)):
        momentum += f[k] * ti.Vector(DIRECTIONS[k])
    return rho, momentum / rho
