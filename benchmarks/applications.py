#!/usr/bin/env python3
"""Run the modules of labkit/examples on labkit and on Taichi; check that they agree; print the ratios.

    applications.py [NAME ...] [--only labkit|taichi] [--threads N]

Each side runs in a process of its own with the disk cache off. For Taichi, `import labkit as ti` is
made to give Taichi, so the programs are the same text. A ratio above 1 means that labkit is faster.
"""

import argparse
import contextlib
import importlib
import statistics
import subprocess
import sys
import tempfile
import time
import types
from pathlib import Path

import numpy as np

EXAMPLES = Path(__file__).resolve().parent.parent / "labkit" / "examples"
TIMING_SECONDS = 1.0
MAX_RELATIVE_ERROR = 1e-3
# The two draw different random numbers, so the pictures are compared by the means of tiles.
LOOSER = {"path_tracer": 2e-2}


def example(name):
    return importlib.import_module(f"labkit.examples.{name}")


def mpm(dim, resolution):
    module = example("mpm")
    positions, materials = module.three_boxes(dim, resolution)
    scene = module.MPM(positions, materials, resolution)
    scene.v.from_numpy(np.sin(20 * positions[:, ::-1]).astype(np.float32))
    return scene.step, scene.v.to_numpy


def fem():
    module = example("fem")
    mu, lam, u = module.mixed_shell(128)
    solid = module.Elasticity(mu, lam)
    solid.displace(u)
    return solid.multiply, solid.force.to_numpy


def mgpcg():
    module = example("mgpcg")
    inside, b = module.hollow_ball(128)
    solver = module.MGPCG(inside)
    solver.set_source(b)
    return solver.solve, solver.x.to_numpy


def convolution():
    module = example("convolution")
    occupied, weights, features = module.random_layer(128, 0.05)
    layer = module.Convolution(occupied, weights)
    layer.set_input(features)
    return layer.forward, layer.output


def path_tracer():
    module = example("path_tracer")
    tracer = module.PathTracer(*module.splat(*example("mpm").three_boxes(3, 64), 64), pixels=256)
    return lambda: tracer.render(16), lambda: tracer.image.to_numpy().reshape(8, 32, 8, 32, 3).mean((1, 3))


PROGRAMS = {
    "mpm_2d": lambda: mpm(2, 256),
    "mpm_3d": lambda: mpm(3, 64),
    "fem": fem,
    "mgpcg": mgpcg,
    "convolution": convolution,
    "path_tracer": path_tracer,
}


def measure(side, name, threads, out):
    """Time one program on one side, and save its result after three steps."""
    ti = sys.modules["labkit"] = importlib.import_module(side)
    if side == "taichi":
        ti.fused = contextlib.nullcontext
    package = sys.modules["labkit.examples"] = types.ModuleType("labkit.examples")
    package.__path__ = [str(EXAMPLES)]
    ti.init(
        arch=ti.cpu,
        offline_cache=False,
        log_level="error",
        **({"cpu_max_num_threads": threads} if threads else {}),
    )
    step, result = PROGRAMS[name]()
    # On one thread, processor time is the same quantity, and other processes do not disturb it.
    clock = time.process_time if threads == 1 else time.perf_counter

    def timed():
        start = clock()
        step()
        ti.sync()
        return clock() - start

    first, *steps = timed(), timed(), timed()
    values = np.asarray(result(), np.float64)
    while sum(steps) < TIMING_SECONDS and len(steps) < 200:
        steps.append(timed())
    np.savez(out, first=first * 1e3, step=statistics.median(steps) * 1e3, values=values)


def run(side, name, threads):
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "result.npz")
        command = [sys.executable, __file__, "--measure", side, name, str(threads), out]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        with np.load(out) as saved:
            return dict(saved)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(PROGRAMS))
    parser.add_argument("--only", choices=["labkit", "taichi"], help="time one side, and compare nothing")
    parser.add_argument("--threads", type=int, default=0, help="by default, all cores")
    args = parser.parse_args()
    if unknown := set(args.names) - set(PROGRAMS):
        parser.error(f"no program is called {', '.join(unknown)}; choose from {', '.join(PROGRAMS)}")

    if not args.only:
        print("| Program | Step, ms | Taichi | Ratio | First call, ms | Taichi | Ratio | Difference |")
        print("|---|" + "--:|" * 7)
    differing = []
    for name in args.names or PROGRAMS:
        if args.only:
            row = run(args.only, name, args.threads)
            print(f"{name}: step {row['step']:.2f} ms, first call {row['first']:.0f} ms", flush=True)
            continue
        ours, theirs = (run(side, name, args.threads) for side in ("labkit", "taichi"))
        error = np.linalg.norm(ours["values"] - theirs["values"]) / np.linalg.norm(theirs["values"])
        step = f"{ours['step']:.2f} | {theirs['step']:.2f} | **{theirs['step'] / ours['step']:.1f}**"
        first = f"{ours['first']:.0f} | {theirs['first']:.0f} | {theirs['first'] / ours['first']:.1f}"
        print(f"| `{name}` | {step} | {first} | {error:.0e} |", flush=True)
        if not error <= LOOSER.get(name, MAX_RELATIVE_ERROR):
            differing.append(name)
    return f"results differ: {', '.join(differing)}" if differing else 0


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        measure(sys.argv[2], sys.argv[3], int(sys.argv[4]), sys.argv[5])
    else:
        sys.exit(main())
