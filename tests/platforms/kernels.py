"""A short Taichi program that meets each part of labkit which depends on the platform.

`smoke.py` runs it. It needs no test runner, which would take an emulator longer to start than this to finish.
"""

import signal
import threading

import numpy as np
import taichi as ti

ti.init(arch=ti.cpu, cpu_max_num_threads=3)
N = 1 << 18
x, y = ti.field(ti.f32, N), ti.field(ti.f32, N)
cells = ti.field(ti.i32)
blocks = ti.root.pointer(ti.i, 1 << 16)
blocks.dense(ti.i, 256).place(cells)
flag = ti.field(ti.i32, ())


@ti.kernel
def smooth(scale: ti.f32) -> ti.f64:
    total = ti.f64(0)
    for i in y:
        y[i] = scale * ti.sin(x[i - 1] + x[i + 1])
        total += y[i]
    return total


@ti.kernel
def from_the_c_library(a: ti.f64) -> ti.f64:
    return ti.atan2(a, 2.0) + a**a


@ti.kernel
def scatter(count: ti.i32):
    for i in range(count):
        cells[i * 256 + 255] = i


@ti.kernel
def gather() -> ti.i64:
    total = ti.i64(0)
    for i in cells:
        total += cells[i]
    return total


@ti.real_func
def depth(n: ti.i32) -> ti.i32:
    return 0 if n == 0 else depth(n - 1) + 1


@ti.kernel
def recurse(n: ti.i32) -> ti.i32:
    return depth(n)


@ti.kernel
def write(at: ti.i32):
    x[at] = 1


@ti.kernel
def wait():
    for _ in range(3):
        while flag[None] == 0:
            pass


def raises(error, kernel, *arguments):
    try:
        kernel(*arguments)
    except error:
        return True
    return False


values = np.linspace(0, 1, N, dtype=np.float32)
x.from_numpy(values)
expected = 2 * np.sin(np.convolve(values, [1, 0, 1], "same"))
assert np.isclose(smooth(2), expected.sum())
assert np.allclose(y.to_numpy(), expected, atol=1e-6)
assert np.isclose(from_the_c_library(1.5), np.arctan2(1.5, 2) + 1.5**1.5)

for count in (10, 20_000):  # The heap grows to 20 MB.
    blocks.deactivate_all()
    scatter(count)
    assert gather() == count * (count - 1) // 2
assert cells[19_999 * 256 + 255] == 19_999

assert recurse(2000) == 2000
assert raises(RecursionError, recurse, -1)
assert raises(IndexError, write, N)
assert raises(MemoryError, lambda: ti.ndarray(ti.f64, (1 << 20, 1 << 20)))

flag[None] = 1
wait()
flag[None] = 0
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with it ignored.
threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
assert raises(KeyboardInterrupt, wait)
assert np.isclose(smooth(1), expected.sum() / 2)
print("The kernels work.")
