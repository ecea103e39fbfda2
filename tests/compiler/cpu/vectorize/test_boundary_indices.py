import numpy as np
import pytest

import labkit as ti
from tests.compiler.stages import Launch

SHAPE = (3, 150)
VALUES = np.random.default_rng(0).integers(0, 99, SHAPE).astype(np.int32)


@pytest.mark.parametrize("shift", [-1, 2, 170, 2**31 - 9])
@pytest.mark.parametrize(
    "index",
    [
        "(j + e[0]) % 150",
        "(j + e[0] + n) % n",
        "max(0, min(j + e[0], n - 1))",
        "j + e[0] if j + e[0] < n else j + e[0] - n",
        "n - 1 if j + e[0] < 0 else j + e[0]",
    ],
)
def test_a_wrap_or_clamp_that_only_the_launch_knows_keeps_vector_loads(index, shift, run_cell):
    cell = run_cell(f"""
        a, b, e = ti.field(ti.i32, {SHAPE}), ti.field(ti.i32, {SHAPE}), ti.field(ti.i32, 1)

        @ti.kernel
        def shifted(n: int):
            for i, j in b:
                if a[i, j] > 9:
                    b[i, j] = a[i, {index}]
        """)
    cell["a"].from_numpy(VALUES)
    cell["e"][0] = shift
    assert "gather" not in Launch(cell["shifted"], 150).notes
    with np.errstate(over="ignore"):
        at = [eval(index, {"j": np.int32(j), "e": [np.int32(shift)], "n": np.int32(150)}) for j in range(150)]
    want = np.stack([VALUES[:, j] if 0 <= j < 150 else np.zeros(3) for j in at], axis=1)
    np.testing.assert_array_equal(cell["b"].to_numpy(), want * (VALUES > 9))


def test_wide_cells_are_transposed_under_a_mask():
    f, g, solid = ti.Vector.field(9, ti.f32, 100), ti.Vector.field(9, ti.f32, 100), ti.field(ti.i32, 100)
    cells, walls = np.arange(900, dtype=np.float32).reshape(100, 9), VALUES[0, :100] % 3
    f.from_numpy(cells)
    solid.from_numpy(walls)

    @ti.kernel
    def collide():
        for i in f:
            if solid[i] == 0:
                g[i] = f[i] + f[i].sum()

    assert "each_lane" not in Launch(collide).fast_path()
    np.testing.assert_array_equal(g.to_numpy(), (cells + cells.sum(1, keepdims=True)) * (walls == 0)[:, None])
