"""For each `bound`, a set-up whose kernel is built to have it. Sizes follow this machine's caches."""

import numpy as np

import labkit as ti
from labkit.profiling.counters import machine_caches

CACHES = [level.nbytes for level in machine_caches().levels]
THREADS = 2


def arithmetic():
    x = ti.field(ti.f32, 1 << 15)

    @ti.kernel
    def step():
        for i in x:
            x[i] = ti.sin(i * 0.001) * ti.exp(i * -1e-5)

    return step


def shuffles():
    x, y = ti.Vector.field(4, ti.f32, 1024), ti.field(ti.f32, (THREADS, 1024))

    @ti.kernel
    def step():
        for t, _, i in ti.ndrange(THREADS, 300, 1024):
            y[t, i] = x[i].max()

    return step


def gathers():
    x, order, y = ti.field(ti.f32, 1024), ti.field(ti.i32, 1024), ti.field(ti.f32, (THREADS, 1024))
    order.from_numpy(np.random.default_rng(0).permutation(1024).astype(np.int32))

    @ti.kernel
    def step():
        for t, _, i in ti.ndrange(THREADS, 200, 1024):
            y[t, i] = x[order[order[i]]]

    return step


def idle_lanes():
    n = 1 << 13
    x, trips = ti.field(ti.f32, n), ti.field(ti.i32, n)
    trips.from_numpy(np.where(np.random.default_rng(0).random(n) < 0.08, 400, 2).astype(np.int32))

    @ti.kernel
    def step():
        for i in x:
            value = 0.5
            for _ in range(trips[i]):
                value = ti.cos(value)
            x[i] = value

    return step


def _stream(nbytes, rounds):
    n = nbytes // 8 // THREADS
    x, y = ti.field(ti.f32, (THREADS, n)), ti.field(ti.f32, (THREADS, n))
    x.fill(1)

    @ti.kernel
    def step():
        for t, _, i in ti.ndrange(THREADS, rounds, n):
            y[t, i] = x[t, i]

    return step


def l2():
    return _stream(THREADS * CACHES[1] // 4, 16)


def l3():
    return _stream(min(THREADS * 4 * CACHES[1], CACHES[-1] // 2), 1)


def dram():
    return _stream(3 * CACHES[-1], 1)


def latency():
    n = CACHES[1] // 16
    cycle = np.random.default_rng(0).permutation(n).astype(np.int32)
    following = ti.field(ti.i32, n)
    following.from_numpy(np.roll(cycle, -1)[np.argsort(cycle)])

    @ti.kernel
    def step() -> int:
        at = 0
        ti.loop_config(serialize=True)
        for _ in range(n):
            at = following[at]
        return at

    return step


def atomics():
    n = 1 << 16
    bins, slots = ti.field(ti.i32, 256), ti.field(ti.i32, n)

    @ti.kernel
    def step():
        for i in slots:
            slots[i] = ti.atomic_add(bins[i * 7919 % 256], 1)

    return step


def imbalance():
    x = ti.field(ti.f32, (64, 1024))

    @ti.kernel
    def step():
        ti.loop_config(block_dim=32, vector_loop="inner")
        for row in range(64):
            if row < 32:
                for i in range(1024):
                    x[row, i] = ti.sin(row * 0.1 + i * 0.001)

    return step


def launch():
    x = ti.field(ti.f32, 16)

    @ti.kernel
    def step():
        for i in x:
            x[i] = i

    return step


BY_BOUND = {
    **{each.__name__: each for each in (arithmetic, shuffles, gathers, latency, atomics, imbalance, launch)},
    **{"idle lanes": idle_lanes, "L2": l2, "DRAM": dram},
    **({"L3": l3} if len(CACHES) > 2 else {}),
}
