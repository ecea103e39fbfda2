"""How long the panel takes to answer a slider, and how memory grows with the configurations.

    python benchmarks/lab_latency.py [--configurations 500]

A time runs from setting the slider's value until the panel has drawn the time, in the kernel's process.
The browser's share is left out, and the counters follow. The cache of compiled kernels starts empty.
"""

import argparse
import gc
import os
import statistics
import tempfile
import time

import psutil
from IPython.core.interactiveshell import InteractiveShell

import labkit as ti
from labkit.profiling import Experiment, describe_machine
from labkit.viz.panel.widget import Panel


def stencil(n=1024):
    u, v = ti.field(ti.f32, shape=(n, n)), ti.field(ti.f32, shape=(n, n))

    @ti.kernel
    def fill():
        for i, j in v:
            v[i, j] = ti.random()

    @ti.kernel
    def laplace():
        for i, j in u:
            u[i, j] = 4 * v[i, j] - v[i - 1, j] - v[i + 1, j] - v[i, j - 1] - v[i, j + 1]

    fill()
    return laplace


def time_slider(panel):
    slider = panel.controls.sliders["layout"]
    layouts, drawn = slider.options[1:], []
    panel.experiment.listeners.append(lambda _: drawn.append(time.perf_counter()))
    for title in ("new layout", "layout already run"):
        seconds = {}
        for layout in layouts:
            drawn.clear()
            started = time.perf_counter()
            slider.value = layout
            seconds[layout] = drawn[0] - started
        slowest = max(seconds, key=seconds.get)
        median = statistics.median(seconds.values())
        print(
            f"{title}: median {median:.3f} s of {len(seconds)}, slowest {seconds[slowest]:.3f} s ({slowest})"
        )
        print("  " + ", ".join(f"{layout} {taken:.2f}" for layout, taken in seconds.items()))


def resident_mebibytes():
    gc.collect()
    return psutil.Process().memory_info().rss / 2**20


def follow_memory(panel, count):
    layouts, before = panel.controls.sliders["layout"].options, resident_mebibytes()
    print(f"resident memory at the start: {before:.0f} MiB")
    for done in range(1, count + 1):
        panel.experiment.run(layout=layouts[done % len(layouts)], block_dim=256 + done)
        if done % max(count // 5, 1) == 0:
            print(f"after {done} configurations: {resident_mebibytes() - before:+.1f} MiB", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--configurations", type=int, default=500)
    count = parser.parse_args().configurations
    print(describe_machine()["machine"])
    InteractiveShell.instance().display_pub.publish = lambda *_, **__: None
    with tempfile.TemporaryDirectory() as cache:
        os.environ["LABKIT_CACHE_DIR"] = cache
        panel = Panel(Experiment(stencil))
        panel.show()
        panel.sweep([])
        time_slider(panel)
        follow_memory(panel, count)
    results = panel.experiment.results
    assert results.error.isna().all() and results.matches.all()


if __name__ == "__main__":
    main()
