"""Values that pass through Python keep their derivatives, or raise where one would be lost."""

import copy
import json
import math
import pickle
import statistics
import tracemalloc
from collections import deque

import numpy as np
import pytest

import labkit as ti
from tests.lang.ad.slopes import assert_slopes, gradient, mode_for, real
from tests.lang.ad.test_soundness import add_up, square


@ti.kernel
def scale(y: ti.template(), factor: float, shift: ti.types.vector(2, float)):
    for i in y:
        y[i] = factor * (i + 1) + shift.y


@ti.kernel
def first(x: ti.template()) -> float:
    return x[0]


@ti.kernel
def load(values: ti.types.ndarray(), y: ti.template()):
    for i in y:
        y[i] = values[i]


@ti.kernel
def store(x: ti.template(), values: ti.types.ndarray()):
    for i in x:
        values[i] = x[i]


@pytest.fixture
def program(fields, run_cell):
    """Python code between kernels. `z` is made from `x` before it, and the loss from `y` after it."""
    x, y, loss = fields
    z, squares, v = real(4), real(4), real(2, dtype=ti.types.vector(2, float))
    names = {
        **globals(),
        "math": math,
        "x": x,
        "y": y,
        "z": z,
        "v": v,
        "plain": ti.field(float, 4),
        "loss": loss,
    }

    def of(code):
        change = run_cell(f"def change():\n    {code}", names)["change"]
        return lambda: (y.fill(1), square(x, z), change(), square(y, squares), add_up(squares, loss))

    return of


@pytest.mark.parametrize(
    "code",
    [
        "y[0] = x[0]",
        "y[0] = 2 * z[1] / (x[2] + 1) - abs(x[1]) ** 1.5 + z[0] % 0.7",
        "y[1] = ti.sin(z[1]) + np.float64(2) * np.exp(x[0]) + max(z[2], 0)",
        "y.fill(z[1])",
        "y[0] = ti.f64(z[1]) + ti.select(1, z[0], 0) + ti.Vector(z.to_numpy())[2]",
        "y[0] = ti.svd(ti.Matrix([[x[0], x[1]], [z[2], z[3]]]))[1][0, 0]",
        "y[0], y[1] = z[1], ti.sin(z[0])",
        "v[0] = [x[0], z[1]]; y[0] = v[0].normalized().x",
        "y[0] = z.to_numpy().take(1).astype(float)",
        "y[0] = z[0]; y[1] = z[1]; y[0] = 2",
        "a = z[1]; z[1] = 0; y[0] = a + z[1]",
        "z[1] /= 2; y.copy_from(z)",
        "loss[None] += z[1]; loss[None] /= 3",
        "v[0] = [x[0], 2]; v[1] = v[0] * v[0].norm(); v[1].y = z[1]; y[0] = v[1].sum()",
        "y.from_numpy(z.to_numpy())",
        "y.from_numpy(x)",
        "y.from_numpy((z.to_numpy()[::-1] * x.to_numpy() / 2 - x[0]).copy())",
        "a = z.to_numpy(); a *= a; y.from_numpy(a)",
        "a = np.ones(4); a += z.to_numpy(); y[0] = a[2]",
        "v.from_numpy(z.to_numpy().reshape(2, 2).T); y.from_numpy(v.to_numpy().ravel()); y[0] = 0",
        "v[0] = [x[0], z[1]]; y[0] = v[0].to_numpy()[1]",
        "ti.algorithms.parallel_sort(z); y.copy_from(z)",
        "scale(y, z[1], [0, x[2]])",
        "y[0] = z.to_numpy().flat[1] + sum(x.to_numpy().flat); y[1] = x.to_numpy().flat[1:][2]",
        "y.from_numpy(z.to_numpy().reshape(2, 2).T.flat)",
        "y.from_numpy(z.to_numpy().real); y[0] = z[1].real + z.to_numpy()[2].real.copy() + x[0].conjugate()",
        "y[0] = divmod(z[1], 0.7)[1] + divmod(7.3, x[2])[1]",
        "a = z.to_numpy(); a.shape = 2, 2; y.from_numpy((a.T * 2).ravel())",
    ],
)
def test_copies_and_arithmetic_are_differentiated(fields, program, code):
    assert_slopes(fields[2], fields[0], program(code))


LOSING = [
    "y[0] = z.to_numpy().sum()",
    "y.from_numpy(ti.sin(z.to_numpy()))",
    "y[0] = z.to_numpy().mean()",
    "y.from_numpy(np.sin(z.to_numpy()))",
    "y.from_numpy(np.concatenate([x.to_numpy()[:2], z.to_numpy()[:2]]))",
    "a = z.to_numpy(); a[:1][0] = 1; y.from_numpy(a)",
    "a = x.to_numpy(); a.sort(); y.from_numpy(a[::-1])",
    "a = z.to_numpy(); b = np.zeros_like(a); b[:] = a; y[0] = b[1]",
    "y[0] = math.sin(2 * z[0])",
    "y.from_numpy(np.fft.ifft(np.fft.fft(z.to_numpy())).real)",
    "y[0] = np.fft.fft(z.to_numpy())[0].real",
    "y[0] = abs(z[0] + 1j)",
    "y.from_numpy(np.full_like(z.to_numpy(), x[0]))",
    "y[0] = z.to_numpy()[1].clip(0, 100)",
    "y[0] = z.to_numpy().reshape(2, 2).trace()",
    "y[0] = z.to_numpy().sum().flat[0]",
    "a = np.zeros_like(z.to_numpy()); a.flat[1] = z[0]; y.from_numpy(a)",
    "a = np.zeros_like(z.to_numpy()); np.copyto(a, z.to_numpy()); y.from_numpy(a)",
    "y.from_numpy(np.concatenate(deque([z.to_numpy()[:2], x.to_numpy()[:2]])))",
    "y.from_numpy((z.to_numpy().reshape(2, 2).T + 1).ravel('K'))",
    "y.from_numpy(np.array([x[i] for i in range(4)]))",
    "y[0] = 2 * first(z)",
    "scale(y, first(z), [0, 0])",
    "plain[0] = z[0]; y.copy_from(plain)",
    "plain.from_numpy(x.to_numpy()); y[0] = plain[0]",
    "load(z.to_numpy(), y)",
    "a = np.zeros(4); store(z, a); y.from_numpy(a)",
]


