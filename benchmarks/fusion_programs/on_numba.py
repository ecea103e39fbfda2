"""The same steps in parallel Numba, with one loop for each kernel. Unsigned indices let it vectorize."""

import numpy as np
from numba import njit, prange

parallel = njit(parallel=True, fastmath=True)
F, ONE = np.float32, np.uint64(1)


@njit(inline="always")
def _inner(n):
    return range(ONE, np.uint64(n - 1))


@parallel
def _sweep(old, new, source):
    for i in prange(1, len(old) - 1):
        up, row, down = old[i - 1], old[i], old[i + 1]
        for j in _inner(len(old)):
            new[i, j] = F(0.25) * (up[j] + down[j] + row[j - ONE] + row[j + ONE] - source[i, j])


def jacobi(start, sweeps):
    a, b = 0 * start, 0 * start
    return lambda: [_sweep(*pair, start) for pair in [(a, b), (b, a)] * (sweeps // 2)], lambda: a


@parallel
def _diffuse(u, new):
    n = len(u)
    for i in prange(1, n - 1):
        for j in range(1, n - 1):
            west, east, south, north, row = u[i - 1, j], u[i + 1, j], u[i, j - 1], u[i, j + 1], u[i, j]
            out = new[i, j]
            for k in _inner(n):
                around = west[k] + east[k] + south[k] + north[k] + row[k - ONE] + row[k + ONE]
                out[k] = F(0.4) * row[k] + F(0.1) * around
    for p in prange(1, n - 1):
        for q in range(1, n - 1):
            new[0, p, q], new[n - 1, p, q] = new[1, p, q], new[n - 2, p, q]
            new[p, 0, q], new[p, n - 1, q] = new[p, 1, q], new[p, n - 2, q]
            new[p, q, 0], new[p, q, n - 1] = new[p, q, 1], new[p, q, n - 2]


@parallel
def _advance(u, other):
    n = len(u)
    for i in prange(1, n - 1):
        up, row, down, out = u[i - 1], u[i], u[i + 1], other[i]
        for j in _inner(n):
            out[j] = row[j] - out[j] + F(0.25) * (up[j] + down[j] + row[j - ONE] + row[j + ONE])
        other[i, 0], other[i, n - 1] = other[i, 1], other[i, n - 2]
    for j in range(1, n - 1):
        other[0, j], other[n - 1, j] = other[1, j], other[n - 2, j]


def _swapping(kernel):
    def build(start, sweeps):
        a, b = start.copy(), start.copy()
        return lambda: [kernel(*pair) for pair in [(a, b), (b, a)] * (sweeps // 2)], lambda: a

    return build


heat, wave = _swapping(_diffuse), _swapping(_advance)


@parallel
def _add(out, factor, x, keep):
    for i in prange(len(x)):
        out[i] = out[i] + factor * x[i] if keep else factor * x[i]


@parallel
def _confine(x):
    for i in prange(len(x)):
        x[i] = min(max(x[i], F(-0.9)), F(0.9))


def chain(start, _):
    x, v, force = start.copy(), 0 * start, 0 * start
    updates = [
        (force, F(-2), x, False),
        (force, F(-0.1), v, True),
        (v, F(0.01), force, True),
        (x, F(0.01), v, True),
    ]
    return lambda: ([_add(*each) for each in updates], _confine(x)), lambda: x


@parallel
def _blur(image, rows, blurred):
    n = len(image)
    for i in prange(1, n - 1):
        row, out = image[i], rows[i]
        for j in _inner(n):
            out[j] = F(0.25) * (row[j - ONE] + row[j + ONE]) + F(0.5) * row[j]
    for i in prange(1, n - 1):
        up, row, down, out = rows[i - 1], rows[i], rows[i + 1], blurred[i]
        for j in _inner(n):
            out[j] = F(0.25) * (up[j] + down[j]) + F(0.5) * row[j]


@parallel
def _differentiate(blurred, slope, di, dj):
    for i in prange(1, len(slope) - 1):
        after, before, out = blurred[i + di], blurred[i - di], slope[i]
        for j in _inner(len(slope)):
            out[j] = after[j + dj] - before[j - dj]


@parallel
def _combine(dx, dy, strength):
    for i in prange(len(dx)):
        for j in range(len(dx)):
            strength[i, j] = np.sqrt(dx[i, j] ** 2 + dy[i, j] ** 2)


def edges(start, _):
    rows, blurred, dx, dy, strength = (0 * start for _ in range(5))

    def step():
        _blur(start, rows, blurred)
        _differentiate(blurred, dx, 1, np.uint64(0))
        _differentiate(blurred, dy, 0, ONE)
        _combine(dx, dy, strength)

    return step, lambda: strength
