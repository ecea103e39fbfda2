"""Other threads leave a tape's gradients right, or one of the two raises."""

import math
from concurrent.futures import ThreadPoolExecutor

import pytest

import labkit as ti
from tests.lang.ad.slopes import gradient, mode_for, real
from tests.lang.ad.test_custom_gradients import custom
from tests.lang.ad.test_soundness import add_up, clear, square


def elsewhere(function, *args):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *args).result()


def test_a_tape_on_other_fields_clears_nothing_of_this_one(fields):
    x, y, loss = fields
    other, other_loss = real(4, 1.0), real()

    def train():
        assert gradient(other_loss, other, lambda: add_up(other, other_loss)).tolist() == [1] * 4

    pause = custom(lambda: elsewhere(train), lambda: (elsewhere(train), elsewhere(ti.ad.clear_all_gradients)))
    gradient(loss, x, lambda: (square(x, y), pause(), add_up(y, loss)))
    elsewhere(train)
    assert x.grad.to_numpy().tolist() == [2, -4, 6, -8]


def test_threads_may_take_turns_with_the_same_fields(fields):
    x, _, loss = fields
    for run in (elsewhere, lambda call: call(), elsewhere):
        assert run(lambda: gradient(loss, x, lambda: add_up(x, loss))).tolist() == [1] * 4


def test_two_tapes_at_once_cannot_share_a_gradient(fields):
    x, _, loss = fields
    other = real()
    with ti.ad.Tape(loss):
        add_up(x, loss)
        with pytest.raises(ti.TaichiRuntimeError, match="another thread"):
            elsewhere(gradient, other, x, lambda: add_up(x, other))
    assert x.grad.to_numpy().tolist() == [1] * 4


@pytest.mark.parametrize("forwards", [False, True])
@pytest.mark.parametrize(
    "step",
    [
        lambda x, y, plain: elsewhere(square, x, y),
        lambda x, y, plain: elsewhere(y.copy_from, x),
        lambda x, y, plain: elsewhere(y.__setitem__, 0, x[0]),
        lambda x, y, plain: (elsewhere(square, x, plain), square(plain, y)),
        lambda x, y, plain: (elsewhere(plain.copy_from, x), square(plain, y)),
        lambda x, y, plain: y.__setitem__(0, elsewhere(math.sin, x[0])),
        lambda x, y, plain: y.__setitem__(0, elsewhere(x.__getitem__, 0)),
    ],
)
def test_a_step_in_another_thread_raises(fields, step, forwards):
    x, y, loss = fields
    with pytest.raises(ti.TaichiRuntimeError, match=r"another thread|escaped"), mode_for(loss, x, forwards):
        step(x, y, ti.field(float, 4))
        add_up(y, loss)


def test_another_thread_may_draw_but_not_overwrite(fields):
    x, _, loss = fields
    image, weights = ti.field(float, 4), ti.field(float, 4)
    weights.fill(3)

    @ti.kernel
    def weigh():
        for i in x:
            loss[None] += weights[i] * x[i]

    assert gradient(loss, x, lambda: (weigh(), elsewhere(square, x, image), elsewhere(x.to_numpy)))[0] == 3
    with pytest.raises(ti.TaichiRuntimeError, match="overwritten"):
        gradient(loss, x, lambda: (weigh(), elsewhere(clear, weights)))


@pytest.mark.parametrize("forwards", [False, True])
def test_what_a_kernel_of_another_thread_returns_escapes(fields, forwards):
    x, y, loss = fields

    @ti.kernel
    def triple() -> ti.f64:
        return 3 * x[0]

    with pytest.raises(ti.TaichiRuntimeError, match="escaped"), mode_for(loss, x, forwards):
        y[0] = elsewhere(triple)
        add_up(y, loss)
