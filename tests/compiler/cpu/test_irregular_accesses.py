"""Gathers are shared and hoisted, and overlapping updates are combined, without changing a result."""

import numpy as np
import pytest

import labkit as ti
from labkit.compiler.schedule.cpu_target import Target
from tests.compiler.stages import Launch

AVX2 = Target("x86_64-unknown-linux-gnu", "haswell", "+avx2,+fma")


def table_and_picks():
    rng = np.random.default_rng(0)
    table, picks = ti.Struct.field({"kind": ti.i32, "mass": ti.f32}, 50), ti.field(ti.i32, 64)
    table.kind.from_numpy(rng.integers(0, 2, 50, np.int32))
    table.mass.from_numpy(rng.integers(1, 9, 50).astype(np.float32))
    picks.from_numpy(rng.integers(0, 50, 64, np.int32))
    return table, picks


def test_a_branch_reuses_the_tile_that_its_condition_gathered():
    (table, picks), y = table_and_picks(), ti.field(ti.f32, 64)

    @ti.kernel
    def weigh():
        for i in y:
            if table[picks[i]].kind:
                y[i] = table[picks[i]].mass

    assert Launch(weigh, target=AVX2, lanes=8).fast_path().count("read @table") == 8
    at = picks.to_numpy()
    np.testing.assert_array_equal(y.to_numpy(), (table.kind.to_numpy() * table.mass.to_numpy())[at])


def test_idle_lanes_do_not_follow_a_far_offset_that_only_the_branch_makes_valid():
    size, far = 1 << 26, (1 << 26) - 4
    x, picks, y = ti.field(ti.f32, size), ti.field(ti.i32, 64), ti.field(ti.f32, 64)
    picks.from_numpy(np.arange(64, dtype=np.int32) % 2 * far + 1)
    x[1], x[far + 1] = 1, 2

    @ti.kernel
    def add_far():
        for i in y:
            at = ti.min(ti.max(picks[i], 0), size - 1)
            total = x[at]
            if at < 4:
                total += x[at + far]
            y[i] = total

    add_far()
    assert y.to_numpy().tolist() == [3, 2] * 32


def test_a_write_in_a_branch_ends_the_reuse_after_it():
    (table, _), y = table_and_picks(), ti.field(ti.f32, 50)
    kind, mass = table.kind.to_numpy(), table.mass.to_numpy()

    @ti.kernel
    def double():
        for i in y:
            before = table[i].mass
            if table[i].kind:
                table[i].mass = 2 * before
            y[i] = table[i].mass - before

    double()
    np.testing.assert_array_equal(y.to_numpy(), kind * mass)


@pytest.mark.parametrize("is_written", [False, True])
def test_a_load_leaves_a_while_loop_only_if_no_thread_can_change_its_cell(is_written):
    x, y = ti.field(ti.i32, 9), ti.field(ti.i32, 8)
    x.from_numpy(np.arange(9, dtype=np.int32))

    @ti.kernel
    def add_up():
        for i in y:
            k, total = 0, 0
            while k < i:
                if k % 2:
                    total += x[i]
                k += 1
            y[i] = total
            if ti.static(is_written):
                x[8] = 8

    before_the_loop = Launch(add_up).ir("simplified").partition("loop ^")[0]
    assert ("load @x" in before_the_loop) != is_written
    np.testing.assert_array_equal(y.to_numpy(), np.arange(8) * (np.arange(8) // 2))


def test_a_loop_that_cannot_be_long_does_not_take_the_lanes():
    lengths, items = ti.field(ti.i32, 64), ti.field(ti.i32, (64, 6))
    found, count = ti.field(ti.i32, 400), ti.field(ti.i32, ())
    lengths.fill(9)

    @ti.kernel
    def collect():
        for i in lengths:
            for k in range(min(lengths[i], 6)):
                found[ti.atomic_add(count[None], 1)] = items[i, k] + 1

    assert all(plan.vector_loop != "inner" for plan in Launch(collect).plans)
    assert count[None] == found.to_numpy().sum() == 64 * 6


@pytest.mark.parametrize(
    ("choice", "has_lanes"), [({}, True), ({"lanes": 1}, False), ({"vector_loop": "outer"}, False)]
)
def test_the_lab_can_keep_serial_code_scalar(choice, has_lanes):
    x = ti.field(ti.i32, (4, 64))

    @ti.kernel
    def rows():
        ti.loop_config(serialize=True)
        for i in range(1, 64):
            for j in range(64):
                x[i % 4, j] = i + j

    assert ("i32x" in Launch(rows, **choice).ir("vectorized")) == has_lanes
    assert x[3, 63] == 126


@pytest.mark.parametrize("lanes", [4, 8, 16, 32])
@pytest.mark.parametrize("backwards", [False, True])
@pytest.mark.parametrize("kind", ["add", "max"])
def test_a_scattering_stencil_updates_each_cell_of_its_row_once(lanes, backwards, kind):
    values = np.random.default_rng(0).integers(-9, 9, 64).astype(np.float32)
    x, y = ti.field(ti.f32, 64), ti.field(ti.f32, 90)
    x.from_numpy(values)
    update, expected = getattr(ti, f"atomic_{kind}"), np.zeros(90, np.float32)

    @ti.kernel
    def spread():
        for k in range(64):
            i = 63 - k if ti.static(backwards) else k
            for offset in ti.static((0, 1, 2, 20)):
                update(y[i + offset], x[i] * (offset + 1))

    launch = Launch(spread, target=AVX2, threads=1, lanes=lanes)
    for offset in (0, 1, 2, 20):
        getattr(np, "add" if kind == "add" else "maximum").at(
            expected, np.arange(64) + offset, values * (offset + 1)
        )
    np.testing.assert_array_equal(y.to_numpy(), expected)
    if lanes == 8:
        assert launch.fast_path().count("write @y") == 3


@pytest.mark.parametrize("lanes", [4, 8, 16])
def test_a_gather_by_a_choice_between_constants_takes_each_lane_alone(lanes):
    x, flags, y = ti.field(ti.i32, 4096), ti.field(ti.i32, 64), ti.field(ti.i32, 64)
    x.from_numpy(np.arange(4096, dtype=np.int32))
    flags.from_numpy(chosen := np.random.default_rng(0).integers(0, 2, 64, np.int32))

    @ti.kernel
    def pick():
        for i in y:
            if flags[i]:
                y[i] = x[50 * i]

    Launch(pick, lanes=lanes)
    np.testing.assert_array_equal(y.to_numpy(), chosen * 50 * np.arange(64))
