import numpy as np
import pytest

import labkit as ti
from tests.compiler.stages import Launch


@pytest.mark.parametrize("fast_math", [True, False])
def test_a_vector_over_a_cubed_length_is_right_at_every_scale(fast_math):
    lengths = np.array([0, 1e-12, 1e-5, 1, 3, 1e9, 6e12, np.inf, np.nan], np.float32)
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
    np.testing.assert_allclose(pull.to_numpy(), want, rtol=2e-6)


@pytest.mark.parametrize(
    "quotient",
    [
        "d / d.norm(1e-9) ** 3",
        "2 * d / (2 * (d.norm() + 1e-9) ** 3)",
        "d / (d.dot(d) * ti.sqrt(d.dot(d)))",
        "d / d.norm_sqr() ** 1.5",
        "d / ti.max(d.norm() ** 3, 1e-6)",
    ],
)
def test_the_spelling_does_not_matter(quotient, run_cell):
    cell = run_cell(f"""
        pull = ti.Vector.field(2, ti.f32, 8)

        @ti.kernel
        def attract():
            for i in pull:
                d = ti.Vector([3.0, 4.0]) * (i + 1)
                pull[i] = {quotient}
        """)
    assert "div 1.0," in Launch(cell["attract"]).ir("reciprocals shared")
    np.testing.assert_allclose(cell["pull"][0].to_list(), [3 / 125, 4 / 125], rtol=1e-5)


def test_other_divisions_stay_exact():
    x = ti.Vector.field(2, ti.f32, 64)

    @ti.kernel
    def divide(n: int):
        for i in x:
            for j in range(n):
                x[i] = ti.Vector([i + j + 1.0, 2.0 * (i + j + 1)]) / (i + j + 1)

    divide(2)
    assert x.to_numpy().tolist() == [[1, 2]] * 64
