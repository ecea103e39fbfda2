"""What Python and unrecorded functions write under a tape leaves no wrong derivative."""

import numpy as np
import pytest

import labkit as ti
from tests.lang.ad.slopes import assert_slopes, mode_for
from tests.lang.ad.test_soundness import add_up, square


def set_one(field):
    field[1] = 3


@ti.ad.grad_replaced
def custom_square(source, target):
    square(source, target)


@ti.ad.grad_for(custom_square)
def custom_square_grad(source, target):
    square.grad(source, target)


@pytest.mark.parametrize("overwrite", [set_one, lambda y: y.fill(1)])
def test_python_overwrites_the_result_of_a_custom_function(fields, overwrite):
    x, y, loss = fields
    assert_slopes(loss, x, lambda: (custom_square(x, y), overwrite(y), add_up(y, loss), add_up(x, loss)))


def halve_plainly(field):
    field[1] = float(field[1]) / 2


@pytest.mark.parametrize("forwards", [False, True])
@pytest.mark.parametrize("update", [halve_plainly, lambda y: y.from_numpy(np.array(y) / 2)])
def test_an_update_by_way_of_plain_values_raises(fields, update, forwards):
    x, y, loss = fields
    with pytest.raises(ti.TaichiRuntimeError, match="escaped"), mode_for(loss, x, forwards):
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
        halve_plainly(y)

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


def test_python_replaces_a_cell_of_an_input_that_was_used(fields):
    x, _, loss = fields
    assert_slopes(loss, x, lambda: (add_up(x, loss), set_one(x), add_up(x, loss)))


def test_a_kernel_that_may_return_first_does_not_clear_a_field(fields):
    x, _, loss = fields
    plain = ti.field(float, 4)

    @ti.kernel
    def clear_unless(skips: int):
        if skips:
            return
        for i in plain:
            plain[i] = 0

    with pytest.raises(ti.TaichiRuntimeError, match="is lost"), ti.ad.Tape(loss):
        square(x, plain)
        clear_unless(1)
        add_up(plain, loss)
