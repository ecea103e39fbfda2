"""Times steps of several kernels inside `ti.fused`, beside the same without it, parallel Numba and JAX.

    python benchmarks/fusion.py [NAME ...] [--scale S] [--peers numba,jax]
    python benchmarks/fusion.py --folder whole_workloads    # Each step, inside a block and outside.

The ways run in turn, and their results must agree. A time is the least of the medians of three turns.
"""

import argparse
import importlib
import statistics
import time
from pathlib import Path

import compare
import numpy as np
from fusion_programs import on_labkit

import labkit as ti

# The shape of the grid, and the sweeps or launches of a step.
PROGRAMS = {
    "jacobi": ((3072, 3072), 40),
    "heat": ((256, 256, 256), 12),
    "wave": ((4096, 4096), 20),
    "chain": ((1 << 24,), 1),
    "edges": ((4096, 4096), 1),
    "tiny": ((64,), 1000),
}
TURNS, TURN_SECONDS, TOLERANCE = 3, 0.15, 1e-4


def inside_block(step):
    def fused():
        with ti.fused():
            step()

    return fused


def times_in_turn(steps):
    medians = {way: [] for way in steps}
    for _ in range(TURNS):
        for way, step in steps.items():
            samples = []
            while len(samples) < 2 or sum(samples) < TURN_SECONDS:
                start = time.perf_counter()
                step()
                samples.append(time.perf_counter() - start)
            medians[way].append(statistics.median(samples))
    return {way: 1e3 * min(each) for way, each in medians.items()}


def row(name, scale, peers):
    shape, count = PROGRAMS[name]
    start = np.random.default_rng(0).random([max(int(size * scale), 8) for size in shape], np.float32)
    (step, field), (plain, other) = (getattr(on_labkit, name)(start, count) for _ in range(2))
    ways = {"fused": (inside_block(step), field.to_numpy), "plain": (plain, other.to_numpy)}
    ways |= {way: getattr(each, name)(start, count) for way, each in peers.items() if hasattr(each, name)}
    inner, results = (slice(1, -1),) * len(shape), {}  # The ways differ in the corners, which nothing reads.
    for way, (run, result) in ways.items():
        run()
        results[way] = np.array(result())[inner]
        error = np.linalg.norm(results[way] - results["fused"]) / np.linalg.norm(results["fused"])
        if not error < TOLERANCE:
            raise SystemExit(f"{name}: the result of {way} differs by {error:.1e}")
    ms = times_in_turn({way: run for way, (run, _) in ways.items()})
    ratios = [f"{ms[way] / ms['fused']:.1f}" if way in ms else "" for way in ("plain", *peers)]
    return f"| `{name}` | {' x '.join(map(str, start.shape))} | {ms['fused']:.2f} | {' | '.join(ratios)} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--scale", type=float, default=1, help="a factor for each side of the grids")
    parser.add_argument("--peers", default="numba,jax")
    parser.add_argument("--folder", type=Path)
    given = parser.parse_args()
    if given.folder:
        for path in sorted((compare.HERE / given.folder).glob("*.py")):
            if path.stem in (given.names or [path.stem]):
                step, *_ = compare.build("labkit", "cpu", path)
                step(), inside_block(step)()
                ms = times_in_turn({"outside": step, "inside": inside_block(step)})
                print(
                    f"{path.stem:22} {ms['inside']:8.2f} ms, {ms['outside'] / ms['inside']:.2f}x", flush=True
                )
        return
    ti.init(arch=ti.cpu)
    peers = {
        way: importlib.import_module(f"fusion_programs.on_{way}") for way in given.peers.split(",") if way
    }
    print(
        "| Program | Grid | In a block, ms | "
        + " | ".join(f"Over {way}" for way in ("no block", *peers))
        + " |"
    )
    print("|---|---|--:|--:|" + "--:|" * len(peers))
    for name in given.names or PROGRAMS:
        print(row(name, given.scale, peers), flush=True)


if __name__ == "__main__":
    main()
