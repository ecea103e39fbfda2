"""A constant that Python writes to a cell is an input, until a kernel has made or used that cell."""

import numpy as np
import pytest

import labkit as ti
from tests.lang.ad.slopes import gradient, real
from tests.lang.ad.test_soundness import add_up, square


@pytest.mark.parametrize(
    "line",
    [
        "x[0] = start[None]",
        "for i in range(1): x[i] = start[None]",
        "for i in x:\n        if i == 0: x[i] = start[None]",
        "x[at[None]] = start[None]",
    ],
)
@pytest.mark.parametrize(
    "write", [lambda x: x.__setitem__(1, 5.0), ti.ad.no_grad(lambda x: x.__setitem__(1, 5.0))]
)
def test_an_input_beside_a_result_has_its_gradient_in_every_epoch(run_cell, line, write):
    x, start, loss = real(4), real(), real()
    set_first = run_cell(
        f"@ti.kernel\ndef k():\n    {line}", {"x": x, "start": start, "at": ti.field(int, ())}
    )["k"]

    @ti.kernel
    def measure():
        loss[None] = 2 * x[0] + 3 * x[1]

    for _ in range(2):
        assert gradient(loss, x, lambda: (set_first(), write(x), measure())).tolist() == [0, 3, 0, 0]
        assert start.grad[None] == 2
    with ti.ad.FwdMode(loss, x, [1, 10, 0, 0]):
        set_first(), write(x), measure()
    assert loss.dual[None] == 30


def test_a_cell_that_was_made_or_used_becomes_a_constant(backend):
    x, loss = ti.field(float, 4, offset=-1, needs_grad=True, needs_dual=True), real()

    @ti.kernel
    def touch():
        x[-1] += 1
        loss[None] += x[0] ** 2  # At 0, so that its gradient does not show the use.

    def run():
        touch()
        x[-1] = x[1] = 0.5
        x[0] = 0.0
        add_up(x, loss)

    assert gradient(loss, x, run).tolist() == [0, 0, 1, 1]
    with ti.ad.FwdMode(loss, x, [1, 10, 100, 1000]):
        run()
    assert loss.dual[None] == 1100


@pytest.mark.parametrize("shape", [(), (2,)])
def test_showing_an_input_does_not_use_it(shape):
    x, loss = real(shape), real()
    first = (0,) * len(shape)

    def run():
        print(x[first])
        x.from_numpy(np.full(shape, 3.0))
        loss[None] = 2 * x[first]

    assert gradient(loss, x, run)[first] == 2


def test_a_component_of_an_ndarray(backend):
    x, loss = ti.ndarray(ti.types.vector(2, float), 2, needs_grad=True), real()

    @ti.kernel
    def double(a: ti.types.ndarray()):
        a[1].x *= 2

    @ti.kernel
    def total(a: ti.types.ndarray()):
        for i in a:
            loss[None] += a[i].sum()

    assert gradient(loss, x, lambda: (double(x), x.__setitem__(1, [3.0, 4.0]), total(x))).tolist() == [
        [1, 1],
        [0, 1],
    ]


def test_when_the_indices_of_a_launch_are_gone():
    x, at, loss = real(2), ti.field(int, ()), real()

    @ti.kernel
    def advance():
        x[at[None]] += 1
        at[None] += 1

    def run():
        at[None] = 0
        advance()
        x[1] = 2.0
        add_up(x, loss)

    assert gradient(loss, x, run).tolist() == [1, 1]
    with pytest.raises(ti.TaichiRuntimeError, match="cannot tell"), ti.ad.FwdMode(loss, x, [0, 1]):
        run()


def test_forward_mode_keeps_the_duals_of_a_parameter_that_kernels_write():
    x = real(3, [1.0, 0, 0])

    @ti.kernel
    def double(t: int):
        x[t] = 2 * x[t - 1]

    with ti.ad.FwdMode(x, x, seed=[1, 0, 0]):
        double(1)
        double(2)
    assert x.dual.to_numpy().tolist() == [1, 2, 4]


def test_a_forward_mode_may_be_entered_again(fields):
    x, y, loss = fields
    mode = ti.ad.FwdMode(loss, x, np.ones(4))
    for _ in range(2):
        with mode:
            y[0] = 0.5
            square(x, y), add_up(y, loss), y.to_numpy()
        assert loss.dual[None] == -4
