"""Runs the Taichi projects in projects/ on labkit and on Taichi, checks that they agree, and prints ratios.

    python benchmarks/projects.py [NAME ...] [--frames N] [--rounds N] [--size N] [--arch ARCH]

The two run in turn, without a window, each in a new process. Times are medians of what the projects print:
their time for a frame, from the second frame on. A ratio above 1 means that labkit is faster. The
`difference` is the RMS difference between the saved results, over their RMS. The two draw different
random numbers, so a picture that is made from them is compared by the means of its tiles.
"""

import argparse
import os
import platform
import sys
import tempfile
from pathlib import Path

import numpy as np
from whole_programs import LABKIT, headless, parse, run_in_turn

PROJECTS = Path(__file__).parent / "projects"
CPU = "arm64" if platform.machine() in ("arm64", "aarch64") else "x64"
TOLERANCE = 1e-2  # Where cloth buckles or water splashes, a difference in rounding grows with each frame.
RANDOM_PICTURES = {"path_tracer"}
NEED_A_GPU = {"splatting"}  # Taichi has no `ti.simt` on the CPU.
TILES = 8  # Along each side.


def tile_means(picture):
    strips = np.array_split(picture, TILES)
    return np.array([tile.mean((0, 1)) for strip in strips for tile in np.array_split(strip, TILES, axis=1)])


def rms_difference(first, second):
    return np.linalg.norm(first - second) / np.linalg.norm(first)


def measure(name, given, folder):
    """Prints a row, and returns whether the results agree."""
    ways = {"labkit": ([*LABKIT, "run"], PROJECTS / name), "Taichi": ([sys.executable], PROJECTS / name)}
    if name in NEED_A_GPU and given.arch == CPU:
        del ways["Taichi"]
    ms = run_in_turn(ways, [*headless(given.size), f"--length={given.frames}"], given.rounds, folder)
    if "Taichi" not in ways:
        print(f"| `{name}` | {ms['labkit']:.1f} | needs a GPU | | |", flush=True)
        return True
    results = [np.load(folder / f"{way}.npy") for way in ways]
    difference = rms_difference(*(map(tile_means, results) if name in RANDOM_PICTURES else results))
    ours, theirs = ms.values()
    print(
        f"| `{name}` | {ours:.1f} | {theirs:.1f} | **{theirs / ours:.1f}** | {difference:.0e} |", flush=True
    )
    return difference <= TOLERANCE


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--arch", choices=[CPU, "cuda"], default=CPU, help="in place of each project's own")
    given = parse(parser, PROJECTS)
    os.environ["TI_ARCH"] = given.arch  # Taichi's search for a GPU can crash on a machine without one.

    print("| Project | Frame, ms | Taichi | Ratio | Difference |\n|---|--:|--:|--:|--:|", flush=True)
    differing = []
    for name in given.names:
        with tempfile.TemporaryDirectory() as folder:
            differing += [name] * (not measure(name, given, Path(folder)))
    if differing:
        sys.exit(f"the results of {', '.join(differing)} differ from Taichi's by over {TOLERANCE:g}")


if __name__ == "__main__":
    main()
