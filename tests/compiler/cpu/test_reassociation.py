import numpy as np
import pytest

import labkit as ti
from tests.compiler.stages import Launch


@pytest.mark.parametrize("spelling", ["+=", "reversed", "-=", "sum"])
@pytest.mark.parametrize(("rows", "chained"), [(6, True), (1, False)])
def test_products_join_one_chain_only_where_other_sums_hide_its_latency(rows, chained, spelling):
    rng = np.random.default_rng(0)
    matrices, values = (
        rng.permutation(np.arange(2, 2 + 30 * rows)).reshape(10, rows, 3),
        rng.integers(0, 9, (26, 3)),
    )
    x, y = ti.Vector.field(3, ti.f32, 26), ti.Vector.field(rows, ti.f32, 16)
    x.from_numpy(values.astype(np.float32))

    @ti.kernel
    def convolve():
        for i in y:
            total = ti.Vector.zero(ti.f32, rows)
            for k in ti.static(range(10)):
                if ti.static(spelling == "+="):
                    total += ti.Matrix(matrices[k].tolist()) @ x[i + k]
                elif ti.static(spelling == "reversed"):
                    total = ti.Matrix(matrices[k].tolist()) @ x[i + k] + total
                elif ti.static(spelling == "-="):
                    total -= ti.Matrix((-matrices[k]).tolist()) @ x[i + k]
            if ti.static(spelling == "sum"):
                total = sum([ti.Matrix(matrices[k].tolist()) @ x[i + k] for k in ti.static(range(10))])
            y[i] = total

    launch = Launch(convolve)
    assert (launch.ir("sums chained") != launch.ir("reciprocals shared")) == chained
    assert "sums chained" not in Launch(convolve, fast_math=False).listings
    np.testing.assert_array_equal(y.to_numpy(), sum(values[k : k + 16] @ matrices[k].T for k in range(10)))
