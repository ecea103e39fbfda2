#!/usr/bin/env python3
"""Measure labkit on an NVIDIA GPU: bandwidth, the cost of a launch, and the workloads beside Taichi.

Bandwidth counts each byte that must be read or written once, and is timed with device events over runs
of launches. It stands beside a device-to-device copy and beside CUDA C written for the same job.
"""

import argparse
import ctypes
import importlib.util
import subprocess
import sys
from pathlib import Path

import numpy as np

import labkit as ti
from labkit.compiler.cuda import nvrtc
from labkit.diagnosis.timing import copy_bandwidth, launch_seconds, seconds_per_call
from labkit.runtime.cuda import stream

THREADS = 256
BY_HAND = """
#include "labkit.cuh"
struct alignas(16) Four { f32 at[4]; };

extern "C" __global__ void __launch_bounds__(256) copy(const Four* x, Four* y, i32 n) {
    const i32 i = blockIdx.x * 256 + threadIdx.x;
    y[i] = x[i];
}
extern "C" __global__ void __launch_bounds__(256) saxpy(const Four* x, Four* y, i32 n) {
    const i32 i = blockIdx.x * 256 + threadIdx.x;
    const Four in = x[i];
    Four out = y[i];
    for (i32 k = 0; k < 4; ++k) out.at[k] += 0.5f * in.at[k];
    y[i] = out;
}
extern "C" __global__ void __launch_bounds__(256) stencil(const Four* x, Four* y, i32 n) {
    const i32 i = blockIdx.x * 256 + threadIdx.x, width = n / 4, row = i / width, column = i % width;
    const Four none = {}, here = x[i];
    const Four above = row > 0 ? x[i - width] : none, below = row < n - 1 ? x[i + width] : none;
    const f32 left = column > 0 ? x[i - 1].at[3] : 0, right = column < width - 1 ? x[i + 1].at[0] : 0;
    Four out;
    for (i32 k = 0; k < 4; ++k) {
        const f32 sides = (k > 0 ? here.at[k - 1] : left) + (k < 3 ? here.at[k + 1] : right);
        out.at[k] = 4 * here.at[k] - above.at[k] - below.at[k] - sides;
    }
    y[i] = out;
}
"""


def bandwidths(n):
    """Rows of a name and the bytes per second of labkit, the CUDA C and the copy. 32 must divide `n`."""
    device = stream.current().device
    x, y = ti.field(ti.f32, (n, n)), ti.field(ti.f32, (n, n))

    @ti.kernel
    def start():
        for i, j in x:
            x[i, j], y[i, j] = (7 * i + j * j) % 13, (i + j) % 5

    @ti.kernel
    def copy():
        for i, j in y:
            y[i, j] = x[i, j]

    @ti.kernel
    def saxpy():
        for i, j in y:
            y[i, j] += 0.5 * x[i, j]

    @ti.kernel
    def stencil():
        for i, j in y:
            y[i, j] = 4 * x[i, j] - x[i - 1, j] - x[i + 1, j] - x[i, j - 1] - x[i, j + 1]

    source, target, nbytes = ti.get_addr(x, [0, 0]), ti.get_addr(y, [0, 0]), 4 * n * n
    frame = (ctypes.c_uint64 * 3)(source, target, n)
    pointers = (ctypes.c_void_p * 3)(*(ctypes.addressof(frame) + 8 * slot for slot in range(3)))
    look_up = device.load(nvrtc.compile_cubin(BY_HAND, device.target.architecture))
    copied = copy_bandwidth(nbytes)
    for kernel, passes in ((copy, 2), (saxpy, 3), (stencil, 2)):
        function = look_up(kernel.__name__)

        def by_hand(function=function):
            device.launch(function, n * n // (4 * THREADS), THREADS, ctypes.addressof(pointers))

        results = []
        for launch in (kernel, by_hand):
            start()
            launch()
            results.append(y.to_numpy())
        np.testing.assert_array_equal(*results)
        rates = [passes * nbytes / seconds_per_call(each) for each in (kernel, by_hand)]
        yield kernel.__name__, *rates, copied


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--side", type=int, default=16384, help="of the two square f32 fields")
    side = parser.parse_args().side
    if side % 32 or not 0 < side <= 32768:
        parser.error("--side is a multiple of 32, up to 32768")
    ti.init(arch=ti.cuda, enable_fallback=False)
    print(f"{stream.current().device.name}, NVRTC {nvrtc.version()}, fields of {4 * side**2 >> 20} MiB\n")
    print(f"{'GB/s':10}{'labkit':>10}{'CUDA C':>10}{'memcpy':>10}   labkit / memcpy (target: 85%)")
    for name, *rates in bandwidths(side):
        print(f"{name:10}{''.join(f'{rate / 1e9:10.0f}' for rate in rates)}   {rates[0] / rates[2]:.0%}")
    print(f"\na launch takes {launch_seconds(2000) * 1e6:.1f} us (target: under 15)\n", flush=True)
    if importlib.util.find_spec("taichi") is None:
        print("Taichi is not installed; the `bench` extra brings it")
        return 0
    print("beside Taichi's CUDA back end (target: no step ratio under 1)", flush=True)
    return subprocess.call([sys.executable, Path(__file__).with_name("compare.py"), "--arch", "cuda"])


if __name__ == "__main__":
    sys.exit(main())
