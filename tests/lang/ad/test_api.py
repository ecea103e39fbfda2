"""The names of `ti.ad`. The classes of the exceptions are Taichi's."""

import weakref

import pytest

import labkit as ti
from labkit.profiling import Experiment
from tests.lang.ad.slopes import gradient, real


@ti.kernel
def cubes(x: ti.template(), loss: ti.template()):
    for i in x:
        loss[None] += x[i] ** 3


def test_a_tape_clears_and_a_bare_gradient_adds():
    x, unused, loss = real(2, 2.0), real(2, 0.0), real((), 5.0)
    unused.grad.fill(1)
    assert gradient(loss, x, lambda: cubes(x, loss)).tolist() == [12, 12]
    assert (loss[None], loss.grad[None], unused.grad[0]) == (16, 1, 0)
    cubes.grad(x, loss)
    assert gradient(loss, x, lambda: cubes(x, loss), clear_gradients=False).tolist() == [36, 36]
    ti.ad.clear_all_gradients()
    assert x.grad[0] == loss.grad[None] == 0


def test_reversing_a_store_zeroes_the_gradient_and_an_addition_does_not():
    x, stored, added = real((), 2.0), real(), real()

    @ti.kernel
    def both():
        stored[None] = 3 * x[None]
        added[None] += 4 * x[None]

    stored.grad[None] = added.grad[None] = 1
    both.grad()
    assert (x.grad[None], stored.grad[None], added.grad[None]) == (7, 0, 1)


def test_lazy_derivative_fields_and_one_placed_later():
    used, loss = ti.field(float, 2), real()
    used.fill(2)
    shaped, placed, counts = ti.Vector.field(2, float, 3), ti.field(float), ti.field(int, 3)
    node = ti.root.dense(ti.i, 4).place(placed, offset=-2)
    ti.root.lazy_grad()
    node.lazy_dual()
    assert (shaped.grad[2].y, placed.grad[-2], placed.dual[-2], counts.grad) == (0, 0, 0, None)
    assert placed.grad.parent() is node
    for absent in (used.grad, shaped.dual):
        with pytest.raises(ti.TaichiRuntimeError, match=r"has no `(grad|dual)`"):
            absent.to_numpy()
    gradient(loss, loss, lambda: cubes(used, loss))
    ti.root.dense(ti.i, 2).place(used.grad)
    assert gradient(loss, used, lambda: cubes(used, loss)).tolist() == [12, 12]


def test_stop_grad_covers_its_block():
    x, loss = real(1, 2.0), real()

    @ti.kernel
    def partly():
        for i in x:
            loss[None] += 100 * x[i]
            if i == 0:
                ti.stop_grad(x)
                loss[None] += 10 * x[i]
        for i in x:
            loss[None] += x[i]
            ti.stop_grad(x)

    assert gradient(loss, x, partly)[0] == 100
    with ti.ad.FwdMode(loss, x):
        partly()
    assert (loss.dual[None], x.dual[0]) == (100, 0)


def test_custom_gradients_can_recompute_what_was_overwritten():
    @ti.data_oriented
    class Model:
        def __init__(self):
            self.x, self.scratch = real(4, 1.1), real()

        @ti.kernel
        def step(self, t: int):
            self.scratch[None] = self.x[t] ** 2
            self.x[t + 1] = self.scratch[None] ** 2

        @ti.ad.grad_replaced
        def advance(self, t):
            self.step(t)

        @ti.ad.grad_for(advance)
        def reverse(self, t):
            self.step(t)
            self.step.grad(t)

    model, loss = Model(), real()

    @ti.kernel
    def last():
        loss[None] += model.x[3]

    def run():
        for t in range(3):
            model.advance(t=t)
        last()
        ti.ad.no_grad(last)()

    assert gradient(loss, model.x, run)[0] == pytest.approx(64 * 1.1**63)


def test_grad_check_finds_a_wrong_custom_gradient(capsys):
    x, loss = real(3, [1.0, 2, 3]), real()
    gradient(loss, x, lambda: cubes(x, loss), grad_check=[x])
    assert "passes" in capsys.readouterr().out
    assert (loss[None], x[2], x.grad[2]) == (36, 3, 27)
    wrong = ti.ad.grad_replaced(lambda: cubes(x, loss))
    ti.ad.grad_for(wrong)(lambda: x.grad.fill(1))
    with pytest.raises(AssertionError, match="fails the grad check"):
        gradient(loss, x, wrong, grad_check=[x])


@pytest.mark.parametrize(
    ("use", "error"),
    [
        ("ti.field(int, 1, needs_grad=True)", ti.TaichiRuntimeError),
        ("with ti.ad.Tape(x): pass", RuntimeError),
        ("with ti.ad.Tape(ti.field(float, ())): pass", RuntimeError),
        ("with (tape := ti.Tape(loss)): pass\nwith tape: pass", AssertionError),
        ("ti.ad.Tape(loss).grad()", AssertionError),
        ("with ti.ad.Tape(loss), ti.ad.Tape(loss): pass", RuntimeError),
        ("ti.ad.Tape(loss, grad_check=[ti.field(ti.f32, 1)])", AssertionError),
        ("with ti.ad.FwdMode(loss, x): pass", RuntimeError),
        ("with ti.ad.FwdMode(loss, x, [1]): pass", AssertionError),
        ("with ti.ad.FwdMode(loss, ti.Vector.field(2, float, ())): pass", AssertionError),
        ("with ti.ad.FwdMode(loss, ti.field(float, ())): pass", AttributeError),
        ("with ti.ad.Tape(loss): ti.ad.grad_replaced(print)()", TypeError),
        ("ti.ad.grad_for(cubes)(print)", RuntimeError),
        ("ti.ad.grad_for(len)(print)", RuntimeError),
        (
            "ti.root.dense(ti.i, 2).place(y := ti.field(float, needs_grad=True))\ncubes.grad(y, loss)",
            RuntimeError,
        ),
    ],
)
def test_wrong_uses_raise_and_leave_no_mode_open(run_cell, use, error):
    x, loss = real(2, 1.0), real()
    with pytest.raises(error):
        run_cell(use, {"x": x, "loss": loss, "cubes": cubes})
    assert gradient(loss, x, lambda: cubes(x, loss)).tolist() == [3, 3]


def test_fields_and_their_gradients_are_freed(without_collector):
    x, loss = real(2, 1.0), real()
    with ti.ad.Tape(loss):
        cubes(x, loss)
    references = [weakref.ref(field.storage) for field in (x, x.grad)]
    del x
    assert [reference() for reference in references] == [None, None]


def test_the_lab_lays_out_compares_and_counts_gradients(cpu):
    def set_up():
        x, loss = real((16, 16), 2.0), real()

        @ti.kernel
        def energy():
            for i, j in x:
                loss[None] += x[i, j] ** 3

        return lambda: gradient(loss, x, energy)

    lab = Experiment(set_up, counters="simulated")
    for layout in ("blocked:4+aos", "pointer:4"):
        lab.run(layout=layout)
    rows = lab.results[lab.results.kernel == "energy.grad"]
    assert len(rows) == 3 and rows.matches.all() and rows.error.isna().all()
    assert rows.stores.iloc[0] == 256
