"""How fast the models count, and how long a stencil's counters follow its time in the lab.

    python benchmarks/counters.py

A rate is the accesses of all simulated steps over the whole call of `count`, with its traced build cached.
The stencil's traced builds are not cached.
"""

import os
import resource
import statistics
import tempfile
import time

import numpy as np

import labkit as ti
from labkit.profiling import Experiment, describe_machine
from labkit.profiling.counters import count, machine_caches, sources

SIDE = 4096


def kernels():
    x, y = ti.field(ti.f32, (SIDE, SIDE)), ti.field(ti.f32, (SIDE, SIDE))
    picks = ti.field(ti.i32, SIDE * SIDE // 8)
    picks.from_numpy(np.random.default_rng(0).integers(SIDE * SIDE, size=picks.shape))

    @ti.kernel
    def saxpy():
        for i, j in x:
            y[i, j] += 2 * x[i, j]

    @ti.kernel
    def stencil():
        for i, j in x:
            y[i, j] = 4 * x[i, j] - x[i - 1, j] - x[i + 1, j] - x[i, j - 1] - x[i, j + 1]

    @ti.kernel
    def random_gather() -> float:
        total = 0.0
        for i in picks:
            total += x[picks[i] // SIDE, picks[i] % SIDE]
        return total

    return saxpy, stencil, random_gather


def report_rates():
    for kernel in kernels():
        for model, options, steps in (("caches", {}, 2), ("warps", {"arch": "cuda"}, 1)):
            seconds = []
            for _ in range(3):
                started = time.perf_counter()
                counts = count(kernel, source="simulated", **options).step
                seconds.append(time.perf_counter() - started)
            accesses = steps * (counts.loads + counts.stores + counts.atomics)
            print(
                f"{kernel.__name__}, {model}: {accesses / min(seconds) / 1e6:.0f} million accesses a second"
            )


def report_memory():
    x = ti.field(ti.i32, 1 << 20)

    @ti.kernel
    def churn(accesses: int):
        for i in range(accesses):
            x[i % x.shape[0]] = i

    for accesses in (10**6, 10**9):
        count(lambda accesses=accesses: churn(accesses), source="simulated")
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(f"peak resident memory after a step of {accesses:,} accesses: {peak:.0f} MiB")


def laplace(n=1024):
    u, v = ti.field(ti.f32, shape=(n, n)), ti.field(ti.f32, shape=(n, n))

    @ti.kernel
    def step():
        for i, j in u:
            u[i, j] = 4 * v[i, j] - v[i - 1, j] - v[i + 1, j] - v[i, j - 1] - v[i, j + 1]

    return step


def report_delay():
    lab, shown, delays = Experiment(laplace, counters="simulated"), [], {}
    lab.listeners.append(lambda _: shown.append(time.perf_counter()))
    for layout in ("as_written", "column_major", "blocked:4", "blocked:16", "blocked:64", "morton", "aos"):
        lab.run(layout=layout)
        delays[layout] = shown[-1] - shown[-2]
    slowest = max(delays, key=delays.get)
    median = statistics.median(delays.values())
    print(f"counters after the time: median {median:.3f} s, slowest {delays[slowest]:.3f} s ({slowest})")


def main():
    print(describe_machine()["machine"], machine_caches())
    with tempfile.TemporaryDirectory() as cache:
        os.environ["LABKIT_CACHE_DIR"] = cache
        started = time.perf_counter()
        sources.prepare()
        print(f"loading the models: {time.perf_counter() - started:.2f} s")
        report_memory()
        report_delay()
        report_rates()


if __name__ == "__main__":
    main()
