"""First-level misses of the cache model against cachegrind, on the same loops in C.

    python benchmarks/counters_cachegrind.py

It needs gcc and valgrind. Both simulate 32 KiB in 8 ways of 64-byte lines, for one thread. Cachegrind's
figure is the misses of two calls less those of one, which is the steady state that the model reports.
"""

import re
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

import labkit as ti
from labkit.profiling.counters import count
from labkit.runtime import config

CACHES = "64/32K:8"

C_LOOPS = {
    "stream": "for (int i = 0; i < CELLS; i++) y[i] = 2 * x[i];",
    "stride_4": "for (int i = 0; i < CELLS / 4; i++) x[4 * i] = i;",
    "stride_32": "for (int i = 0; i < CELLS / 32; i++) x[32 * i] = i;",
    "column_walk": "EACH(j, N) EACH(i, N) AT(x, i, j) = i;",
    "transpose": "EACH(i, N) EACH(j, N) AT(y, j, i) = AT(x, i, j);",
    "tiled_transpose": "EACH(a, N / 16) EACH(b, N / 16) EACH(i, 16) EACH(j, 16)"
    " AT(y, 16 * b + j, 16 * a + i) = AT(x, 16 * a + i, 16 * b + j);",
    "stencil": "for (int i = 1; i < N - 1; i++) for (int j = 1; j < N - 1; j++)"
    " AT(y, i, j) = AT(x, i - 1, j) + AT(x, i + 1, j) + AT(x, i, j - 1) + AT(x, i, j + 1);",
    "aos_component": "for (int i = 0; i < CELLS / 3; i++) x[3 * i + 1] += 1;",
    "random_gather": "for (int i = 0; i < CELLS; i++) y[i] = x[picks[i]];",
    "matrix_product": "EACH(i, 32) EACH(j, 128) { float s = 0;"
    " EACH(k, 128) s += x[128 * i + k] * x[4096 + 128 * k + j]; y[128 * i + j] = s; }",
}

PROGRAM = """
#include <stdlib.h>
#define CELLS (N * N)
#define EACH(i, n) for (int i = 0; i < n; i++)
#define AT(a, i, j) a[(i) * N + (j)]
static void *buffer(int number) { return (char *) aligned_alloc(4096, 4 * CELLS + 8192) + 17 * 64 * number; }
__attribute__((noipa)) void step(float *x, float *y, int *picks) { LOOP }
int main(int argc, char **argv) {
    float *x = buffer(0), *y = buffer(1);
    int *picks = buffer(2);
    EACH(i, CELLS) x[i] = y[i] = 0, picks[i] = (i * 2654435761u >> 8) * (i | 1u) % 16381;
    EACH(call, atoi(argv[1])) step(x, y, picks);
}
"""


def kernels(n):
    cells = n * n
    x, y, picks = ti.field(ti.f32, cells), ti.field(ti.f32, cells), ti.field(ti.i32, cells)
    u, v, points = ti.field(ti.f32, (n, n)), ti.field(ti.f32, (n, n)), ti.Vector.field(3, ti.f32, cells // 3)
    numbers = np.arange(cells, dtype=np.uint32)
    picks.from_numpy((numbers * np.uint32(2654435761) >> 8) * (numbers | 1) % 16381)

    @ti.kernel
    def stream():
        for i in x:
            y[i] = 2 * x[i]

    @ti.kernel
    def strided(stride: int):
        for i in range(cells // stride):
            x[stride * i] = i

    @ti.kernel
    def column_walk():
        for j, i in ti.ndrange(n, n):
            u[i, j] = i

    @ti.kernel
    def transpose():
        for i, j in u:
            v[j, i] = u[i, j]

    @ti.kernel
    def tiled_transpose():
        for a, b, i, j in ti.ndrange(n // 16, n // 16, 16, 16):
            v[16 * b + j, 16 * a + i] = u[16 * a + i, 16 * b + j]

    @ti.kernel
    def stencil():
        for i, j in ti.ndrange((1, n - 1), (1, n - 1)):
            v[i, j] = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]

    @ti.kernel
    def aos_component():
        for i in points:
            points[i].y += 1

    @ti.kernel
    def random_gather():
        for i in y:
            y[i] = x[picks[i]]

    @ti.kernel
    def matrix_product():
        ti.loop_config(serialize=True)
        for i, j in ti.ndrange(32, 128):
            total = 0.0
            for k in range(128):
                total += x[128 * i + k] * x[4096 + 128 * k + j]
            y[128 * i + j] = total

    plain = (stream, column_walk, transpose, tiled_transpose, stencil, aos_component, random_gather)
    named = {kernel.__name__: kernel for kernel in (*plain, matrix_product)}
    return named | {"stride_4": lambda: strided(4), "stride_32": lambda: strided(32)}


def cachegrind_misses(name, n):
    with tempfile.TemporaryDirectory() as folder:
        source, program = Path(folder, "loop.c"), Path(folder, "loop")
        source.write_text(PROGRAM.replace("LOOP", C_LOOPS[name]))
        subprocess.run(["gcc", "-O1", f"-DN={n}", source, "-o", program], check=True)
        valgrind = [
            "valgrind",
            "--tool=cachegrind",
            "--cache-sim=yes",
            "--D1=32768,8,64",
            "--LL=8388608,16,64",
        ]
        valgrind.append(f"--cachegrind-out-file={folder}/out")
        reports = [
            subprocess.run([*valgrind, program, calls], check=True, capture_output=True, text=True)
            for calls in "12"
        ]
    once, twice = (
        int(re.search(r"D1 +misses: +([\d,]+)", each.stderr)[1].replace(",", "")) for each in reports
    )
    return twice - once


def model_misses(name, n):
    settings = config.current()  # Lanes along an inner loop would be another loop nest than the one in C.
    with config.using(
        replace(settings, options=settings.options.changed(without=frozenset({"choose_lanes"})))
    ):
        return count(kernels(n)[name], caches=CACHES, threads=1).step.l1_misses


def main():
    print("| loop | side | cachegrind | model | difference |\n|---|---|---|---|---|")
    for name in C_LOOPS:
        for n in (1024, 1040) if "transpose" in name or "column" in name else (1024,):
            theirs, ours = cachegrind_misses(name, n), model_misses(name, n)
            print(f"| `{name}` | {n} | {theirs:,} | {ours:,} | {ours / theirs - 1:+.2%} |", flush=True)


if __name__ == "__main__":
    main()
