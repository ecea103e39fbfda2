import numpy as np
import pytest

import labkit as ti
from tests.compiler.stages import Launch


@pytest.mark.parametrize("fast_math", [True, False])
def test_a_vector_over_a_cubed_length_is_right_at_every_scale(fast_math):
    lengths = np.array([0, 1e-14, 1e-13, 1e-5, 1, 3, 1e9, np.inf, np.nan], np.float32)
    points = lengths[:, None] * np.array([0.6, 0.8], np.float32)
    x, pull = ti.Vector.field(2, ti.f32, len(lengths)), ti.Vector.field(2, ti.f32, len(lengths))
    x.from_numpy(points)

    @ti.kernel
    def attract(n: int):
        for i in x:
            for j in range(n):
                d = x[i] * (j + 1)
                pull[i] += d / d.norm() ** 3

    launch = Launch(attract, 1, fast_math=fast_math)
    assert ("div 1.0," in launch.ir("maths expanded")) == fast_math
    with np.errstate(all="ignore"):
        want = points / (np.sqrt((points * points).sum(axis=1, keepdims=True)) ** 3)
    np.testing.assert_allclose(pull.to_numpy()[2:], want[2:], rtol=2e-6)
    np.testing.assert_allclose(pull.to_numpy()[:2], want[:2], rtol=1e-2)  # The divisor is subnormal.


@pytest.mark.parametrize(("softening", "divisions"), [(1e-4, 1), (1e-30, 3), (0.0, 3)])
def test_a_softened_length_needs_no_way_round_for_subnormals(softening, divisions):
    pull = ti.Vector.field(2, ti.f32, 8)

    @ti.kernel
    def attract(n: int):
        for i in pull:
            for j in range(n):
                d = ti.Vector([3.0, 4.0]) * (i + j + 1)
                pull[i] += d / d.norm(softening) ** 3

    assert Launch(attract, 1).ir("reciprocals shared").count("= div ") == divisions
    np.testing.assert_allclose(pull[0].to_list(), [3 / 125, 4 / 125], rtol=1e-5)


def test_other_divisions_stay_exact():
    x = ti.Vector.field(2, ti.f32, 64)

    @ti.kernel
    def divide(n: int):
        for i in x:
            for j in range(n):
                x[i] = ti.Vector([i + j + 1.0, 2.0 * (i + j + 1)]) / (i + j + 1)

    divide(2)
    assert x.to_numpy().tolist() == [[1, 2]] * 64
