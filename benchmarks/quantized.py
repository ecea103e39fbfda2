#!/usr/bin/env python3
"""Time each optimization of quantized types against its ablation, and quantized streaming against f32."""

import argparse
import statistics
import time

import numpy as np

import labkit as ti
from labkit.profiling.knobs import with_options
from labkit.runtime import config

PUBLISHED = {"store_fusion": 1.91, "thread_safety": 2.15, "bit_vectorize": 150}
quant = ti.types.quant


def stores(n, members):
    """Write some of the four 8-bit numbers of each word."""
    x = ti.Vector.field(4, quant.fixed(8, max_value=128.0), n)

    @ti.kernel
    def step():
        for i in x:
            for d in ti.static(range(members)):
                x[i][d] = (i + d) & 63

    return step, x


def matrix_product(n):
    """Multiply 2 x 2 matrices of four 16-bit numbers to a word."""
    a, b = (ti.Matrix.field(2, 2, quant.fixed(16, max_value=2.0), n) for _ in range(2))
    a.from_numpy(np.random.default_rng(0).random((n, 2, 2), np.float32))

    @ti.kernel
    def step():
        for i in a:
            b[i] = a[i] @ a[i]

    return step, b


def life(n):
    old, new = (ti.field(quant.int(1, signed=False, compute=ti.u8)) for _ in range(2))
    for board in (old, new):
        ti.root.dense(ti.ij, (n, n // 32)).quant_array(ti.j, 32, max_num_bits=32).place(board)
    old.from_numpy(np.random.default_rng(0).integers(0, 2, (n, n), np.uint8))

    @ti.kernel
    def step():
        ti.loop_config(bit_vectorize=True)
        for i, j in old:
            around = 0
            for a, b in ti.static(ti.ndrange((-1, 2), (-1, 2))):
                if ti.static(a != 0 or b != 0):
                    around += old[i + a, j + b]
            new[i, j] = around == 3 or (around == 2 and old[i, j] == 1)

    return step, new


def streaming(n, dtype):
    """`y = a * x + (1 - a) * y` on two fields of pairs, far larger than the caches."""
    x, y = (ti.Vector.field(2, dtype, n) for _ in range(2))
    x.fill(0.75)

    @ti.kernel
    def step():
        for i in x:
            y[i] = 0.25 * x[i] + 0.75 * y[i]

    return step, x.scalar_fields()[0].storage.nbytes * 2


def milliseconds(step, seconds):
    times = []
    while len(times) < 4 or sum(times) < seconds:
        start = time.perf_counter()
        step()
        ti.sync()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times[1:])


def ablated(program, seconds, *without):
    """The time without these optimizations. The result must not depend on them."""
    step, result = program
    step()
    expected = result.to_numpy()
    result.fill(0)
    with config.using(with_options(config.current(), without=frozenset(without))):
        step()
        taken = milliseconds(step, seconds)
    np.testing.assert_array_equal(result.to_numpy(), expected)
    return taken


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--arch", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--side", type=int, default=2048, help="fields have its square of cells")
    parser.add_argument("--seconds", type=float, default=0.3, help="spent on each timing")
    args = parser.parse_args()
    ti.init(arch=getattr(ti, args.arch))
    n = args.side**2
    on_words = {
        "store 4 of 4": stores(n, 4),
        "store 2 of 4": stores(n, 2),
        "matrix product": matrix_product(n),
    }
    # The gain of each is given with the other one on and off, as each leaves less for the other to gain.
    rows = [
        (name, other, kernel, program)
        for name, other in (("store_fusion", "thread_safety"), ("thread_safety", "store_fusion"))
        for kernel, program in on_words.items()
    ]
    rows.append(("bit_vectorize", "thread_safety", "Game of Life", life(2 * args.side)))
    print("| Optimization | Kernel | With, ms | Without, ms | Gain | Also off | Gain then | Published |")
    print("|---|---|--:|--:|--:|---|--:|--:|")
    for name, other, kernel, program in rows:
        both, without, alone, neither = (
            ablated(program, args.seconds, *off) for off in ([], [name], [other], [name, other])
        )
        gains = f"{without / both:.2f} | `{other}` | {neither / alone:.2f}"
        print(f"| `{name}` | {kernel} | {both:.2f} | {without:.2f} | {gains} | {PUBLISHED[name]} |")

    print("\n| Type | Fields, MB | Step, ms | Over f32 |\n|---|--:|--:|--:|")
    times = []
    for name, dtype in {"f32": ti.f32, "fixed(16)": quant.fixed(16), "fixed(8)": quant.fixed(8)}.items():
        step, nbytes = streaming(8 * n, dtype)
        step()
        times.append(milliseconds(step, args.seconds))
        print(f"| `{name}` | {nbytes / 1e6:.0f} | {times[-1]:.2f} | {times[0] / times[-1]:.2f} |")


if __name__ == "__main__":
    main()
