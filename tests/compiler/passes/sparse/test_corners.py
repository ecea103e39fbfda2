import itertools

import numpy as np
import pytest

import labkit as ti
from tests.compiler.stages import Launch

BOX = list(itertools.product(range(3), repeat=2))


@pytest.mark.parametrize(
    ("block", "offsets", "activations"), [(4, BOX, 4), (2, BOX, 4), (1, BOX, 9), (4, BOX[:4] + BOX[5:], 8)]
)
def test_only_a_full_box_is_activated_by_its_corners(block, offsets, activations):
    x = ti.field(ti.i32)
    blocks = ti.root.pointer(ti.ij, 24 // block)
    blocks.dense(ti.ij, block).place(x)

    @ti.kernel
    def scatter(corners: ti.types.ndarray(ti.math.ivec2, 1)):
        for p in corners:
            for offset in ti.static(offsets):
                x[corners[p] + ti.Vector(offset)] += 1

    assert (
        Launch(scatter, np.zeros((0, 2), np.int32)).ir("activations merged").count("activate ") == activations
    )
    corners = np.array([[3, 2], [9, 15], [-1, 10], [22, 19], [40, 0]], np.int32)
    with pytest.raises(IndexError):
        scatter(corners)
    want = np.zeros((50, 50), int)
    for corner, offset in itertools.product(corners, offsets):
        want[tuple(corner + offset)] += 1
    want = want[:24, :24]
    np.testing.assert_array_equal(x.to_numpy(), want)
    x.fill(1)
    touched = want.reshape(24 // block, block, -1, block).any(axis=(1, 3))
    np.testing.assert_array_equal(x.to_numpy(), np.kron(touched, np.ones((block, block))))