@pytest.mark.parametrize("forwards", [False, True])
@pytest.mark.parametrize("code", LOSING)
def test_what_cannot_be_followed_raises(fields, program, code, forwards):
    x, _, loss = fields
    with pytest.raises(ti.TaichiRuntimeError, match=r"in Python|is lost"), mode_for(loss, x, forwards):
        program(code)()


@pytest.mark.parametrize(
    "code",
    [
        "print(loss[None], first(z), np.linalg.norm(z.to_numpy())); y[0] = 3",
        "y[0] = float(z[0]); y[1] = float(first(z))",
        "y.from_numpy(np.array(z.to_numpy()))",
        "y[0] = ti.ad.no_grad(lambda: z[0])()",
        "y.from_numpy(np.where(z.to_numpy() > 2, 1.0, 2.0) + np.floor(z.to_numpy())); y[0] = int(z[0])",
        "plain[0] = z.to_numpy().max()",
        "y.from_numpy(np.ones_like(z.to_numpy())); kept = [loss[None]]; y[0] = math.sqrt(2)",
        "y[0] = 3 if z[0] > 0 else 4; y[1] = round(z[1], 2); y[2] = math.floor(z[2])",
        "kept = [loss[None]]\n    y[0] = 3",
        "y[0] = math.e if math.isfinite(z[0]) else 0",
        "y.from_numpy(np.full_like(z.to_numpy(), 2))",
    ],
)
def test_reading_and_constants_do_no_harm(fields, program, code):
    x, _, loss = fields
    assert gradient(loss, x, lambda: (program(code)(), add_up(x, loss))).tolist() == [1] * 4


def test_followed_values_behave_as_plain_ones():
    x, loss = real(3, [0.1, 2, 3], ti.f32), real()

    def uses():
        cell, array = x[0], x.to_numpy()
        total, kept = array.sum(), copy.deepcopy([cell, array])
        return [
            *map(repr, (cell, array, total, array[0], kept, pickle.loads(pickle.dumps(kept)))),
            f"{cell:.3f} {total:.2f} {total} {array} {round(cell, 2)} {total.item()} {json.dumps(cell)}",
            repr(
                (
                    statistics.mean([cell, 2 * cell]) * 2,
                    statistics.stdev([cell, 1.0]),
                    hasattr(cell, "astype"),
                )
            ),
            repr((np.stack(deque([array, array])), array.take([1], out=np.zeros(1, np.float32)))),
            repr((list(array.flat), array.flat == 2, len(array.flat), np.fft.fft(array)[1], cell * 1j)),
            repr((array.argmax(), array.mean(), array.std(), array @ array, array.tolist(), list(array))),
            repr(
                (
                    np.histogram(array, 2),
                    array.astype(int),
                    array > 1,
                    ti.sin(array),
                    ti.Vector([cell, 1]),
                    {cell},
                )
            ),
        ]

    with ti.ad.Tape(loss):
        under_the_tape, kept = uses(), x[0]
    assert under_the_tape == uses()
    assert not gradient(loss, x, lambda: loss.__setitem__(None, 2 * kept)).any()


@pytest.mark.parametrize("forwards", [False, True])
def test_what_python_computes_and_drops_holds_no_memory(forwards):
    x, loss = real(20_000, 1.0), real()
    tracemalloc.start()
    try:
        with mode_for(loss, x, forwards):
            for _ in range(40):
                assert (x.to_numpy() * x.to_numpy()).max() == 1
                loss[None] = 0
            held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 10 * x.to_numpy().nbytes


def test_a_long_sum_in_python_is_differentiated_and_freed():
    x, loss = real(1, 2.0), real()

    def run():
        cell = x[0]
        sum(cell for _ in range(5000))
        loss[None] = sum(cell for _ in range(5000))

    assert gradient(loss, x, run).tolist() == [5000]


def test_an_argument_and_the_grad_check(backend, capsys):
    x, y, squares, loss = real(2, [2.0, 3.0]), real(2), real(2), real()

    def run():
        scale(y, x[0] * x[1], [0, 0])
        y[0] += x[0]
        square(y, squares)
        add_up(squares, loss)

    assert gradient(loss, x, run, grad_check=[x]).tolist() == [2 * 8 * 4 + 2 * 12 * 6, 2 * 8 * 2 + 2 * 12 * 4]
    assert "passes" in capsys.readouterr().out
