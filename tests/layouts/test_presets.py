import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from labkit.base.scalars import f32, f64, u8
from labkit.layouts.declarations import Declaration
from labkit.layouts.presets import parse_preset
from labkit.layouts.tree import Leaf, lay_out

ORDERS = ["as_written", "row_major", "column_major", "blocked:4", "blocked:16", "morton"]
PRESETS = [*ORDERS, "blocked:3", "blocked:6+aosoa:3", "aosoa:3"]
PRESETS += [f"{order}+{grouping}" for order in ORDERS for grouping in ("aos", "soa", "aosoa:8")]


def declare(shape, components=1, dtype=f32, order=None, soa=False):
    origin = (0,) * len(shape)
    leaves = tuple(Leaf(dtype, shape, origin) for _ in range(components))
    return Declaration(shape, origin, leaves, order or tuple(range(len(shape))), soa)


def arrange(text, *declarations):
    return [lay_out(root) for root in parse_preset(text)(declarations)]


def offsets(text, *declarations):
    placements = {
        leaf: place for tree in arrange(text, *declarations) for leaf, place in tree.placements.items()
    }
    return [placements[leaf].element_offsets().tolist() for each in declarations for leaf in each.leaves]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("row_major", [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9, 10, 11]]),
        ("column_major", [[0, 3, 6, 9], [1, 4, 7, 10], [2, 5, 8, 11]]),
        ("row_major+pad:2", [[0, 1, 2, 3], [6, 7, 8, 9], [12, 13, 14, 15]]),
        ("pad:1", [[0, 4, 8, 12], [1, 5, 9, 13], [2, 6, 10, 14]]),
        ("blocked:2", [[0, 1, 4, 5], [2, 3, 6, 7], [8, 9, 12, 13]]),
    ],
)
def test_orders(text, expected):
    assert offsets(text, declare((3, 4), order=(1, 0))) == [expected]


def test_morton_interleaves_bits():
    (cells,) = offsets("morton", declare((8, 8)))
    assert cells[0] == [0, 1, 4, 5, 16, 17, 20, 21]
    assert [row[0] for row in cells] == [0, 2, 8, 10, 32, 34, 40, 42]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("aos", [[0, 3, 6, 9], [1, 4, 7, 10], [2, 5, 8, 11]]),
        ("soa", [[0, 1, 2, 3]] * 3),
        ("aosoa:2", [[0, 1, 6, 7], [2, 3, 8, 9], [4, 5, 10, 11]]),
        ("row_major", [[0, 2, 4, 6], [1, 3, 5, 7], [0, 1, 2, 3]]),
    ],
)
def test_groupings(text, expected):
    assert offsets(text, declare((4,), components=2), declare((4,))) == expected


def test_a_grouping_keeps_the_written_order_and_an_order_the_written_grouping():
    assert offsets("soa", declare((2, 2), order=(1, 0))) == [[[0, 2], [1, 3]]]
    assert offsets("row_major", declare((2,), components=2, soa=True)) == [[0, 1], [0, 1]]


def test_only_equal_shapes_share_a_tree():
    assert len(arrange("aos", declare((4,)), declare((5,)), declare((4,)))) == 2


@given(st.sampled_from(PRESETS), st.lists(st.integers(1, 9), max_size=4).map(tuple))
def test_every_cell_gets_bytes_of_its_own(text, shape):
    declarations = declare(shape, 3), declare(shape, dtype=u8), declare(shape, 2, f64, soa=True)
    trees = arrange(text, *declarations)
    assert sum(len(tree.placements) for tree in trees) == 6
    for tree in trees:
        uses = np.zeros(tree.nbytes, int)
        for leaf, placement in tree.placements.items():
            assert placement.shape == shape
            starts = placement.element_offsets() * leaf.dtype.nbytes
            np.add.at(uses, np.add.outer(starts, np.arange(leaf.dtype.nbytes)), 1)
        assert uses.max(initial=0) <= 1


