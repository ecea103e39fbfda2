"""On CUDA a tile is shared memory, and the threads of a block meet between its phases."""

import itertools
import re

import numpy as np
import pytest

import labkit as ti
from labkit.compiler.cuda import nvrtc
from tests.compiler.stages import options


@pytest.fixture
def stencil():
    """A kernel that reads `a` from one tile and adds to `b` in another, and tells whether that was right."""
    a, b = ti.field(ti.i32), ti.field(ti.i32)
    ti.root.dense(ti.ij, 4).dense(ti.ij, 8).place(a, b)
    values = np.random.default_rng(0).integers(1, 99, a.shape, dtype=np.int32)
    a.from_numpy(values)

    @ti.kernel
    def step(forbidden: int) -> int:
        cells = 0
        ti.block_local(a, b)
        for i, j in a:
            assert i * 32 + j != forbidden, "forbidden"
            b[i // 2, j] += a[(i - 1) % 32, j] + a[(i + 1) % 32, j]
            cells += 1
        return cells

    expected = (np.roll(values, 1, 0) + np.roll(values, -1, 0)).reshape(16, 2, 32).sum(1)
    return step, lambda: np.array_equal(b.to_numpy()[:16], expected)


def test_tiles_are_shared_memory_and_a_thread_block_takes_a_block(emulator, stencil, code_of):
    step, is_right = stencil

    code = code_of(step, -1)

    assert is_right()
    assert "__shared__ i32 shared[80];" in code.module.source and code.scratch[-2:] == [0, 0]
    assert code.module.source.count("__syncthreads();") == 4
    assert (16, 64) in [launch[1:] for launch in emulator.launches]


@pytest.mark.parametrize("missing", [(0, 1), (2,)], ids=["after the fills", "before the flush"])
def test_a_missing_barrier_gives_a_wrong_result(emulator, stencil, monkeypatch, missing):
    compile_cubin = nvrtc.compile_cubin

    def without_barrier(source, architecture):
        numbers = itertools.count()
        broken = re.sub(r"__syncthreads\(\)", lambda found: found[0] * (next(numbers) not in missing), source)
        return compile_cubin(broken, architecture)

    monkeypatch.setattr(nvrtc, "compile_cubin", without_barrier)
    step, is_right = stencil
    with options(threads=900 + len(missing)):  # No other test may find this code in the cache.
        step(-1)

    assert not is_right()


def test_a_thread_that_fails_still_reaches_the_barriers(cuda, stencil):
    step, _ = stencil
    with options(debug=True), pytest.raises(AssertionError, match="forbidden"):
        step(70)
    assert step(-1) == 32 * 32


def test_read_only_loads_are_only_for_fields_that_the_loop_does_not_write(cuda, code_of):
    a, b = ti.field(ti.f16, 64), ti.field(ti.f32, 64)
    a.fill(2)

    @ti.kernel
    def add():
        ti.cache_read_only(a, b)
        for i in a:
            b[i] += a[i]

    module = code_of(add).module

    assert module.source.count("load_read_only(") == module.source.count("load_read_only(&a_[") == 1
    assert "cache_read_only: `b` is read as usual, because the loop writes it" in [
        n.text for n in module.remarks
    ]
    assert (b.to_numpy() == 2).all()
