import numpy as np
import pytest

import labkit as ti
from labkit.compiler.passes.tiling import tile_loops
from tests.compiler.stages import Launch, rewritten


def test_a_loop_over_two_axes_becomes_one_over_boxes_and_their_cells():
    text = """
        kernel clear():
          @x: i32[0:8, 0:16]
          parallel tile=(4) %i, %j in 0:8, 0:16:
            store @x[%i, %j], 1
    """
    assert rewritten(text, tile_loops) == [
        "parallel tile=(4 4) %i, %i'2, %i'3, %i'4 in 0:2, 0:4, 0:4, 0:4:",
        "  %1: i32 = mul %i, 4",
        "  %2: i32 = add %1, %i'3",
        "  %3: i32 = mul %i'2, 4",
        "  %4: i32 = add %3, %i'4",
        "  store @x[%2, %4], 1",
    ]


@ti.kernel
def over_a_field(a: ti.template(), b: ti.template(), n: int):
    for i, j in b:
        b[i, j] = a[j, i]


@ti.kernel
def over_a_box(a: ti.template(), b: ti.template(), n: int):
    for i, j in ti.ndrange(n, b.shape[1]):
        b[i, j] = a[j, i]


@ti.kernel
def over_two_ranges(a: ti.template(), b: ti.template(), n: int):
    for i in range(n):
        row = n - 1 - i
        for j in range(b.shape[1]):
            b[row, j] = a[j, row]


@pytest.mark.parametrize("tile", [(8,), (5, 32), (1000,)])
@pytest.mark.parametrize("transpose", [over_a_field, over_a_box, over_two_ranges])
def test_every_spelling_of_a_transpose_is_tiled(transpose, tile):
    a, b = ti.field(ti.i32, (70, 45)), ti.field(ti.i32, (45, 70))
    a.from_numpy(np.arange(70 * 45, dtype=np.int32).reshape(70, 45))

    launch = Launch(transpose, a, b, 45, tile=tile)

    assert np.array_equal(b.to_numpy(), a.to_numpy().T)
    assert len(launch.plans[0].tile) == 2


@pytest.mark.parametrize("kind", ["recurrence", "sum in a local", "sum in a cell", "triangle"])
def test_an_inner_loop_that_is_not_independent_keeps_its_order(kind):
    x, total = ti.field(ti.i32, (40, 40)), ti.field(ti.i32, 40)
    x.fill(1)

    @ti.kernel
    def step():
        for i in range(40):
            carried = 0
            for j in range(1, i if ti.static(kind == "triangle") else 40):
                if ti.static(kind == "sum in a cell"):
                    total[i] += x[i, j]
                elif ti.static(kind == "sum in a local"):
                    carried += 1
                    x[i, j] = carried + 1
                else:
                    x[i, j] += x[i, j - 1]

    launch = Launch(step, tile=(8,))

    assert launch.plans[0].tile is None and "one axis" in launch.notes
    assert total[39] == 39 if kind == "sum in a cell" else x[39, 38] == 39
