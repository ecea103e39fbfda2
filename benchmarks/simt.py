#!/usr/bin/env python3
"""Time kernels that use `ti.simt` beside plain loops that compute the same, and check them with NumPy."""

import argparse
import statistics
import time
from typing import Any, NamedTuple

import numpy as np

import labkit as ti

block, warp = ti.simt.block, ti.simt.warp
TILE, THREADS, ALL = 16, 256, 0xFFFFFFFF


class Case(NamedTuple):
    step: Any
    plain: Any
    result: Any
    expected: np.ndarray


def random_field(*shape):
    field, values = ti.field(ti.f32, shape), np.random.default_rng(0).random(shape, np.float32)
    field.from_numpy(values)
    return field, values


def matrix_product(n):
    (a, values), c = random_field(n, n), ti.field(ti.f32, (n, n))

    @ti.kernel
    def tiled():
        ti.loop_config(block_dim=TILE * TILE)
        for row, column, y, x in ti.ndrange(n // TILE, n // TILE, TILE, TILE):
            left, right = block.SharedArray((TILE, TILE), ti.f32), block.SharedArray((TILE, TILE), ti.f32)
            i, j, total = row * TILE + y, column * TILE + x, 0.0
            for step in range(n // TILE):
                left[y, x], right[y, x] = a[i, step * TILE + x], a[step * TILE + y, j]
                block.sync()
                for k in range(TILE):
                    total += left[y, k] * right[k, x]
                block.sync()
            c[i, j] = total

    @ti.kernel
    def plain():
        for i, j in c:
            total = 0.0
            for k in range(n):
                total += a[i, k] * a[k, j]
            c[i, j] = total

    return Case(tiled, plain, c, values @ values)


def reduction(n):
    (x, values), whole = random_field(n * n), ti.field(ti.f32, ())

    @ti.kernel
    def tree():
        whole[None] = 0
        ti.loop_config(block_dim=THREADS)
        for i in x:
            partial, thread, stride = block.SharedArray(THREADS, ti.f32), block.thread_idx(), THREADS // 2
            partial[thread] = x[i]
            while stride > 0:
                block.sync()
                if thread < stride:
                    partial[thread] += partial[thread + stride]
                stride //= 2
            if thread == 0:
                whole[None] += partial[0]

    @ti.kernel
    def plain():
        whole[None] = 0
        for i in x:
            whole[None] += x[i]

    return Case(tree, plain, whole, values.sum())


def scan(n):
    """The running sums of each 32 cells."""
    (x, values), sums = random_field(n * n), ti.field(ti.f32, n * n)

    @ti.kernel
    def shuffled():
        ti.loop_config(block_dim=THREADS)
        for i in x:
            total = x[i]
            for step in ti.static((1, 2, 4, 8, 16)):
                below = warp.shfl_up_f32(ALL, total, step)
                if i % 32 >= step:
                    total += below
            sums[i] = total

    @ti.kernel
    def plain():
        for row in range(n * n // 32):
            total = 0.0
            for i in range(32 * row, 32 * row + 32):
                total += x[i]
                sums[i] = total

    return Case(shuffled, plain, sums, values.reshape(-1, 32).cumsum(axis=1).ravel())


def milliseconds(kernel):
    started = time.perf_counter()
    kernel()
    ti.sync()
    return 1e3 * (time.perf_counter() - started)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=1024, help="the side of the data, a multiple of 16")
    parser.add_argument("--arch", choices=["cpu", "cuda"], default="cpu")
    arguments = parser.parse_args()
    ti.init(arch=getattr(ti, arguments.arch), offline_cache=False)
    print("| Kernel | First call, ms | With `ti.simt`, ms | Plain loop, ms |\n|---|--:|--:|--:|")
    for make in (matrix_product, reduction, scan):
        case = make(arguments.size)
        times = [milliseconds(case.step)]
        for kernel in (case.step, case.plain):
            kernel()
            np.testing.assert_allclose(case.result.to_numpy(), case.expected, rtol=1e-4)
            times.append(statistics.median(milliseconds(kernel) for _ in range(7)))
        print(f"| `{make.__name__}` | {' | '.join(f'{each:.2f}' for each in times)} |")


if __name__ == "__main__":
    main()
