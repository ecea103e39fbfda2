import numpy as np
import pytest

import labkit as ti
from labkit.layouts.heap import BATCH_WORKERS
from tests.compiler.stages import Launch, options

N = 128
TREES = {
    "wide tables": lambda: ti.root.pointer(ti.ij, 2).pointer(ti.ij, 16),
    "tables of tables": lambda: ti.root.pointer(ti.ij, 2).bitmasked(ti.ij, 2).pointer(ti.ij, 8),
    "under a hash table": lambda: ti.root.hash(ti.ij, 16).pointer(ti.ij, 2),
    "narrow tables": lambda: ti.root.pointer(ti.ij, 8).pointer(ti.ij, 4),
    "one table across": lambda: ti.root.pointer(ti.i, 2).pointer(ti.ij, (16, 32)),
}


@pytest.mark.parametrize("tree", TREES)
@pytest.mark.parametrize("apart", [False, True])
def test_a_neighbour_in_the_same_table_is_found_without_a_walk(tree, apart):
    u, v = ti.field(ti.i32), ti.field(ti.i32)
    blocks = TREES[tree]()
    blocks.dense(ti.ij, 4).place(u)
    (TREES[tree]() if apart else blocks).dense(ti.ij, 4).place(v)
    rng = np.random.default_rng(0)
    active = np.kron(rng.random((N // 4, N // 4)) < 0.7, np.ones((4, 4), np.int32))
    values = active * rng.integers(1, 99, (N, N), np.int32)
    u.from_numpy(active)
    v.from_numpy(values)

    @ti.kernel
    def stencil():
        for i, j in u:
            u[i, j] = v[i - 1, j] + 2 * v[i, j + 1] + 3 * v[i + 3, j - 2]

    takes_shortcut = "%neighbour" in Launch(stencil).ir("accesses lowered")
    assert takes_shortcut == (tree not in ("narrow tables", "one table across"))
    padded = np.pad(values, 3)
    want = padded[2:-4, 3:-3] + 2 * padded[3:-3, 4:-2] + 3 * padded[6:, 1:-5]
    np.testing.assert_array_equal(u.to_numpy(), active * want)


@pytest.mark.parametrize("threads", [2, BATCH_WORKERS + 2])
def test_threads_that_take_blocks_in_batches_never_share_one_and_can_fill_the_tree(threads):
    x = ti.field(ti.i32)
    node = ti.root.pointer(ti.i, 1 << 15)
    node.dense(ti.i, 16).place(x)

    @ti.kernel
    def number(begin: int, end: int):
        for i in range(begin, end):
            x[i] += i + 1

    with options(threads=threads):
        assert "worker" in Launch(number, 0, 1000, threads=threads).ir("accesses lowered")
        number(1000, 1 << 18)
        node.deactivate_all()
        number(0, 1 << 19)
    np.testing.assert_array_equal(x.to_numpy(), np.arange(1 << 19) + 1)


def test_a_coarse_field_under_the_loops_own_node_may_have_no_block_at_its_indices(backend):
    fine, coarse = ti.field(ti.i32), ti.field(ti.i32)
    blocks = ti.root.pointer(ti.ij, 8)
    blocks.bitmasked(ti.ij, 2).dense(ti.ij, 4).place(fine)
    blocks.dense(ti.ij, 4).place(coarse)
    fine[8, 8] = 1  # In block 1, 1. That cell of `coarse` is in block 2, 2.

    @ti.kernel
    def add_where_active():
        ti.no_activate(coarse)
        for i, j in fine:
            coarse[i, j] += 1

    add_where_active()
    assert not coarse.to_numpy().any()
    assert coarse[31, 31] == 0
