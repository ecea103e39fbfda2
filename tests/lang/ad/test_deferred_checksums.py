"""A launch takes checksums only when a write may reach what its gradient needs, and then misses nothing."""

import numpy as np
import pytest

import labkit as ti
from labkit.runtime.program import Program
from tests.lang.ad.slopes import assert_slopes, gradient, real
from tests.lang.ad.test_custom_gradients import custom
from tests.lang.ad.test_threads import elsewhere


@ti.kernel
def advance(x: ti.template(), t: int):
    for i in range(2):
        x[t + 1, i] = ti.sin(x[t, i])


@ti.kernel
def carry(x: ti.template(), source: int, target: int):
    for i in range(2):
        x[target, i] = ti.sin(x[source, i])


@ti.kernel
def put(x: ti.template(), t: int, i: int, value: float):
    x[t, i] = value


@ti.kernel
def add_row(x: ti.template(), t: int, loss: ti.template()):
    for i in range(2):
        loss[None] += x[t, i]


@pytest.fixture
def summing(monkeypatch):
    """The names of the launched kernels that returned checksums."""
    names, launch = [], Program.launch

    def noting(program, *args):
        names.extend([program.name] * bool(program.kernel.checksums))
        return launch(program, *args)

    monkeypatch.setattr(Program, "launch", noting)
    return names


def test_steps_that_write_new_cells_take_no_checksums(backend, summing):
    x, push, loss = ti.Vector.field(2, float, (3, 6), needs_grad=True), real(5), real()
    x.fill(0.5)

    @ti.kernel
    def step(t: int, dt: float):
        for i in range(3):
            x[i, t] = x[i, t - 1] * (1 + dt * push[t - 1])

    @ti.kernel
    def measure():
        loss[None] = x[1, 5].norm_sqr()

    with ti.ad.Tape(loss):
        for t in range(1, 6):
            push[t - 1] = 2
            step(t, 0.5)
        measure()
    assert push.grad.to_numpy().tolist() == [256] * 5 and not summing


def test_a_no_grad_kernel_may_clear_the_next_step(summing):
    x, loss = real((5, 2), 0.5), real()

    def run():
        for t in range(4):
            ti.ad.no_grad(put)(x, t + 1, 0, 0)
            advance(x, t)
        add_row(x, 4, loss)

    assert_slopes(loss, x, run, forwards=False)
    assert not summing


WRITERS = {
    "kernel": put,
    "python": lambda x, t, i, value: x.__setitem__((t, i), value),
    "no_grad kernel": ti.ad.no_grad(put),
    "no_grad python": ti.ad.no_grad(lambda x, t, i, value: x.__setitem__((t, i), value)),
    "thread": lambda *args: elsewhere(put, *args),
    "custom": lambda *args: custom(lambda: put(*args), lambda: None)(),
    "custom gradient": lambda *args: custom(lambda: None, lambda: put(*args))(),
}


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("origin", [0, -2])
def test_each_kind_of_write_raises_just_where_it_changes_a_needed_cell(writer, origin):
    scale, x, loss = ti.field(float, (5, 3), offset=(origin, 0)), real((), 1.0), real()

    @ti.kernel
    def weigh(t: int):
        for i in range(2):
            loss[None] += scale[t + 1, i] * x[None]

    def slope(t, i, value):
        scale.fill(3)
        with ti.ad.Tape(loss):
            put(scale, origin, 0, 3)
            for step in range(3):
                weigh(origin + step)
            WRITERS[writer](scale, origin + t, i, value)
        return x.grad[None]

    for harmless in [(0, 0, 7), (4, 0, 7), (2, 2, 7), (2, 0, 3)]:
        assert slope(*harmless) == 18
    for t in (1, 2, 3):
        with pytest.raises(ti.TaichiAssertionError, match="overwritten"):
            slope(t, 1, 7)


def test_a_launch_whose_arguments_make_it_overwrite_its_input_raises(backend):
    x, loss = real((4, 2), 0.5), real()
    with pytest.raises(ti.TaichiAssertionError, match="overwritten"), ti.ad.Tape(loss):
        for source, target in [(0, 1), (1, 2), (2, 2)]:
            carry(x, source, target)


def test_steps_in_any_order_are_right_or_raise():
    x, loss, rng = real((5, 2)), real(), np.random.default_rng(0)
    outcomes = set()
    for _ in range(60):
        start, moves = rng.uniform(0.2, 1, (5, 2)), rng.integers(0, 5, (4, 2)).tolist()
        values, slopes, read = start[:, 0].copy(), np.eye(5), []
        for source, target in moves:
            read.append((source, values[source]))
            slopes[target], values[target] = np.cos(values[source]) * slopes[source], np.sin(values[source])

        def run(moves=moves):
            for move in moves:
                carry(x, *move)
            add_row(x, moves[-1][1], loss)

        x.from_numpy(start)
        outcomes.add(is_intact := all(values[row] == value for row, value in read))
        if is_intact:
            assert gradient(loss, x, run)[:, 0] == pytest.approx(slopes[moves[-1][1]])
        else:
            with pytest.raises(ti.TaichiAssertionError, match="overwritten"):
                gradient(loss, x, run)
    assert outcomes == {False, True}
