"""Tunes the Taichi programs in programs/ with `labkit profile --tune`, and checks each patch.

    python benchmarks/whole_programs.py [NAME ...] [--budget S] [--frames N] [--rounds N] [--taichi]

The patch is applied to a copy. The program as written, the copy, and the program under the profiler then
run in turn, each in a new process. Times are medians of what the programs print: their time for a frame,
drawing included, from the second frame on. A `difference` is the largest one between the saved results,
over their largest value.
"""

import argparse
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

PROGRAMS = Path(__file__).parent / "programs"
LABKIT = [sys.executable, "-m", "labkit"]
TOLERANCE = 1e-3


def output_of(command, folder):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def difference(first, second):
    first, second = np.load(first), np.load(second)
    return np.abs(first - second).max() / np.abs(first).max()


def run_in_turn(ways, options, rounds, folder):
    """The median time for a frame of each way, which is a command and the folder of its `main.py`.

    Each way leaves its results in `folder`, under its name.
    """
    samples = {way: [] for way in ways}
    for _ in range(rounds):
        for way, (command, where) in ways.items():
            printed = output_of([*command, "main.py", *options, f"--save={folder / way}.npy"], where)
            samples[way].append(float(re.search(r"([\d.]+) ms per frame", printed)[1]))
    return {way: statistics.median(each) for way, each in samples.items()}


def headless(size):
    return ["--headless", *[f"--size={size}"] * bool(size)]


def parse(parser, programs):
    """Adds the options that choose programs and the length of their runs, and reads the command line."""
    names = sorted(path.parent.name for path in programs.glob("*/main.py"))
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(names))
    parser.add_argument("--frames", type=int, default=20, help="frames in each run; at least 2")
    parser.add_argument("--rounds", type=int, default=5, help="runs of each way")
    parser.add_argument("--size", type=int, help="in place of each program's own")
    given = parser.parse_args()
    if set(given.names) - set(names) or given.frames < 2 or given.rounds < 1:
        parser.error(f"give names from {', '.join(names)}, at least 2 frames, and at least 1 round")
    os.environ.pop("LABKIT_FRAMES", None)
    given.names = given.names or names
    return given


def measure(name, given, folder):
    """Prints a row, and returns whether the patch keeps the results."""
    original, patched = (shutil.copytree(PROGRAMS / name, folder / each) for each in ("original", "patched"))
    script = ["main.py", *headless(given.size)]
    tune = [f"--frames={given.frames}", "--tune", f"--budget={given.budget}", "--patch=../tuned.patch"]
    report = output_of([*LABKIT, "profile", *tune, *script], original)
    if given.verbose:
        print(report)
    if has_patch := "\n@@ " in (folder / "tuned.patch").read_text(encoding="utf-8"):
        output_of(["patch", "-p1", "--input=../tuned.patch"], patched)

    ways = {
        "as written": ([*LABKIT, "run"], original),
        "patched": ([*LABKIT, "run"], patched),
        "profiled": ([*LABKIT, "profile", "--seconds=3600"], original),
    } | ({"Taichi": ([sys.executable], original)} if given.taichi else {})
    ms = run_in_turn(ways, [*headless(given.size), f"--length={given.frames}"], given.rounds, folder)
    differences = {way: difference(folder / "as written.npy", folder / f"{way}.npy") for way in ways}

    claimed = re.search(r"([\d.]+)×\s+faster", report)
    cells = [name, f"{ms['as written']:.1f}", f"{ms['patched']:.1f}" if has_patch else "no patch"]
    cells += [f"{ms['as written'] / ms['patched']:.2f}x", f"{claimed[1]}x" if claimed else "none"]
    cells += [f"{differences['patched']:.1e}", f"{ms['profiled'] / ms['as written'] - 1:+.1%}"]
    if given.taichi:
        cells += [f"{ms['Taichi']:.1f}", f"{differences['Taichi']:.1e}"]
    print(f"| {' | '.join(cells)} |", flush=True)
    return differences["patched"] <= TOLERANCE


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--budget", type=float, default=60, help="seconds for each search")
    parser.add_argument("--taichi", action="store_true", help="run the programs on Taichi too")
    parser.add_argument("--verbose", action="store_true", help="print each profile and patch")
    given = parse(parser, PROGRAMS)

    columns = [
        "program",
        "as written, ms",
        "patched, ms",
        "speed-up",
        "tuner's, without drawing",
        "difference",
    ]
    columns += ["profiler's slow-down", *["Taichi, ms", "Taichi's difference"] * given.taichi]
    print(f"| {' | '.join(columns)} |\n|---|{'--:|' * (len(columns) - 1)}", flush=True)
    changed = []
    for name in given.names:
        with tempfile.TemporaryDirectory() as folder:
            changed += [name] * (not measure(name, given, Path(folder)))
    if changed:
        sys.exit(f"the patch changes the results of {', '.join(changed)} by over {TOLERANCE:g}")


if __name__ == "__main__":
    main()
