"""A custom gradient cannot hide that a derivative is lost."""

import numpy as np
import pytest

import labkit as ti
from tests.lang.ad.slopes import assert_slopes, gradient, real
from tests.lang.ad.test_soundness import add_up, clear, square


def custom(function, its_gradient):
    replaced = ti.ad.grad_replaced(function)
    ti.ad.grad_for(replaced)(its_gradient)
    return replaced


@ti.kernel
def add_slope(x: ti.template(), power: int, source: ti.template()):
    for i in x:
        x.grad[i] += power * x[i] ** (power - 1) * source.grad[[i][: len(source.shape)]]


WRITES = {
    "kernel": square,
    "copy": lambda x, plain: plain.copy_from(x),
    "cell": lambda x, plain: plain.__setitem__(1, 2 * x[1]),
    "library": lambda x, plain: plain.from_numpy(np.array(x) ** 2),
}


@pytest.mark.parametrize("how", WRITES)
def test_a_result_without_a_gradient_raises_when_it_is_used(fields, how):
    x, y, loss = fields
    plain = ti.field(float, 4)
    both = custom(lambda: (square(x, y), WRITES[how](x, plain)), lambda: add_slope(x, 2, y))
    assert_slopes(loss, x, lambda: (both(), add_up(y, loss)), forwards=False)
    with pytest.raises(ti.TaichiRuntimeError, match=r"is lost[^$]*loss\[None\] \+= source\[i\]"):
        gradient(loss, x, lambda: (both(), add_up(plain, loss)))


@pytest.mark.parametrize("split", ["one function", "two functions", "recorded first"])
def test_kernel_grad_cannot_pass_a_field_without_a_gradient(fields, split):
    x, y, loss = fields
    plain = ti.field(float, 4)
    first = custom(lambda: square(x, plain), lambda: square.grad(x, plain))
    second = custom(lambda: square(plain, y), lambda: square.grad(plain, y))
    run = {
        "one function": custom(lambda: (first(), second()), lambda: (second.grad(), first.grad())),
        "two functions": lambda: (first(), second()),
        "recorded first": lambda: (square(x, plain), second()),
    }[split]
    with pytest.raises(ti.TaichiRuntimeError, match="is lost"):
        gradient(loss, x, lambda: (run(), add_up(y, loss)))


def test_a_gradient_by_hand_may_bridge_such_a_field(fields):
    x, y, loss = fields
    plain = ti.field(float, 4)
    fourth = custom(
        lambda: (square(x, plain), square(plain, y)), lambda: (add_slope(x, 4, y), square.grad(plain, y))
    )
    assert_slopes(loss, x, lambda: (fourth(), add_up(y, loss)), forwards=False)
    from_the_loss = custom(lambda: square(x, plain), lambda: add_slope(x, 2, loss))
    assert_slopes(loss, x, lambda: (from_the_loss(), add_up(plain, loss)), forwards=False)


@ti.kernel
def stopped_copy(source: ti.template(), target: ti.template()):
    for i in source:
        ti.stop_grad(source)
        target[i] = source[i]


@pytest.mark.parametrize("how", ["empty gradient", "stop_grad", "no_grad", "cleared", "unrelated"])
def test_constants_may_be_kept_without_a_gradient(fields, how):
    x, y, loss = fields
    plain = ti.field(float, 4)
    write = {
        "stop_grad": stopped_copy,
        "no_grad": ti.ad.no_grad(square),
        "cleared": lambda *_: (square(x, plain), clear(plain)),
        "unrelated": lambda *_: (square(x, y), print(x[0]), plain.fill(2)),
    }.get(how, square)
    function = custom(lambda: write(x, plain), lambda: how == "empty gradient" or square.grad(x, y))
    assert gradient(loss, x, lambda: (function(), add_up(plain, loss), add_up(x, loss))).tolist() == [1] * 4


def test_a_returned_number_has_no_gradient(fields):
    x, y, loss = fields
    first = custom(lambda: 2 * x[0], lambda: square.grad(x, y))
    assert not gradient(loss, x, lambda: print(first())).any()
    with pytest.raises(ti.TaichiRuntimeError, match="escaped"):
        gradient(loss, x, lambda: loss.__setitem__(None, first()))


@pytest.mark.parametrize("recomputes", [False, True])
def test_each_call_has_its_own_random_numbers(recomputes):
    x, loss = real((), 1.0), real()

    @ti.kernel
    def noisy():
        loss[None] += ti.random() * x[None]

    step, losses = custom(noisy, lambda: (recomputes and noisy(), noisy.grad())), []
    found = gradient(loss, x, lambda: (step(), step(), losses.append(loss[None])))
    assert found == pytest.approx(losses[0])


def test_an_empty_gradient_lets_derivatives_pass_an_update(fields):
    x, y, loss = fields
    straight_through = custom(lambda: square(y, y), lambda: None)
    found = gradient(loss, x, lambda: (square(x, y), straight_through(), add_up(y, loss)))
    assert found.tolist() == [2, -4, 6, -8]
