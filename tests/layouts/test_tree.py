import random

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from labkit.base.scalars import f32, f64, i16, u8
from labkit.layouts.tree import Leaf, Node, lay_out
from labkit.runtime.storage.memory import Storage
from labkit.runtime.transfers import dense
from tests.compiler.random_kernels import random_trees


def offsets(root, leaf):
    return lay_out(root).placements[leaf].element_offsets().tolist()


def test_orders_blocks_and_z_order():
    x = Leaf(f32)
    assert offsets(Node(((0, 2), (1, 3)), (x,)), x) == [[0, 1, 2], [3, 4, 5]]
    assert offsets(Node(((1, 3), (0, 2)), (x,)), x) == [[0, 2, 4], [1, 3, 5]]
    assert offsets(Node(((1, 2),), (Node(((0, 2), (1, 2)), (x,)),)), x) == [[0, 1, 4, 5], [2, 3, 6, 7]]
    assert offsets(Node(((0, 3), (1, 3)), (x,), morton=True), x) == [[0, 1, 4], [2, 3, 6], [8, 9, 12]]


def test_members_of_a_cell_keep_their_order_and_their_alignment():
    leaves = (Leaf(u8), Leaf(f64), Leaf(i16))
    tree = lay_out(Node(((0, 5),), leaves))
    assert [tree.placements[leaf].first_byte for leaf in leaves] == [0, 8, 16]
    assert tree.nbytes == 5 * 24


@given(st.lists(st.integers(1, 20), min_size=1, max_size=3), st.integers(0, 10**6))
def test_fields_of_any_tree_keep_their_own_values(shape, seed):
    leaves = [Leaf(dtype, tuple(shape)) for dtype in (f32, u8, f64, i16)]
    for root in random_trees(random.Random(seed), leaves):
        tree, rng = lay_out(root), np.random.default_rng(seed)
        storage = Storage(tree.nbytes)
        written = {layout: rng.integers(0, 200, shape) for layout in tree.placements.values()}
        for layout, values in written.items():
            dense.write_field(storage, layout, values)
        for layout, values in written.items():
            out = np.empty(shape, layout.dtype.numpy)
            dense.read_field(storage, layout, out)
            np.testing.assert_array_equal(out, values)
