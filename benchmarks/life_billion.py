"""The Game of Life on 2^30 cells: the memory that the process really gains, and the time of a generation.

`--bytes` also runs the board of one byte a cell, which needs 2 GiB.
"""

import argparse
import statistics
import time

import psutil

import labkit as ti
from labkit.examples.life import Life
from labkit.profiling import memory_bytes

GENERATIONS = 5


def measure(side: int, packed: bool) -> str:
    Life(64, packed).step()  # The compiler's own memory is not the board's.
    before = psutil.Process().memory_info().rss
    life = Life(side, packed)
    life.step(2)
    seconds = []
    for _ in range(GENERATIONS):
        start = time.perf_counter()
        life.step()
        ti.sync()
        seconds.append(time.perf_counter() - start)
    gained = psutil.Process().memory_info().rss - before
    held, cells, step = memory_bytes(life.board, life.spare), side * side, statistics.median(seconds)
    return (
        f"| {'1 bit' if packed else 'u8'} | {cells:,} | {held / cells:.3f} | {gained / cells:.3f} "
        f"| {step * 1e3:.1f} | {cells / step / 1e9:.1f} | {life.population():,} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=1 << 15)
    parser.add_argument("--bytes", action="store_true")
    options = parser.parse_args()
    print("| Cell | Cells | Fields, B/cell | Resident, B/cell | Generation, ms | Gcells/s | Alive |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for packed in (True, False) if options.bytes else (True,):
        ti.init(arch=ti.cpu)
        print(measure(options.side, packed))


if __name__ == "__main__":
    main()
