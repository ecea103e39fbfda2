"""Each operation rounds once, as NumPy's does."""

import numpy as np
import pytest

import labkit as ti
from tests.compiler.stages import options

pytestmark = pytest.mark.usefixtures("backend")
every_float = pytest.mark.parametrize("real", [np.float16, np.float32, np.float64])


@every_float
def test_without_fast_math_no_product_is_fused(real):
    a, b, c = np.random.default_rng(0).normal(size=(3, 70)).astype(real)
    out = np.zeros((5, 70), real)

    @ti.kernel
    def run(a: ti.types.ndarray(), b: ti.types.ndarray(), c: ti.types.ndarray(), out: ti.types.ndarray()):
        for i in a:
            out[0, i] = a[i] * b[i] + c[i]
            out[1, i] = c[i] - a[i] * a[i]
            out[2, i] = ti.Vector([a[i], b[i]]).cross(ti.Vector([b[i], c[i]]))
        for i in a:
            out[3, i] += a[i] * c[i]
            out[3, i] += b[i] * c[i]
        out[4, 0] = a[0] * a[1] - a[2] * a[3]

    with options(fast_math=False):
        run(a, b, c, out)
    np.testing.assert_array_equal(out[:4], [a * b + c, c - a * a, a * c - b * b, a * c + b * c])
    assert out[4, 0] == a[0] * a[1] - a[2] * a[3]