@pytest.mark.parametrize("text", ["blocked:16", "blocked:1000000", "morton", "aosoa:8", "morton+aosoa:16"])
@pytest.mark.parametrize("shape", [(100_000, 3), (100_000, 1), (1025, 1025), (17,) * 5, (65,) * 3, (9999, 9)])
def test_padding_is_bounded(text, shape):
    (tree,) = arrange(text, declare(shape))
    assert tree.nbytes <= (2 if "aosoa" in text else 1.5) * 4 * math.prod(shape)


def path(text, shape):
    (tree,) = arrange(text, declare(shape))
    (placement,) = tree.placements.values()
    kinds = (level.sparse.kind.name if level.sparse else "dense" for level in placement.levels)
    return [
        (kind + ".morton" * level.morton, *(n for _, n in level.extents))
        for kind, level in zip(kinds, placement.levels, strict=True)
    ]


@pytest.mark.parametrize(
    ("text", "shape", "expected"),
    [
        ("pointer:8", (20, 3), [("pointer", 3, 1), ("dense", 8, 3)]),
        ("bitmasked:4", (9,), [("bitmasked", 3), ("dense", 4)]),
        ("hash:4", (16, 16), [("hash", 4, 4), ("dense", 4, 4)]),
        ("vdb", (512, 5000), [("hash", 32, 40), ("pointer", 16, 16), ("dense", 8, 8)]),
        ("spgrid", (64, 64, 60), [("bitmasked.morton", 8, 16, 15), ("dense", 8, 4, 4)]),
        ("spgrid", (64, 64), [("bitmasked.morton", 4, 8), ("dense", 16, 8)]),
        ("spgrid", (2, 1000), [("bitmasked.morton", 1, 16), ("dense", 2, 64)]),
    ],
)
def test_sparse_trees(text, shape, expected):
    assert path(text, shape) == expected


@given(
    st.sampled_from(["pointer:2", "bitmasked:3", "hash:1", "vdb", "spgrid"]),
    st.sampled_from(["", "+aos", "+soa", "+aosoa:1"]),
    st.lists(st.integers(1, 3), min_size=1, max_size=12).map(tuple),
)
def test_fields_of_one_shape_share_a_bounded_sparse_pattern(order, grouping, shape):
    (tree,) = arrange(order + grouping, declare(shape, 2), declare(shape, 2, u8, soa=True))
    assert len({tuple(level.sparse for level in each.levels) for each in tree.placements.values()}) == 1
    for placement in tree.placements.values():
        assert placement.is_sparse and placement.shape == shape and not placement.unbounded
        assert all(np.greater_equal(placement.cells_below(0), shape))


@pytest.mark.parametrize(
    ("grouping", "starts"),
    [("", [0, 1, 8]), ("+aos", [0, 1, 2]), ("+soa", [0, 4, 8]), ("+aosoa:2", [0, 2, 4])],
)
def test_a_grouping_arranges_the_inside_of_a_sparse_block(grouping, starts):
    (tree,) = arrange("pointer:4" + grouping, declare((16,), components=2), declare((16,)))
    assert [placement.first_element for placement in tree.placements.values()] == starts


@pytest.mark.parametrize(
    ("text", "canonical"), [("soa+blocked:08", "blocked:8+soa"), ("as_written+aos", "aos")]
)
def test_spellings_of_one_layout_agree(text, canonical):
    assert str(parse_preset(text)) == canonical


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rowmajor", "row_major, column_major"),
        ("", "not a layout"),
        ("blocked", "blocked:B"),
        ("morton:4", "not a layout"),
        ("aos+soa", "not a layout"),
        ("blocked:0", "positive"),
        ("pad:0", "positive"),
        ("pad", "pad:P"),
        ("blocked:8+pad:4", "no rows to pad"),
        ("aosoa:x", "positive"),
        ("pointer", "pointer:B"),
        ("vdb:8", "not a layout"),
        ("pointer:8+morton", "not a layout"),
        ("hash:6+aosoa:4", "powers of two"),
        ("morton+aosoa:3", "powers of two"),
    ],
)
def test_a_wrong_name_is_refused_in_one_line(text, message):
    with pytest.raises(ValueError, match=message) as caught:
        parse_preset(text)
    assert "\n" not in str(caught.value)
