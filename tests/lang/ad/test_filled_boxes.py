"""A `no_grad` kernel that fills a box of cells makes constants of just those, and needs no log for it."""

import numpy as np
import pytest

import labkit as ti
from labkit.compiler.autodiff.checks import write_log
from tests.lang.ad.slopes import assert_slopes, real


@ti.kernel
def spread(x: ti.template(), grid: ti.template()):
    for t, i in grid:
        grid[t, i] = x[i + 1] * (t + 1)


@ti.kernel
def total(grid: ti.template(), loss: ti.template()):
    for t, i in grid:
        loss[None] += grid[t, i] * (i + 2)


@ti.kernel
def row(grid: ti.template(), t: int, end: int):
    for i in range(-1, end):
        grid[t + 1, i] = 3


@ti.kernel
def edges(grid: ti.template()):
    grid[1, 0] = 2
    for t in range(3):
        grid[t, 2] = 0


@ti.kernel
def diagonal(grid: ti.template()):
    for i in range(3):
        grid[i, i] = 0


@ti.kernel
def repeatedly(grid: ti.template(), times: int):
    for _, i in ti.ndrange(times, 3):
        grid[0, i] = 0


@ti.kernel
def halve(grid: ti.template(), t: int):
    for i in range(-1, 3):
        grid[t, i] *= 0.5


@ti.kernel
def copy(source: ti.template(), target: ti.template()):
    for t, i in source:
        target[t, i] = source[t, i]


def check(change):
    x, loss = real(4, [1.0, 2, 3, 4]), real()
    grid = ti.field(float, (3, 4), offset=(0, -1), needs_grad=True, needs_dual=True)
    saved = ti.field(float, (3, 4), offset=(0, -1))
    assert_slopes(loss, x, lambda: (spread(x, grid), ti.ad.no_grad(change)(grid, saved), total(grid, loss)))


@pytest.mark.parametrize(
    "change",
    [
        lambda grid, _: row(grid, 0, 2),
        lambda grid, _: (row(grid, 1, 3), row(grid, -1, 0), row(grid, 0, -4)),
        lambda grid, _: edges(grid),
    ],
)
def test_boxes_are_not_logged(backend, change, monkeypatch):
    monkeypatch.delattr(write_log, "log_writes")
    check(change)


@pytest.mark.parametrize(
    "change",
    [
        lambda grid, _: diagonal(grid),
        lambda grid, _: repeatedly(grid, 0),
        lambda grid, _: (row(grid, 0, 3), halve(grid, 1)),
        lambda grid, saved: (copy(grid, saved), row(grid, 0, 3), copy(saved, grid)),
    ],
)
def test_other_writes_and_mixtures(change):
    check(change)


def test_a_box_that_sets_inputs_keeps_their_gradients():
    grid, loss = ti.field(float, (3, 4), offset=(0, -1), needs_grad=True), real()

    @ti.kernel
    def use(t: int):
        for i in range(-1, 3):
            loss[None] += grid[t, i] * (i + 2)

    with ti.ad.Tape(loss):
        for t in range(3):
            ti.ad.no_grad(row)(grid, t - 1, 3)
            use(t)
    np.testing.assert_array_equal(grid.grad.to_numpy(), [[1, 2, 3, 4]] * 3)
