"""The time and memory that loading, patching and building CV take, from 125,000 to 2 million tetrahedra.

    python benchmarks/mesh_scaling.py [--most TETRAHEDRA]

Each size is a cube with shuffled numbering, in a Medit text file, which a fresh process loads.
"""

import argparse
import itertools
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np


def shuffled_box(*counts):
    rng, shape = np.random.default_rng(0), np.add(counts, 1)
    points = np.indices(shape).reshape(3, -1).T + 0.2 * rng.random((shape.prod(), 3))
    strides = np.array([shape[1] * shape[2], shape[2], 1])
    origins = np.indices(counts).reshape(3, -1).T @ strides
    cells = np.concatenate([origins[:, None] + np.cumsum([0, *p]) for p in itertools.permutations(strides)])
    order = rng.permutation(len(points))
    return points[order], rng.permutation(np.argsort(order)[cells])


def write(path, side):
    points, cells = shuffled_box(*[side] * 3)
    with open(path, "w") as file:
        file.write(f"MeshVersionFormatted 2\nDimension 3\nVertices\n{len(points)}\n")
        np.savetxt(file, points, "%.9g %.9g %.9g 0")
        file.write(f"Tetrahedra\n{len(cells)}\n")
        np.savetxt(file, cells + 1, "%d %d %d %d 0")
        file.write("End\n")


def measure(path):
    import labkit as ti

    started, cpu = time.perf_counter(), time.process_time()
    count = len(ti.Patcher.load_mesh(path, relations=["CV"]).cells)
    seconds, cpu = time.perf_counter() - started, time.process_time() - cpu
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    print(f"| {count:,} | {seconds:.2f} | {cpu:.2f} | {seconds / count * 1e6:.2f} | {peak:.0f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--most", type=int, default=2_100_000)
    most = parser.parse_args().most
    print("| Tetrahedra | Time, s | CPU time, s | Time for each, µs | Peak of the process, MB |")
    print("|--:|--:|--:|--:|--:|", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "cube.mesh")
        for side in (side for side in (28, 35, 44, 56, 70) if 6 * side**3 <= most):
            # A child starts with its parent's peak, so the parent must stay small.
            subprocess.run([sys.executable, __file__, "--write", path, str(side)], check=True)
            subprocess.run([sys.executable, __file__, "--measure", path], check=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--write"]:
        write(sys.argv[2], int(sys.argv[3]))
    elif sys.argv[1:2] == ["--measure"]:
        measure(sys.argv[2])
    else:
        main()
