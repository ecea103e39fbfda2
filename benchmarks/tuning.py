"""How close 30 s of tuning comes to an exhaustive sweep's best, on three steps that start from a poor layout.

The sweep covers every combination of the values in `GRID`, in an experiment of its own. Its fastest few and
the tuner's winner are then timed afresh, in turn, because the least of many noisy times is too low.
"""

import argparse
import contextlib
import io
import statistics
import time

import numpy as np

import labkit as ti
from labkit.profiling import Experiment, describe_machine
from labkit.profiling.tuning.tuner import time_together

SWEEPS_FASTEST, REPEATS = 4, 3
ORDERS = ("row_major", "row_major+pad:16", "column_major", "blocked:16", "blocked:64", "morton")
GRID = {
    "layout": [order + grouping for order in ORDERS for grouping in ("+soa", "+aos", "+aosoa:16")],
    "tile": ["auto", 16, 64],
    "block_dim": ["auto", 4096],
    "bls": ["on", "auto"],
}


def stencil(n=1024):
    """Column-major fields under a loop that runs along the rows."""
    old, new = (ti.field(ti.f32, shape=(n, n), order="ji") for _ in range(2))
    old.from_numpy(np.random.default_rng(0).random((n, n), np.float32))

    @ti.kernel
    def relax():
        for i, j in ti.ndrange(n, n):
            new[i, j] = 0.25 * (old[i - 1, j] + old[i + 1, j] + old[i, j - 1] + old[i, j + 1])

    return relax


def transpose(n=1024):
    """Whatever the order of rows and columns, one side strides."""
    a, b = (ti.field(ti.f32, shape=(n, n)) for _ in range(2))

    @ti.kernel
    def fill():
        for i, j in a:
            a[i, j] = ti.random()

    @ti.kernel
    def flip():
        for i, j in b:
            b[i, j] = a[j, i]

    fill()
    return flip


def particles(n=1024):
    """Wide records, of which the step uses two members."""
    state = ti.Vector.field(12, ti.f32, shape=n * n // 2)

    @ti.kernel
    def fill():
        for p in state:
            state[p][6] = ti.random()

    @ti.kernel
    def drift():
        for p in state:
            state[p][0] += 0.01 * state[p][6]

    fill()
    return drift


def compare(example, n, budget_s):
    started = time.perf_counter()
    lab = Experiment(lambda: example(n))
    with contextlib.redirect_stdout(io.StringIO()):
        tuning = lab.tune(budget_s)
    tuned = time.perf_counter()

    sweep = Experiment(lambda: example(n), counters="off")
    rows = [each for each in sweep.measure_each(sweep.combinations(GRID)) if each.step]
    rows = sorted((each for each in rows if each.agreement.matches), key=lambda each: each.step.median)
    swept = time.perf_counter()

    rivals = [each.changes for each in rows[:SWEEPS_FASTEST]]
    (winner,) = sweep.combinations({name: [value] for name, value in tuning.changes.items()})
    takes = [sweep.perform(time_together, [winner, *rivals]) for _ in range(REPEATS)]
    ratios = [
        statistics.median(take[0].median / take[at].median for take in takes)
        for at in range(1, len(rivals) + 1)
    ]
    best = rivals[ratios.index(max(ratios))]
    print(
        f"| {example.__name__} | {tuning.tried} | {tuned - started:.0f} s "
        f"| {swept - tuned:.0f} s | {tuning.changes} | {tuning.speedup:.1f}x | {best} | {max(ratios):.2f} |",
        flush=True,
    )
    return max(ratios)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--budget", type=float, default=30, help="seconds for each tuning")
    parser.add_argument("-n", type=int, default=1024, help="the side of the grids")
    options = parser.parse_args()
    print(describe_machine()["machine"])
    print("| step | tried | tuning | sweep | winner | gain | sweep's best | winner's time over the best's |")
    print("|---|---|---|---|---|---|---|---|")
    worst = max(compare(each, options.n, options.budget) for each in (stencil, transpose, particles))
    print(f"The worst is {worst:.2f}, which is {'within' if worst <= 1.1 else 'beyond'} 10%.")


if __name__ == "__main__":
    main()
