"""Time steps of several kernels. Each function gives a step, and the field of its result."""

import labkit as ti


def _field(values):
    field = ti.field(ti.f32, values.shape)
    field.from_numpy(values)
    return field


def jacobi(start, sweeps):
    n, a, b, source = len(start), _field(0 * start), _field(0 * start), _field(start)

    @ti.kernel
    def sweep(old: ti.template(), new: ti.template()):
        for i, j in ti.ndrange((1, n - 1), (1, n - 1)):
            new[i, j] = 0.25 * (old[i - 1, j] + old[i + 1, j] + old[i, j - 1] + old[i, j + 1] - source[i, j])

    def step():
        for _ in range(sweeps // 2):
            sweep(a, b)
            sweep(b, a)

    return step, a


def heat(start, sweeps):
    n, a, b = len(start), _field(start), _field(start)

    @ti.kernel
    def diffuse(u: ti.template(), new: ti.template()):
        for i, j, k in ti.ndrange((1, n - 1), (1, n - 1), (1, n - 1)):
            across = u[i - 1, j, k] + u[i + 1, j, k] + u[i, j - 1, k] + u[i, j + 1, k]
            new[i, j, k] = 0.4 * u[i, j, k] + 0.1 * (across + u[i, j, k - 1] + u[i, j, k + 1])

    @ti.kernel
    def insulate(u: ti.template()):
        for p, q in ti.ndrange((1, n - 1), (1, n - 1)):
            u[0, p, q], u[n - 1, p, q] = u[1, p, q], u[n - 2, p, q]
            u[p, 0, q], u[p, n - 1, q] = u[p, 1, q], u[p, n - 2, q]
            u[p, q, 0], u[p, q, n - 1] = u[p, q, 1], u[p, q, n - 2]

    def step():
        for old, new in [(a, b), (b, a)] * (sweeps // 2):
            diffuse(old, new)
            insulate(new)

    return step, a


def wave(start, sweeps):
    n, a, b = len(start), _field(start), _field(start)

    @ti.kernel
    def advance(u: ti.template(), other: ti.template()):
        for i, j in ti.ndrange((1, n - 1), (1, n - 1)):
            other[i, j] = (
                u[i, j] - other[i, j] + 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])
            )

    @ti.kernel
    def reflect(u: ti.template()):
        for i in range(1, n - 1):
            u[i, 0], u[i, n - 1] = u[i, 1], u[i, n - 2]
        for j in range(1, n - 1):
            u[0, j], u[n - 1, j] = u[1, j], u[n - 2, j]

    def step():
        for now, other in [(a, b), (b, a)] * (sweeps // 2):
            advance(now, other)
            reflect(other)

    return step, a


def chain(start, _):
    x, v, force = _field(start), _field(0 * start), _field(0 * start)

    @ti.kernel
    def pull():
        for i in x:
            force[i] = -2 * x[i]

    @ti.kernel
    def damp():
        for i in x:
            force[i] -= 0.1 * v[i]

    @ti.kernel
    def kick():
        for i in x:
            v[i] += 0.01 * force[i]

    @ti.kernel
    def drift():
        for i in x:
            x[i] += 0.01 * v[i]

    @ti.kernel
    def confine():
        for i in x:
            x[i] = ti.min(ti.max(x[i], -0.9), 0.9)

    return lambda: (pull(), damp(), kick(), drift(), confine()), x


def edges(start, _):
    n, image = len(start), _field(start)
    rows, blurred, dx, dy, strength = (_field(0 * start) for _ in range(5))
    inside = (1, n - 1), (1, n - 1)

    @ti.kernel
    def blur():
        for i, j in ti.ndrange(*inside):
            rows[i, j] = 0.25 * (image[i, j - 1] + image[i, j + 1]) + 0.5 * image[i, j]
        for i, j in ti.ndrange(*inside):
            blurred[i, j] = 0.25 * (rows[i - 1, j] + rows[i + 1, j]) + 0.5 * rows[i, j]

    @ti.kernel
    def differentiate(slope: ti.template(), di: ti.template(), dj: ti.template()):
        for i, j in ti.ndrange(*inside):
            slope[i, j] = blurred[i + di, j + dj] - blurred[i - di, j - dj]

    @ti.kernel
    def combine():
        for i, j in strength:
            strength[i, j] = ti.sqrt(dx[i, j] ** 2 + dy[i, j] ** 2)

    return lambda: (blur(), differentiate(dx, 1, 0), differentiate(dy, 0, 1), combine()), strength


def tiny(start, launches):
    x = _field(start)

    @ti.kernel
    def bump(amount: ti.f32):
        for i in x:
            x[i] += amount

    def step():
        for _ in range(launches):
            bump(1.0)

    return step, x
