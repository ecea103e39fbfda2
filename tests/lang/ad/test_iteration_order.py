"""The gradient of a parallel loop whose iterations depend on each other takes them last to first."""

import numpy as np
import pytest

import labkit as ti

SOURCE = """
start, loss = ti.field(ti.f64, (6, 20), needs_grad=True), ti.field(ti.f64, (), needs_grad=True)
x = ti.field(ti.f64, needs_grad=True)
ti.root.{layout}.place(x, x.grad)

@ti.kernel
def run():
    for i, j in start:
        x[i, j] = start[i, j]
    {loop}
    for i, j in start:
        loss[None] += (1 + i + j % 3) * x[i, j]
"""
ROWS, BLOCKS = "dense(ti.ij, (6, 20))", "dense(ti.ij, (3, 5)).dense(ti.ij, (2, 4))"


@pytest.mark.parametrize(
    ("layout", "loop"),
    [
        (ROWS, "for j in range(1, 20): x[0, j] += 0.5 * x[0, j - 1]"),
        (ROWS, "for i, j in x: x[i, j] = 0.25 * (x[i - 1, j] + x[i + 1, j] + x[i, j - 1] + x[i, j + 1])"),
        (BLOCKS, "for i, j in x: x[i, j] += 0.5 * x[i - 1, j + 1]"),
        (ROWS, "for j in range(19): x[1, j + 1] = ti.sin(x[1, j]) + start[2, j]"),
        (ROWS, "for j in range(20): x[0, j // 4] = start[3, j] ** 2"),
        (ROWS, "a = ti.f64(0)\n    for j in range(20): a += start[0, j]; x[1, j] = a"),
        (
            ROWS,
            "a = ti.f64(0)\n    for j in range(20): a += start[0, j]\n"
            "    for j in range(20): x[1, j] = start[1, j] * a",
        ),
    ],
    ids=[
        "running sum",
        "Gauss-Seidel",
        "blocks",
        "recurrence",
        "the last store wins",
        "running local",
        "local of two loops",
    ],
)
def test_the_gradient_equals_finite_differences(layout, loop, run_cell):
    program = run_cell(SOURCE.format(layout=layout, loop=loop))
    start, loss, run = program["start"], program["loss"], program["run"]
    at, direction = np.random.default_rng(0).normal(size=(2, 6, 20))

    def value(point):
        start.from_numpy(point)
        with ti.ad.Tape(loss):
            run()
        return loss[None]

    slope = (value(at + 1e-6 * direction) - value(at - 1e-6 * direction)) / 2e-6
    value(at)
    assert (start.grad.to_numpy() * direction).sum() == pytest.approx(slope, rel=1e-6)


def test_such_a_loop_over_a_sparse_field_raises(run_cell):
    loop = "for i, j in x: x[i, j] += x[i, j - 1]"
    program = run_cell(SOURCE.format(layout="bitmasked(ti.ij, (6, 20))", loop=loop))
    with pytest.raises(ti.TaichiCompilationError, match="depend on each other"), ti.ad.Tape(program["loss"]):
        program["run"]()


def test_a_gradient_that_needs_a_local_which_iterations_change_raises(run_cell):
    loop = "m = 0\n    for j in range(20): x[0, m] = start[0, j]; m += 1"
    program = run_cell(SOURCE.format(layout=ROWS, loop=loop))
    with pytest.raises(ti.TaichiCompilationError, match="serialize=True"), ti.ad.Tape(program["loss"]):
        program["run"]()
