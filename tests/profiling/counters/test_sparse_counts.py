"""Counts on sparse fields that follow from the shape of the tree."""

import numpy as np
import psutil
import pytest

import labkit as ti
from labkit.profiling import Experiment, byte_offsets, counters

CACHES = "64/32K:8"


def blocks_of_one_line(kind="pointer", blocks=64):
    x = ti.field(ti.f32)
    getattr(ti.root, kind)(ti.i, blocks).dense(ti.i, 16).place(x)
    for block in range(0, 64, 4):
        x[16 * block] = 1
    return x


@ti.kernel
def gather(source: ti.template(), where: ti.types.ndarray(), out: ti.types.ndarray()):
    for n in where:
        out[n] = source[where[n]]


@ti.kernel
def set_to_two(target: ti.template()):
    for i in target:
        target[i] = 2


def by_field(step, **options):
    options = {"caches": CACHES, "warm": False, "threads": 1} | options
    return counters.count(step, **options).fields.set_index("field")


def gathering(x):
    where, out = np.arange(0, 1024, 16, np.int32), np.zeros(64, np.float32)
    return lambda: gather(x, where, out)


def test_a_read_through_a_pointer_costs_one_load_of_the_table():
    counts = by_field(gathering(blocks_of_one_line()))
    assert counts.loc["tree of x", ["loads", "l1_misses"]].tolist() == [64, 64 * 4 // 64]
    assert counts.loc["x", ["loads", "l1_misses"]].tolist() == [64, 16 + 1]  # Inactive blocks share zeros.


def test_a_read_under_a_bitmask_costs_the_tree_nothing():
    counts = by_field(gathering(blocks_of_one_line("bitmasked")))
    assert "tree of x" not in counts.index
    assert counts.loc["x", ["loads", "l1_misses"]].tolist() == [64, 64]


def test_warps_read_the_table_in_whole_sectors():
    step = gathering(blocks_of_one_line())
    counts = counters.count(step, source="simulated", arch="cuda").fields.set_index("field")
    assert counts.loc["tree of x", ["requests", "sectors"]].tolist() == [2, 64 * 4 // 32]
    assert counts.loc["x", ["requests", "sectors"]].tolist() == [2, 16 + 2]


@pytest.mark.parametrize("kind", ["pointer", "bitmasked", "hash"])
def test_a_loop_stores_to_the_active_cells_and_builds_no_list(kind):
    x = blocks_of_one_line(kind)
    counts = by_field(lambda: set_to_two(x))
    assert counts.loc["x", ["stores", "l1_misses"]].tolist() == [16 * 16, 16]
    assert counts.loc["tree of x", "loads"] >= 16 and counts.loc["tree of x", "atomics"] == 0


def test_the_tree_is_charged_to_the_line_that_walks_it():
    lines = counters.count(gathering(blocks_of_one_line()), caches=CACHES).lines
    assert lines.set_index("code").loads["out[n] = source[where[n]]"] == 3 * 64


def test_a_trace_names_the_cells_of_active_blocks():
    x = blocks_of_one_line()
    accesses = counters.trace(gathering(x), caches=CACHES)
    cells = accesses.frame.query("field == 'x'").cell.tolist()
    assert cells == [16 * block if block % 4 == 0 else -1 for block in range(64)]
    assert np.array_equal(accesses.grids["x"] < 0, byte_offsets(x) < 0) and list(accesses.grids) == ["x"]


def test_gigabytes_of_address_space_cost_no_memory():
    fields = [blocks_of_one_line("hash") for _ in range(4)]
    assert min(x.storage.nbytes for x in fields) > 1 << 29

    def step():
        for x in fields:
            set_to_two(x)

    before = psutil.Process().memory_info().rss
    counts = by_field(step, threads=2)
    assert counts.stores[~counts.index.str.startswith("tree of")].tolist() == [256 // 4] * 4
    assert psutil.Process().memory_info().rss - before < 1 << 29


def test_the_lab_counts_the_tree_of_a_preset():
    def setup():
        u, v = ti.field(ti.f32, shape=(16, 16)), ti.field(ti.f32, shape=(16, 16))
        v[0, 0] = 1

        @ti.kernel
        def copy():
            for i, j in u:
                u[i, j] = v[i, j]

        return copy

    lab = Experiment(setup, caches=CACHES)
    assert lab.run(layout="pointer:4").loads[0] > 16
    counts = lab.field_counts.query("layout == 'pointer:4'").set_index("field")
    assert sorted(counts.index) == ["tree of u, v", "u", "v"]
    assert (counts.stores["u"], counts.loads["v"]) == (16, 16)
