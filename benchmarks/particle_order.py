"""The time to reorder a million particles that start in a random order.

    python benchmarks/particle_order.py [--count PARTICLES] [--arch cuda]

There are 8 particles in a cell of a 3D grid. Each time is a median of 7, and leaves out compiling.
"""

import argparse
import statistics
import time

import numpy as np

import labkit as ti
from labkit.examples._grids import place

ORDERS = {
    "Sorted": lambda fields: ti.particles.sort(*fields, cell_size=1),
    "Blocked": lambda fields: ti.particles.block(*fields, cell_size=1),
    "Shuffled": lambda fields: ti.particles.shuffle(*fields),
}
STATES = {"Position, velocity and mass": (3, 3, 1), "All of MPM's": (3, 3, 9, 9, 1, 1)}


def particles(count, components, grouping):
    fields, tree = [ti.Vector.field(n, ti.f32) for n in components], ti.FieldsBuilder()
    place(tree, ti.i, count, fields, grouping)
    tree.finalize()
    fields[0].from_numpy(np.random.default_rng(0).random((count, 3), np.float32) * (count / 8) ** (1 / 3))
    return fields


def median_ms(reorder, fields, clock=time.perf_counter):
    seconds = []
    for seed in range(8):
        ti.particles.shuffle(*fields, seed=seed)
        ti.sync()
        started = clock()
        reorder(fields)
        ti.sync()
        seconds.append(clock() - started)
    return 1e3 * statistics.median(seconds[1:])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--count", type=int, default=1_000_000)
    parser.add_argument("--arch", choices=("cpu", "cuda"), default="cpu")
    options = parser.parse_args()
    ti.init(arch=getattr(ti, options.arch))
    print("| Fields | Bytes | Layout | " + " | ".join(f"{name}, ms" for name in ORDERS) + " |")
    print("|---|--:|---|--:|--:|--:|")
    for state, components in STATES.items():
        for grouping in ("AoS", "SoA"):
            fields = particles(options.count, components, grouping.lower())
            times = " | ".join(f"{median_ms(reorder, fields):.0f}" for reorder in ORDERS.values())
            print(f"| {state} | {4 * sum(components)} | {grouping} | {times} |", flush=True)


if __name__ == "__main__":
    main()
