"""What Python and unrecorded functions write under a tape leaves no wrong derivative."""

import numpy as np
import pytest

import labkit as ti
from tests.lang.ad.slopes import assert_slopes, real
from tests.lang.ad.test_soundness import add_up, clear, square


@pytest.fixture
def fields(interpreted_in_f64):
    return real(4, [1.0, -2, 3, -4]), real(4), real()


def set_one(field):
    field[1] = 3


@ti.ad.grad_replaced
def custom_square(source, target):
    square(source, target)


@ti.ad.grad_for(custom_square)
def custom_square_grad(source, target):
    square.grad(source, target)


@pytest.mark.parametrize("overwrite", [clear, set_one, lambda y: y.fill(1)])
def test_what_no_grad_overwrites_is_a_constant(fields, overwrite):
    x, y, loss = fields
    assert_slopes(
        loss, x, lambda: (square(x, y), ti.ad.no_grad(overwrite)(y), add_up(y, loss), add_up(x, loss))
    )


def test_no_grad_may_save_and_restore(fields):
    x, y, loss = fields

    @ti.ad.no_grad
    def look_ahead():
        saved = y.to_numpy()
        clear(y)
        y.from_numpy(saved)

    assert_slopes(loss, x, lambda: (square(x, y), look_ahead(), add_up(y, loss)))


@pytest.mark.parametrize("overwrite", [set_one, lambda y: y.fill(1)])
def test_python_overwrites_the_result_of_a_custom_function(fields, overwrite):
    x, y, loss = fields
    assert_slopes(loss, x, lambda: (custom_square(x, y), overwrite(y), add_up(y, loss), add_up(x, loss)))


def halve_one(field):
    field[1] /= 2


@pytest.mark.parametrize("forwards", [False, True])
@pytest.mark.parametrize(
    "update", [halve_one, lambda y: y.from_numpy(y.to_numpy() / 2), ti.algorithms.parallel_sort]
)
def test_an_update_in_python_raises(fields, update, forwards):
    x, y, loss = fields
    mode = ti.ad.FwdMode(loss, x, [1.0] * 4) if forwards else ti.ad.Tape(loss)
    with pytest.raises(ti.TaichiRuntimeError, match="wrote to it again"), mode:
        square(x, y)
        update(y)
        add_up(y, loss)


def test_python_may_read_and_reset_or_update_what_does_not_matter(fields):
    x, y, loss = fields

    def run():
        square(x, y)
        y.to_numpy()
        y.fill(2)
        add_up(y, loss)
        square(x, y)
        add_up(y, loss)
        halve_one(y)

    assert_slopes(loss, x, run, forwards=False)


def test_setting_a_member_of_a_struct_is_no_update(fields):
    x, _, loss = fields
    cells = ti.types.struct(a=float).field(shape=4, needs_grad=True)
    with ti.ad.Tape(loss):
        square(x, cells.a)
        cells[1].a = 3
        add_up(cells.a, loss)
    np.testing.assert_allclose(x.grad.to_numpy(), [2, 0, 6, -8])


def test_stop_grad_on_a_field_without_a_gradient(fields):
    x, _, loss = fields
    volume = ti.field(float, 4)

    @ti.kernel
    def energy():
        for i in x:
            volume[i] = abs(x[i])
        for i in x:
            ti.stop_grad(volume)
            loss[None] += volume[i] * x[i]

    with ti.ad.Tape(loss):
        energy()
    np.testing.assert_allclose(x.grad.to_numpy(), [1, 2, 3, 4])
