"""How well the time model and the line times agree with the clock. Run it on a quiet machine.

python benchmarks/time_model.py [model] [bounds] [lines] [overhead]
"""

import functools
import statistics
import sys
import time

import pandas as pd
from bound_kernels import BY_BOUND, THREADS
from model_kernels import DEVELOPMENT, HELD_OUT, LARGE, LAYOUTS, SMALL

import labkit as ti
from labkit.profiling import Experiment, counters
from labkit.profiling.times.profiler import Profiler
from labkit.runtime.launch_hook import LaunchHook, observing


def model():
    frames = []
    for setup in (*DEVELOPMENT, *HELD_OUT):
        for n in (SMALL, LARGE):
            sized = functools.partial(lambda f, n: f(n), setup, n)
            rows = Experiment(sized).sweep(layout=LAYOUTS)
            rows["again_ms"] = Experiment(sized, counters="off").sweep(layout=LAYOUTS).time_ms
            group = "held out" if setup in HELD_OUT else "development"
            frames.append(rows.assign(kernel=setup.__name__, n=n, group=group))
    rows = pd.concat(frames)
    rows["near"] = (rows.model_ms / rows.time_ms).between(1 / 1.5, 1.5)

    def summary(rows):
        ranks = rows[["time_ms", "model_ms", "l1_misses", "again_ms"]].astype(float).corr("spearman").time_ms
        figures = {"model": ranks.model_ms, "misses": ranks.l1_misses, "clock": ranks.again_ms}
        return pd.Series(figures | {"near": rows.near.mean()})

    table = rows.groupby(["group", "kernel", "n"]).apply(summary)
    print("Rank correlation with time, and the share of rows within 1.5x:", table.round(2), sep="\n")
    for name, part in [*table.groupby("group"), ("all", table)]:
        print(
            f"{name}: median rank correlation {part.model.median():.2f} "
            f"({part.misses.median():.2f} for L1 misses, {part.clock.median():.2f} for a second timing), "
            f"{part.near.mean():.0%} of rows within 1.5x"
        )
    apart = table[rows.groupby(["group", "kernel", "n"]).time_ms.agg(lambda ms: ms.max() / ms.min()) > 2]
    print(f"In the {len(apart)} cases whose layouts differ by over 2x: {apart.model.median():.2f}")
    both = rows.groupby("kernel").apply(summary).model.median()
    print(f"With both sizes of a kernel ranked together: {both:.2f}")


def bounds():
    ti.init(cpu_max_num_threads=THREADS)
    for bound, setup in BY_BOUND.items():
        (row,) = Experiment(setup).results.itertuples()
        print(f"{bound:>11}: {row.bound:<11} {row.time_ms:8.4f} ms, modelled {row.model_ms:8.4f}. {row.why}")
    ti.init()


def _maths(omit=-1):
    x, y = ti.field(ti.f32, 1 << 16), ti.field(ti.f32, 1 << 16)
    x.fill(0.5)

    @ti.kernel
    def step():
        for i in x:
            value = x[i]
            if ti.static(omit != 0):
                value += ti.sin(x[i]) ** 1.5  # 0
            if ti.static(omit != 1):
                value += ti.exp(x[i])  # 1
            if ti.static(omit != 2):
                value += ti.atan2(x[i], 0.3) + ti.log(x[i])  # 2
            y[i] = value

    return step


def _mixed(omit=-1):
    n = 1 << 16
    x, y, order = ti.field(ti.f32, n), ti.field(ti.f32, n), ti.field(ti.i32, n)
    order.from_numpy(pd.Series(range(n)).sample(frac=1, random_state=0).to_numpy("int32"))

    @ti.kernel
    def step():
        for i in x:
            value = 0.0
            if ti.static(omit != 0):
                value += x[order[order[i]]]  # 0
            if ti.static(omit != 1):
                value += ti.tanh(x[i] + 0.1) * ti.cos(x[i])  # 1
            y[i] = value

    return step


def _loops(omit=-1):
    a, b = ti.field(ti.f32, (1000, 1000)), ti.field(ti.f32, (1000, 1000))

    @ti.kernel
    def step():
        if ti.static(omit != 0):
            for i, j in a:
                b[i, j] = a[j, i]  # 0
        if ti.static(omit != 1):
            for i, j in a:
                b[i, j] = ti.sin(a[i, j]) * ti.exp(a[i, j])  # 1

    return step


def lines():
    """Each marked line is taken out in turn. If the savings add up to over 100%, the lines interact."""
    for setup in (_maths, _mixed, _loops):
        lab = Experiment(setup, counters="off")
        shares = lab.line_times.dropna(subset="line")
        for row in shares[shares.code.str.contains("# ")].itertuples():
            (speedup,) = lab.run(omit=int(row.code[-1])).speedup
            print(f"{row.code:<52} sampled {row.share:4.0%}, saved {1 - 1 / speedup:4.0%}")


def overhead():
    class Noting(LaunchHook):
        def launch(self, launch):
            return profiler.launch(launch)

    def seconds(step, repeats):
        started = time.perf_counter()
        for _ in range(repeats):
            step()
        return time.perf_counter() - started

    for name, step in (("maths", _maths()), ("loops", _loops())):
        profiler, ratios = Profiler(ti.cfg.cpu_max_num_threads), []
        step()
        each = seconds(step, 100) / 100
        for _ in range(15):
            bare = seconds(step, int(0.4 / each))
            with profiler.running(), observing(Noting()):
                ratios.append(seconds(step, int(0.4 / each)) / bare)
        print(f"{name}, {1e6 * each:.0f} us a launch: profiling adds {statistics.median(ratios) - 1:.1%}")


if __name__ == "__main__":
    started = time.perf_counter()
    counters.measure_limits(fresh=True)
    print(f"The limits took {time.perf_counter() - started:.1f} s to measure.")
    for part in (model, bounds, lines, overhead):
        if part.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            part()
