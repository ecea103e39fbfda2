"""What tiles gain: `--tile` on a transpose, and matrix products that are tiled by hand, as textbooks do."""

import numpy as np

import labkit as ti
from labkit.profiling import Experiment


def transpose(n=2048):
    a, b = ti.field(ti.f32, (n, n)), ti.field(ti.f32, (n, n))
    a.from_numpy(np.random.default_rng(0).random((n, n), np.float32))

    @ti.kernel
    def step():
        for i, j in b:
            b[i, j] = a[j, i]

    return step


def product(spelling="plain", n=512, size=32):
    a, b, c = (ti.field(ti.f32, (n, n)) for _ in range(3))
    for seed, each in enumerate((a, b)):
        each.from_numpy(np.random.default_rng(seed).random((n, n), np.float32))
    tiles = n // size

    @ti.kernel
    def plain():
        for i, j in c:
            total = 0.0
            for k in range(n):
                total += a[i, k] * b[k, j]
            c[i, j] += total

    @ti.kernel
    def ijk():
        for bi, bj in ti.ndrange(tiles, tiles):
            for bk in range(tiles):
                for i in range(bi * size, (bi + 1) * size):
                    for j in range(bj * size, (bj + 1) * size):
                        total = 0.0
                        for k in range(bk * size, (bk + 1) * size):
                            total += a[i, k] * b[k, j]
                        c[i, j] += total

    @ti.kernel
    def ndrange():
        for bi, bj in ti.ndrange(tiles, tiles):
            for bk in range(tiles):
                for i, j in ti.ndrange(size, size):
                    for k in range(size):
                        row, column, along = bi * size + i, bj * size + j, bk * size + k
                        c[row, column] += a[row, along] * b[along, column]

    @ti.kernel
    def ikj():
        for bi in range(tiles):
            for bk, bj in ti.ndrange(tiles, tiles):
                for i in range(size):
                    for k in range(size):
                        scale = a[bi * size + i, bk * size + k]
                        for j in range(size):
                            c[bi * size + i, bj * size + j] += scale * b[bk * size + k, bj * size + j]

    @ti.kernel
    def clipped():
        for bi, bj in ti.ndrange((n + size - 1) // size, (n + size - 1) // size):
            for bk in range((n + size - 1) // size):
                for i in range(bi * size, min(bi * size + size, n)):
                    for j in range(bj * size, min(bj * size + size, n)):
                        for k in range(bk * size, min(bk * size + size, n)):
                            c[i, j] += a[i, k] * b[k, j]

    return {each.__name__: each for each in (plain, ijk, ndrange, ikj, clipped)}[spelling]


SPELLINGS = ("ijk", "ndrange", "ikj", "clipped")

if __name__ == "__main__":
    shown = ["step_ms", "speedup", "matches"]
    rows = Experiment(transpose, counters="off").sweep(tile=[8, 16, 32, "16x64", 64])
    print(rows[["tile", *shown]].to_string(index=False))
    for n, size in ((512, 32), (512, 16), (1024, 64), (640, 40)):
        lab = Experiment(lambda spelling="plain", n=n, size=size: product(spelling, n, size), counters="off")
        print(f"\nn = {n}, tiles of {size}, against the plain product:")
        print(lab.sweep(spelling=SPELLINGS)[["spelling", *shown]].to_string(index=False))
