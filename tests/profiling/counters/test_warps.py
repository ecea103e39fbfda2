"""The GPU access model against counts that can be worked out on paper."""

import numpy as np
import pytest

import labkit as ti
from labkit.profiling.counters import count

N = 4096


def counted(step):
    return count(step, arch="cuda", source="simulated")


@pytest.mark.parametrize(
    ("stride", "shift", "sectors"), [(1, 0, 4), (1, 1, 5), (2, 0, 8), (8, 0, 32), (32, 0, 32), (0, 0, 1)]
)
def test_a_request_takes_each_sector_that_its_lanes_touch(stride, shift, sectors):
    x, y = ti.field(ti.f32, 32 * N), ti.field(ti.f32, N)

    @ti.kernel
    def gather(stride: int, shift: int):
        for i in y:
            y[i] = x[i * stride + shift]

    got = counted(lambda: gather(stride, shift)).fields.set_index("field").loc["x"]

    assert (got.loads, got.requests, got.sectors) == (N, N // 32, sectors * N // 32)
    assert got.line_use == (128 if stride else 4) / (32 * sectors)
    assert got.atomic_conflicts == 0 and got[["l1_misses", "dram_bytes"]].isna().all()


@pytest.mark.parametrize("shape", [(100, 7), (3, 50), (5, 3, 11)])
@pytest.mark.parametrize("as_array", [False, True])
def test_warps_span_rows(shape, as_array):
    @ti.kernel
    def fill(x: ti.types.ndarray() if as_array else ti.template()):
        for cell in ti.grouped(x):
            x[cell] = 1
            print(cell)

    x, cells = np.zeros(shape, np.float32) if as_array else ti.field(ti.f32, shape), np.prod(shape)
    got = counted(lambda: fill(x)).step

    assert (got.stores, got.requests, got.sectors) == (cells, -(-cells // 32), -(-cells // 8))


@pytest.mark.parametrize(("block_dim", "requests"), [(8, 120), (48, 40), (64, 30)])
def test_a_warp_ends_with_its_block(block_dim, requests):
    x = ti.field(ti.f32, 960)

    @ti.kernel
    def fill():
        ti.loop_config(block_dim=block_dim)
        for i in x:
            x[i] = 1

    got = counted(fill).step

    assert (got.stores, got.requests, got.sectors) == (960, requests, 120)


@pytest.mark.parametrize("distinct", [1, 4, 32])
def test_atomics_on_one_address_conflict_within_a_warp(distinct):
    keys, bins = ti.field(ti.i32, N), ti.field(ti.i32, 32)
    keys.from_numpy(np.arange(N) % distinct)

    @ti.kernel
    def histogram():
        for i in keys:
            bins[keys[i]] += 1

    got = counted(histogram).step

    assert (got.atomics, got.atomic_conflicts) == (N, N // 32 * (32 - distinct))
    assert not bins.to_numpy().any()


def test_a_reduction_is_one_atomic_and_idle_warps_ask_for_nothing():
    x, total = ti.field(ti.i32, N), ti.field(ti.i32, ())

    @ti.kernel
    def add_some():
        for i in x:
            if i % 64 < 8:
                total[None] += x[i]

    got = counted(add_some).fields.set_index("field")

    assert (got.loads.x, got.requests.x, got.sectors.x) == (N // 8, N // 64, N // 64)
    assert (got.atomics.total, got.atomic_conflicts.total) == (1, 0)


def test_a_step_whose_fields_are_on_the_gpu_is_counted_too(cuda):
    x = ti.field(ti.f32, N)

    @ti.kernel
    def grow():
        for i in x:
            x[i] += 1

    grow()
    got = count(grow, source="simulated").step
    grow()

    assert got.sectors == 2 * N // 8 and (x.to_numpy() == 2).all()
