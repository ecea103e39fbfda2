#!/usr/bin/env python3
"""Time a stencil and particle-to-grid with block-local storage off and on, and check that they agree."""

import argparse
import dataclasses
import statistics
import time

import numpy as np

import labkit as ti
from labkit.runtime import config


def stencil(radius):
    """A box filter over the blocks of a ball, in a sparse grid of 128**3."""
    a, b = ti.field(ti.f32), ti.field(ti.f32)
    blocks = ti.root.pointer(ti.ijk, 16)
    for field in (a, b):
        blocks.dense(ti.ijk, 8).place(field)

    @ti.kernel
    def start():
        for cell in ti.grouped(ti.ndrange(128, 128, 128)):
            if (cell - 64).norm_sqr() < 56**2:
                a[cell] = ti.sin(cell.sum())

    @ti.kernel
    def step():
        ti.block_local(a)
        for cell in ti.grouped(a):
            total = 0.0
            for offset in ti.static(ti.grouped(ti.ndrange(*[(-radius, radius + 1)] * 3))):
                total += a[cell + offset]
            b[cell] = total

    start()
    return step, b


def particle_to_grid(count):
    """Quadratic weights onto a sparse grid of 128**3, from the list of particles of each 4**3 block."""
    mass, momentum, ids = ti.field(ti.f32), ti.Vector.field(3, ti.f32), ti.field(ti.i32)
    blocks = ti.root.pointer(ti.ijk, 32)
    blocks.dense(ti.ijk, 4).place(momentum, mass)
    blocks.dynamic(ti.l, 4096, chunk_size=256).place(ids)
    x, v = ti.Vector.field(3, ti.f32, count), ti.Vector.field(3, ti.f32, count)
    random = np.random.default_rng(0)
    side = (count / 8) ** (1 / 3)  # Eight particles to a cell.
    x.from_numpy(random.uniform(8, 8 + side, (count, 3)).astype(np.float32))
    v.from_numpy(random.uniform(0, 1, (count, 3)).astype(np.float32))

    @ti.kernel
    def start():
        for p in x:
            ti.append(ids.parent(), int(x[p] - 0.5) // 4, p)

    @ti.kernel
    def step():
        ti.block_local(mass, momentum)
        for entry in ti.grouped(ids):
            p, corner = ids[entry], ti.rescale_index(ids, mass, entry)
            base = int(x[p] - 0.5)
            for d in ti.static(range(3)):
                base[d] = ti.assume_in_range(base[d], corner[d], 0, 4)
            f = x[p] - base
            w = [0.5 * (1.5 - f) ** 2, 0.75 - (f - 1) ** 2, 0.5 * (f - 0.5) ** 2]
            for i, j, k in ti.static(ti.ndrange(3, 3, 3)):
                weight = w[i][0] * w[j][1] * w[k][2]
                momentum[base + ti.Vector([i, j, k])] += weight * v[p]
                mass[base + ti.Vector([i, j, k])] += weight

    start()
    return step, momentum


WORKLOADS = {"stencil": lambda: stencil(1), "particle_to_grid": lambda: particle_to_grid(1 << 18)}


def seconds(step):
    started = time.perf_counter()
    step()
    ti.sync()
    return time.perf_counter() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), help=", ".join(WORKLOADS))
    parser.add_argument("--arch", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--repeats", type=int, default=15)
    args = parser.parse_args()
    ti.init(getattr(ti, args.arch), cpu_max_num_threads=args.threads, offline_cache=False)
    settings = config.current()
    print(f"{'workload':18}{'bls':5}{'first call, s':>14}{'median, ms':>12}{'least, ms':>12}")
    for name in args.workloads:
        results = []
        for bls in ("off", "on"):
            options = dataclasses.replace(settings.options, bls=bls)
            with config.using(dataclasses.replace(settings, options=options)):
                step, result = WORKLOADS[name]()
                first, times = seconds(step), [1e3 * seconds(step) for _ in range(args.repeats)]
                results.append(result.to_numpy())
            print(f"{name:18}{bls:5}{first:14.2f}{statistics.median(times):12.2f}{min(times):12.2f}")
        np.testing.assert_allclose(*results, rtol=1e-3, atol=1e-4)


if __name__ == "__main__":
    main()
