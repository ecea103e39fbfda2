import numpy as np
import pytest

import labkit as ti
from tests.compiler.stages import Launch


@pytest.mark.parametrize("n", [5, 77, 4099])
@pytest.mark.parametrize("fast_math", [True, False])
def test_products_are_added_before_they_are_widened(n, fast_math):
    x, total = ti.field(ti.f32, n), ti.field(ti.f32, ())
    values = np.arange(n, dtype=np.float32) % 7
    x.from_numpy(values)

    @ti.kernel
    def squares():
        for i in x:
            if x[i] > 1:
                total[None] += x[i] * x[i]

    launch = Launch(squares, fast_math=fast_math, lanes=32)
    assert ("%partials: f64x32" not in launch.ir("vectorized")) == fast_math or n < 32
    assert total[None] == (values[values > 1] ** 2).sum()


def test_stored_values_are_added_in_f64_from_the_start():
    x, total = ti.field(ti.f32, 3072), ti.field(ti.f32, ())
    x.from_numpy(np.tile(np.repeat(np.float32([1e8, 1, -1e8]), 8), 128))

    @ti.kernel
    def add_up():
        for i in x:
            total[None] += x[i]

    add_up()
    assert total[None] == 1024
