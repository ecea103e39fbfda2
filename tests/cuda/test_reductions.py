import math
import re

import numpy as np
import pytest

import labkit as ti
from labkit.compiler.cuda import nvrtc
from labkit.runtime.cuda import stream
from tests.cuda.emulator import Emulator


def totals(values, block_dim):
    x, box = ti.field(ti.i32, len(values)), ti.field(ti.i32, 2)
    x.from_numpy(values)

    @ti.kernel
    def reduce() -> ti.f32:
        total = 0.0
        ti.loop_config(block_dim=block_dim)
        for i in x:
            total += x[i]
            ti.atomic_min(box[0], x[i])
            ti.atomic_max(box[1], x[i])
        return total

    assert reduce() == reduce()  # The count of finished blocks is back at zero.
    return reduce(), box[0], box[1]


VALUES = np.random.default_rng(0).integers(-999, 999, 9001, np.int32)
TOTALS = VALUES.sum(), VALUES.min(), VALUES.max()


@pytest.mark.parametrize("block_dim", [1, 7, 32, 33, 100, 1000, 1024, 5000])
def test_any_block_size_reduces_rightly(cuda, block_dim):
    assert totals(VALUES, block_dim) == TOTALS


@pytest.mark.parametrize(
    ("barrier", "backwards"),
    [("__syncthreads();  // Every warp", False), ("__syncthreads();\n    return last", True)],
)
def test_a_planted_missing_barrier_is_caught(emulator, monkeypatch, tmp_path, barrier, backwards):
    assert nvrtc.header().count(barrier) == 1
    broken = nvrtc.header().replace(barrier, barrier.removeprefix("__syncthreads();"))
    monkeypatch.setattr(stream, "_opened", stream.Stream(Emulator(tmp_path, broken, backwards=backwards)))
    with pytest.raises(AssertionError):
        assert totals(VALUES, 128) == TOTALS


def test_the_order_of_warps_and_blocks_does_not_matter(emulator, monkeypatch, tmp_path):
    monkeypatch.setattr(stream, "_opened", stream.Stream(Emulator(tmp_path, backwards=True)))
    assert totals(VALUES, 100) == TOTALS


def test_a_long_sum_does_not_stall(cuda):
    @ti.kernel
    def count(n: ti.i32) -> ti.f32:
        total = 0.0
        for _ in range(n):
            total += 1.0
        return total

    assert [count(20_000_000), count(0), count(-5)] == [20_000_000, 0, 0]


@ti.kernel
def sum_in_one_thread(terms: ti.types.ndarray(), start: ti.f32) -> ti.f32:
    total = start
    for _ in range(1):
        for i in range(terms.shape[0]):
            total += terms[i]
    return total


@pytest.mark.parametrize(
    "terms",
    [
        [2**24, *[1] * 999, -(2**24)],
        [1e20, 1, -1e20],
        [3e38, 3e38, 1, -3e38, -3e38],
        [3e38, 3e38],
        [1, np.inf, 1],
        [np.inf, 1, -np.inf],
        [1, np.nan],
        [1e-45] * 3,
        [],
        [-0.0],
        [-1, 1],
        np.random.default_rng(0).normal(size=100_000) ** 5,
    ],
    ids=lambda terms: str(terms[:3]),
)
def test_a_threads_sum_is_the_exact_one_rounded(cuda, terms):
    terms = np.float32(terms)
    with np.errstate(all="ignore"):
        exact = np.float32(math.fsum(terms) if np.isfinite(terms).all() else terms.sum())
    if not terms.any():
        exact = np.float32(-0.0)
    assert repr(sum_in_one_thread(terms, -0.0)) == repr(float(exact))


def f64_instructions(source):
    program = nvrtc._call("createProgram", source, "kernel.cu", [nvrtc.header().encode()], [b"labkit.cuh"])
    nvrtc._call("compileProgram", program, ["-arch=compute_90", "-std=c++17"])
    ptx = nvrtc._call("getPTX", program).decode()
    nvrtc._call("destroyProgram", program)
    return len(re.findall(r"\b(?:add|sub|mul|fma|cvt)\.\S*f64", ptx))


@pytest.mark.parametrize(("dtype", "takes_f64"), [(ti.f16, False), (ti.f32, False), (ti.f64, True)])
def test_only_a_sum_of_f64_has_f64_instructions_for_each_term(code_of, dtype, takes_f64):
    x, total = ti.field(dtype, (64, 3)), ti.field(dtype, ())

    @ti.kernel
    def reduce(terms: ti.template()):
        for i in range(64):
            for j in ti.static(range(terms)):
                if x[i, j] > 0:
                    total[None] += x[i, j]
                else:
                    total[None] += 1

    few, many = (f64_instructions(code_of(reduce, terms).module.source) for terms in (1, 3))
    assert few > 0 and (many > few) == takes_f64


def test_a_real_function_adds_to_its_loops_sum(cuda):
    total = ti.field(ti.f32, ())

    @ti.real_func
    def add(depth: ti.i32):
        total[None] += depth * 0.5
        if depth > 0:
            add(depth - 1)

    @ti.kernel
    def run():
        for i in range(100):
            add(i % 4)

    run()
    assert total[None] == 125


@pytest.mark.parametrize("known_length", [True, False])
def test_a_histogram_does_not_stall(cuda, known_length):
    """An f16 stops at 2048 as an f32 does at 2**24."""
    bins = ti.field(ti.f16, 3, offset=-1)

    @ti.kernel
    def count(n: ti.i32):
        for i in range(15_000 if ti.static(known_length) else n):
            bins[i % 3 - 1] += 1

    count(15_000)
    count(15_000)
    assert bins.to_numpy().tolist() == [10_000] * 3


def test_a_sparse_histogram_does_not_stall(cuda):
    bins = ti.field(ti.f16)
    ti.root.pointer(ti.i, 4).bitmasked(ti.i, 4).place(bins)

    @ti.kernel
    def count(n: ti.i32):
        for i in range(n):
            bins[i % 2 * 9] += 1

    count(6000)
    count(6000)
    assert bins.to_numpy().tolist() == [6000 * (i in (0, 9)) for i in range(16)]
    bins.fill(1)  # It touches only the active cells.
    assert bins.to_numpy().nonzero()[0].tolist() == [0, 9]


def test_a_thread_that_fails_still_joins_the_reduction(cuda):
    total = ti.field(ti.i32, ())

    @ti.kernel
    def divide(pole: ti.i32):
        for i in range(1000):
            total[None] += 2000 // (i - pole)

    with pytest.raises(ZeroDivisionError):
        divide(70)
        ti.sync()
    total[None] = 0
    divide(-1)
    assert total[None] == sum(2000 // (i + 1) for i in range(1000))
