"""Kernels of different kinds for judging the time model. Each has a side in the caches and one beyond them.

Only those in `DEVELOPMENT` were looked at while the model was made.
"""

import numpy as np

import labkit as ti

SMALL, LARGE = 768, 3008


def _grids(count, n, dtype=ti.f32):
    grids = [ti.field(dtype, (n, n)) for _ in range(count)]
    for grid in grids:
        grid.fill(1)
    return grids


def transpose(n):
    a, b = _grids(2, n)

    @ti.kernel
    def step():
        for i, j in b:
            b[i, j] = a[j, i]

    return step


def five_point(n):
    a, b = _grids(2, n)

    @ti.kernel
    def step():
        for i, j in ti.ndrange((1, n - 1), (1, n - 1)):
            b[i, j] = 0.25 * (a[i - 1, j] + a[i + 1, j] + a[i, j - 1] + a[i, j + 1])

    return step


def row_sums(n):
    n = n * 17 // 12  # As many cells as two grids have.
    (a,), sums = _grids(1, n), ti.field(ti.f32, n)

    @ti.kernel
    def step():
        for i in range(n):
            total = 0.0
            for j in range(n):
                total += a[i, j]
            sums[i] = total

    return step


def normalize(n):
    v = ti.Vector.field(3, ti.f32, (n * 2 // 3, n * 2 // 3))
    (length,) = _grids(1, n * 2 // 3)
    v.fill(1)

    @ti.kernel
    def step():
        for i, j in v:
            length[i, j] = (v[i, j] / v[i, j].norm()).sum()

    return step


def random_reads(n):
    (a,), count = _grids(1, n), n * n // 8
    at, out = ti.Vector.field(2, ti.i32, count), ti.field(ti.f32, count)
    at.from_numpy(np.random.default_rng(0).integers(n, size=(count, 2), dtype=np.int32))

    @ti.kernel
    def step():
        for p in out:
            out[p] = a[at[p]]

    return step


def waves(n):
    a, b = _grids(2, n)

    @ti.kernel
    def step():
        for i, j in ti.ndrange(n, n):
            b[i, j] = ti.sin(a[i, j] * i) * ti.exp(-1e-3 * j)

    return step


def restriction(n):
    (fine,), (coarse,) = _grids(1, n), _grids(1, n // 2)

    @ti.kernel
    def step():
        for i, j in coarse:
            total = fine[2 * i, 2 * j] + fine[2 * i + 1, 2 * j]
            coarse[i, j] = total + fine[2 * i, 2 * j + 1] + fine[2 * i + 1, 2 * j + 1]

    return step


def rotation(n):
    a, b = _grids(2, n)

    @ti.kernel
    def step():
        for i, j in b:
            x, y = i - n / 2, j - n / 2
            b[i, j] = a[int(0.8 * x - 0.6 * y + n / 2), int(0.6 * x + 0.8 * y + n / 2)]

    return step


def life(n):
    now, then = _grids(2, n, ti.i32)

    @ti.kernel
    def step():
        for i, j in now:
            around = -now[i, j]
            for di, dj in ti.static(ti.ndrange((-1, 2), (-1, 2))):
                around += now[i + di, j + dj]
            then[i, j] = around == 3 or (around == 2 and now[i, j] == 1)

    return step


def triad_by_columns(n):
    a, b, c = _grids(3, n * 3 // 4)

    @ti.kernel
    def step():
        for j, i in ti.ndrange(*a.shape):
            c[i, j] = a[i, j] + 0.5 * b[i, j]

    return step


def thin_product(n):
    n = n * 17 // 12
    a, b, c = ti.field(ti.f32, (n, 4)), ti.field(ti.f32, (4, n)), ti.field(ti.f32, (n, n))

    @ti.kernel
    def step():
        for i, j in c:
            total = 0.0
            for k in range(4):
                total += a[i, k] * b[k, j]
            c[i, j] = total

    return step


def prefix_sums(n):
    a, b = _grids(2, n)

    @ti.kernel
    def step():
        for i in range(n):
            total = 0.0
            for j in range(n):
                total += a[i, j]
                b[i, j] = total

    return step


def advection(n):
    m = n * 2 // 3
    (old, new), velocity = _grids(2, m), ti.Vector.field(2, ti.f32, (m, m))
    velocity.from_numpy(np.random.default_rng(0).uniform(-2, 2, (m, m, 2)).astype(np.float32))

    @ti.kernel
    def step():
        for i, j in new:
            at = ti.math.clamp(ti.Vector([i, j]) - velocity[i, j], 0, m - 2)
            x, y = int(at)
            fx, fy = at - int(at)
            low, high = old[x, y] * (1 - fx) + old[x + 1, y] * fx, old[x, y + 1] * (1 - fx)
            new[i, j] = low * (1 - fy) + (high + old[x + 1, y + 1] * fx) * fy

    return step


def largest_difference(n):
    a, b = _grids(2, n)

    @ti.kernel
    def step() -> float:
        largest = 0.0
        for i, j in ti.ndrange(n, n):
            ti.atomic_max(largest, abs(a[i, j] - b[n - 1 - i, n - 1 - j]))
        return largest

    return step


DEVELOPMENT = (transpose, five_point, row_sums, normalize, random_reads, waves, restriction)
HELD_OUT = (rotation, life, triad_by_columns, thin_product, prefix_sums, advection, largest_difference)
LAYOUTS = (
    "row_major",
    "column_major",
    "blocked:4",
    "blocked:16",
    "blocked:64",
    "morton",
    "aos",
    "blocked:8+soa",
)
