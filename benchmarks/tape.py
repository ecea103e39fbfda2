"""What a tape adds to the forward pass, for eight kinds of kernel, small and large.

    python benchmarks/tape.py [KIND ...] [--large CELLS] [--rounds N]

Each kind runs the same launches with and without a tape, in turn, and the best times count. The start of
the tape, which zeroes the gradients, and its end, which runs them, are timed apart from the launches.
"""

import argparse
import gc
import math
import time

import numpy as np

import labkit as ti

SMALL_CELLS, SMALL_STEPS, LARGE_STEPS = 64, 500, 8


def randomized(field):
    field.from_numpy(np.random.default_rng(0).uniform(0.1, 0.9, field.to_numpy().shape).astype(np.float32))
    return field


def scalars(*shape):
    return randomized(ti.field(ti.f32, shape, needs_grad=True))


def vectors(n, *shape):
    return randomized(ti.Vector.field(n, ti.f32, shape, needs_grad=True))


def linear_stencil(steps, cells):
    n = math.isqrt(cells)
    u = scalars(steps + 1, n, n)

    @ti.kernel
    def step(t: int):
        for i, j in ti.ndrange((1, n - 1), (1, n - 1)):
            u[t + 1, i, j] = 0.25 * (u[t, i - 1, j] + u[t, i + 1, j] + u[t, i, j - 1] + u[t, i, j + 1])

    return step


def nonlinear_stencil(steps, cells):
    n = math.isqrt(cells)
    u, speed = scalars(steps + 1, n, n), scalars(n, n)

    @ti.kernel
    def step(t: int):
        for i, j in ti.ndrange((1, n - 1), (1, n - 1)):
            around = u[t, i - 1, j] + u[t, i + 1, j] + u[t, i, j - 1] + u[t, i, j + 1]
            u[t + 1, i, j] = u[t, i, j] + 0.1 * speed[i, j] * (around - 4 * u[t, i, j])

    return step


def pointwise(steps, cells):
    x, v = vectors(3, steps + 1, cells), vectors(3, steps + 1, cells)

    @ti.kernel
    def step(t: int, dt: float):
        for i in range(cells):
            v[t + 1, i] = v[t, i] - dt * x[t, i] / x[t, i].norm(1e-3)
            x[t + 1, i] = x[t, i] + dt * v[t + 1, i]

    return lambda t: step(t, 0.01)


def reduction(steps, cells):
    x, target, error = scalars(steps, cells), scalars(cells), scalars(steps)

    @ti.kernel
    def step(t: int):
        for i in range(cells):
            error[t] += (x[t, i] - target[i]) ** 2

    return step


def dense_layer(steps, cells):
    n = math.isqrt(cells)
    h, weights = scalars(steps + 1, n), scalars(n, n)

    @ti.kernel
    def step(t: int):
        for i in range(n):
            total = 0.0
            for j in range(n):
                total += weights[i, j] * h[t, j]
            h[t + 1, i] = ti.tanh(total / n)

    return step


def springs(steps, cells):
    x, force, ends = vectors(2, steps, cells), vectors(2, steps, cells), ti.Vector.field(2, ti.i32, cells)
    ends.from_numpy((np.arange(cells, dtype=np.int32)[:, None] + np.int32([0, 7])) % cells)

    @ti.kernel
    def step(t: int):
        for s in range(cells):
            a, b = ends[s]
            d = x[t, a] - x[t, b]
            pull = (d.norm(1e-6) - 0.1) * d.normalized(1e-6)
            force[t, a] -= pull
            force[t, b] += pull

    return step


def advection(steps, cells):
    n = math.isqrt(cells)
    smoke, wind = scalars(steps + 1, n, n), vectors(2, n, n)

    @ti.kernel
    def step(t: int):
        for i, j in ti.ndrange((1, n), (1, n)):
            p = ti.Vector([i, j]) - wind[i, j]
            a, b = ti.floor(p, int)
            low = ti.math.mix(smoke[t, a, b], smoke[t, a + 1, b], p.x - a)
            high = ti.math.mix(smoke[t, a, b + 1], smoke[t, a + 1, b + 1], p.x - a)
            smoke[t + 1, i, j] = ti.math.mix(low, high, p.y - b)

    return step


def arrays(steps, cells):
    states = [randomized(ti.ndarray(ti.f32, cells, needs_grad=True)) for _ in range(steps + 1)]

    @ti.kernel
    def step(x: ti.types.ndarray(), y: ti.types.ndarray()):
        for i in x:
            y[i] = 3.5 * x[i] * (1 - x[i])

    return lambda t: step(states[t], states[t + 1])


KINDS = [linear_stencil, nonlinear_stencil, pointwise, reduction, dense_layer, springs, advection, arrays]


def measure(kind, steps, cells, rounds):
    """Seconds for each launch: plain, under the tape, and of the tape's start and end."""
    gc.collect()  # A tape zeroes the gradients of all fields that still exist.
    step, loss = kind(steps, cells), ti.field(ti.f32, (), needs_grad=True)

    def forward():
        start = time.perf_counter()
        for t in range(steps):
            step(t)
        return time.perf_counter() - start

    samples = []
    for _ in range(rounds + 1):
        plain, before = forward(), time.perf_counter()
        with ti.ad.Tape(loss):
            opened = time.perf_counter()
            taped = forward()
            closing = time.perf_counter()
        samples.append((plain, taped, opened - before, time.perf_counter() - closing))
    return np.min(samples, axis=0) / steps


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    kinds = {kind.__name__: kind for kind in KINDS}
    parser.add_argument("kinds", nargs="*", default=list(kinds), help=", ".join(kinds))
    parser.add_argument("--large", type=int, default=1 << 18, help="cells in a large launch")
    parser.add_argument("--rounds", type=int, default=15)
    args = parser.parse_args()
    if unknown := set(args.kinds) - set(kinds):
        parser.error(f"unknown kinds: {', '.join(sorted(unknown))}")
    ti.init(arch=ti.cpu)
    print("| Kernel | Cells | Plain, µs | Taped, µs | Ratio | Start, µs | Backward, µs |\n|---|" + "--:|" * 6)
    for name in args.kinds:
        for steps, cells in ((SMALL_STEPS, SMALL_CELLS), (LARGE_STEPS, args.large)):
            plain, taped, start, end = 1e6 * measure(kinds[name], steps, cells, args.rounds)
            times = f"{plain:.1f} | {taped:.1f} | **{taped / plain:.2f}** | {start:.1f} | {end:.1f}"
            print(f"| `{name}` | {cells:,} | {times} |", flush=True)


if __name__ == "__main__":
    main()
