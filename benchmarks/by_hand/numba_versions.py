"""The dense workloads in parallel Numba, for `compare.py --peer numba`. Each gives a step and its result."""

import numba
import numpy as np
from numba import float32 as f32
from numba import prange

parallel = numba.njit(parallel=True, fastmath=True, error_model="numpy")
inlined = numba.njit(forceinline=True, fastmath=True)


def saxpy():
    x = np.random.default_rng(0).random(1 << 25, np.float32)
    y = np.zeros_like(x)

    @parallel
    def step(a, x, y):
        for i in prange(len(x)):
            y[i] += a * x[i]

    return lambda: step(np.float32(0.5), x, y), y.copy


def reduce():
    rng = np.random.default_rng(0)
    x, y = rng.random(1 << 20, np.float32), rng.random(1 << 20, np.float32)

    @parallel
    def dot(x, y):
        total = f32(0)
        for i in prange(len(x)):
            total += x[i] * y[i]
        return total

    return (lambda: dot(x, y),) * 2


def stencil_dense():
    n = 1024
    v = np.random.default_rng(0).random((n, n), np.float32)
    u = np.zeros_like(v)

    @parallel
    def laplace(u, v):
        for i in prange(1, n - 1):
            for j in range(1, n - 1):
                u[i, j] = f32(4) * v[i, j] - v[i - 1, j] - v[i + 1, j] - v[i, j - 1] - v[i, j + 1]

    return lambda: laplace(u, v), u.copy


def fractal():
    n = 512
    pixels = np.zeros((2 * n, n), np.float32)

    @parallel
    def paint(pixels, imaginary):
        for i in prange(2 * n):
            for j in range(n):
                x, y, steps = f32(2 * (i / n - 1)), f32(2 * (j / n - 0.5)), 0
                while x * x + y * y < f32(400) and steps < 50:
                    x, y = x * x - y * y - f32(0.8), f32(2) * x * y + imaginary
                    steps += 1
                pixels[i, j] = 1 - 0.02 * steps

    return lambda: paint(pixels, np.float32(0.2 * np.cos(0.3))), pixels.copy


def nbody():
    n = 4096
    x, y, z = np.random.default_rng(0).random((n, 3), np.float32).T.copy()
    force = np.zeros((n, 3), np.float32)

    @parallel
    def gravity(x, y, z, force):
        for i in prange(n):
            a = b = c = f32(0)
            for j in range(n):
                dx, dy, dz = x[j] - x[i], y[j] - y[i], z[j] - z[i]
                square = dx * dx + dy * dy + dz * dz + f32(1e-4)
                weight = f32(1) / (square * np.sqrt(square))
                a, b, c = a + weight * dx, b + weight * dy, c + weight * dz
            force[i, 0], force[i, 1], force[i, 2] = a, b, c

    return lambda: gravity(x, y, z, force), force.copy


@inlined
def _spline(f):
    return f32(0.5) * (f32(1.5) - f) ** 2, f32(0.75) - (f - f32(1)) ** 2, f32(0.5) * (f - f32(0.5)) ** 2


@inlined
def _support(position, n):
    """Along one axis: the first node, the distance from it in cells, and the three weights."""
    first = np.int32(position * f32(n) - f32(0.5))
    f = position * f32(n) - f32(first)
    return first, f, _spline(f)


def mpm3d():
    count, n, dt, stiffness = 1 << 17, 64, np.float32(2e-4), 400.0
    volume, threads = np.float32((0.5 / n) ** 3), numba.get_num_threads()
    rng = np.random.default_rng(0)
    x, v = 0.2 + 0.4 * rng.random((count, 3), np.float32), rng.random((count, 3), np.float32) - 0.5
    affine, ratio = np.zeros((count, 3, 3), np.float32), np.ones(count, np.float32)
    # A grid of momentum and mass for each thread takes the place of atomics.
    copies, grid = np.zeros((threads, n, n, n, 4), np.float32), np.zeros((n, n, n, 4), np.float32)

    @parallel
    def substep(x, v, affine, ratio, copies, grid):
        for thread in prange(threads):
            own = copies[thread]
            for p in range(thread * count // threads, (thread + 1) * count // threads):
                (i, fx, wx), (j, fy, wy) = _support(x[p, 0], n), _support(x[p, 1], n)
                k, fz, wz = _support(x[p, 2], n)
                pressure = f32(-4 * dt * stiffness * n * n) * (ratio[p] - f32(1))
                for a in range(3):
                    for b in range(3):
                        for c in range(3):
                            weight = volume * wx[a] * wy[b] * wz[c]
                            arm = (f32(a) - fx) / f32(n), (f32(b) - fy) / f32(n), (f32(c) - fz) / f32(n)
                            for d in range(3):
                                turn = affine[p, d, 0] * arm[0] + affine[p, d, 1] * arm[1]
                                turn += affine[p, d, 2] * arm[2] + pressure * arm[d]
                                own[i + a, j + b, k + c, d] += weight * (v[p, d] + turn)
                            own[i + a, j + b, k + c, 3] += weight
        for i in prange(n):
            for j in range(n):
                for k in range(n):
                    for d in range(4):
                        grid[i, j, k, d] = 0
                        for thread in range(threads):
                            grid[i, j, k, d] += copies[thread, i, j, k, d]
                            copies[thread, i, j, k, d] = 0
                    if grid[i, j, k, 3] > 0:
                        for d, at in enumerate((np.int64(i), j, k)):
                            u = grid[i, j, k, d] / grid[i, j, k, 3] - f32(9.8) * dt * (d == 1)
                            grid[i, j, k, d] = 0 if (at < 3 and u < 0) or (at > n - 4 and u > 0) else u
        for p in prange(count):
            (i, fx, wx), (j, fy, wy) = _support(x[p, 0], n), _support(x[p, 1], n)
            k, fz, wz = _support(x[p, 2], n)
            for d in range(3):
                u = along_x = along_y = along_z = f32(0)
                for a in range(3):
                    for b in range(3):
                        for c in range(3):
                            share = wx[a] * wy[b] * wz[c] * grid[i + a, j + b, k + c, d]
                            u += share
                            along_x += share * (f32(a) - fx)
                            along_y += share * (f32(b) - fy)
                            along_z += share * (f32(c) - fz)
                v[p, d] = u
                x[p, d] += dt * u
                for e, along in enumerate((along_x, along_y, along_z)):
                    affine[p, d, e] = f32(4 * n) * along
            ratio[p] *= f32(1) + dt * (affine[p, 0, 0] + affine[p, 1, 1] + affine[p, 2, 2])

    return lambda: substep(x, v, affine, ratio, copies, grid), v.copy


WORKLOADS = {build.__name__: build for build in (saxpy, reduce, stencil_dense, fractal, nbody, mpm3d)}
