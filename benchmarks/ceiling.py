#!/usr/bin/env python3
"""How far eight workloads are from hand-vectorized C++ of the same shape, on two threads. It needs g++."""

import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from compare import run

HERE = Path(__file__).parent
FLAGS = "-O3 -march=native -mprefer-vector-width=512 -ffp-contract=fast -fno-math-errno -fopenmp"
ROUNDS = 7


def main() -> None:
    by_hand, ours = defaultdict(list), defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "ceiling")
        subprocess.run(["g++", *FLAGS.split(), HERE / "by_hand" / "ceiling.cpp", "-o", program], check=True)
        for _ in range(ROUNDS):
            printed = subprocess.check_output(
                [program], text=True, env={**os.environ, "OMP_NUM_THREADS": "2"}
            )
            for name, milliseconds, _ in map(str.split, printed.splitlines()):
                by_hand[name].append(float(milliseconds))
                step = run(sys.executable, "labkit", "cpu", HERE / "workloads" / f"{name}.py")["step"]
                ours[name].append(1e3 * float(step))
    print("| Workload | Step, ms | By hand | Times as long |\n|---|--:|--:|--:|")
    for name in by_hand:
        step, ceiling = min(ours[name]), min(by_hand[name])
        print(f"| `{name}` | {step:.2f} | {ceiling:.2f} | {step / ceiling:.2f} |")


if __name__ == "__main__":
    main()
