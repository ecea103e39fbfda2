"""Values that pass through Python keep their derivatives, or raise where one would be lost."""

import copy
import json
import math
import pickle
import statistics
import tracemalloc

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
        "y[0] = ti.f64(z[1]) + ti.select(1, z[0], 0) + ti.math.mod(z[2], x[0] + 1) + ti.math.fract(z[1] / 3)",
        "y[0] = ti.svd(ti.Matrix([[x[0], x[1]], [z[2], z[3]]]))[1][0, 0]",
        "y[0], y[1] = z[1], ti.sin(z[0])",
        "v[0] = [x[0], z[1]]; y[0] = v[0].normalized().x",
        "y[0] = z[0]; y[1] = z[1]; y[0] = 2",
        "a = z[1]; z[1] = 0; y[0] = a + z[1]",
        "z[1] /= 2; y.copy_from(z)",
        "loss[None] += z[1]; loss[None] /= 3",
        "v[0] = [x[0], 2]; v[1] = v[0] * v[0].norm(); v[1].y = z[1]; y[0] = v[1].sum()",
        "scale(y, z[1], [0, x[2]])",
        "y[0] = z[1].real + divmod(z[1], 0.7)[1] + divmod(7.3, x[2])[1] + copy.deepcopy(z[2])",
        "print(z, z[0], v[0], f'{z[1]:.2f}', z[0] > 1, np.isnan(z[1]), ti.round(z[1])); y[0] = 0.5 * z[1]",
        "shown = z.to_numpy(), float(z[0]); y[0] = z[1] * z[2] / 2",
    ],
)
def test_copies_and_arithmetic_are_differentiated(fields, program, code):
    assert_slopes(fields[2], fields[0], program(code))


LOSING = [
    "y[0] = math.sin(2 * z[0])",
    "a = math.sin(z[0])\n    y[0] = a",
    "sine = math.sin; y[0] = sine(z[0])",
    "a = z[0]; y[0] = a * math.sin(a)",
    "y[0] = math.sin(z[0] - 1); y[0] += 1",
    "y.fill(math.sin(z[0] - 1)); y[0] += 1",
    "y[0] = float(z[0])",
    "y[0] = np.float64(z[0])",
    "y[0] = pickle.loads(pickle.dumps(z[0]))",
    "y[0] = statistics.mean([z[0], z[1]])",
    "y[0] = abs(z[0] + 1j)",
    "y[0] = np.hypot(z[0], z[1])",
    "y[0] = z.to_numpy().sum()",
    "y.from_numpy(float('1') * np.array([x[i] for i in range(4)]))",
    "y.from_numpy(z.to_numpy())",
    "y.from_numpy(z)",
    "y.from_numpy(np.ones(4) * z[0])",
    "a = np.zeros(4); a[1] = z[0]; y.from_numpy(a)",
    "a = np.ones(4); a *= z[0]; y.from_numpy(a)",
    "v[0] = [x[0], z[1]]; y[0] = v[0].to_numpy()[1]",
    "ti.algorithms.parallel_sort(z); y.copy_from(z)",
    "scale(y, math.sin(z[0]), [0, 0])",
    "scale(y, 1, z.to_numpy()[:2])",
    "plain[0] = math.sin(z[0]); y.copy_from(plain)",
    "a = np.zeros(4); store(z, a); y[0] = a.tolist()[1]",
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
    with pytest.raises(ti.TaichiRuntimeError, match=r"escaped|is lost"), mode_for(loss, x, forwards):
        program(code)()


@pytest.mark.parametrize(
    "code",
    [
        "print(loss[None], first(z), np.linalg.norm(z.to_numpy())); y[0] = 3",
        "y[0] = ti.ad.no_grad(lambda: math.sin(z[0]))() + ti.ad.no_grad(float)(z[1])",
        "y.from_numpy(ti.ad.no_grad(z.to_numpy)())",
        "shown = z.to_numpy(); ti.ad.no_grad(y.fill)(0.5)",
        "y.from_numpy(np.where(z.to_numpy() > 2, 1, 2)); y[0] = int(z[0]); y.copy_from(plain)",
        "plain[0] = z.to_numpy().max()",
        "y[0] = 3.5 if z[0] > 0 else 4.5; y[1] = round(z[1], 2); y[2] = math.floor(z[2]) + z[3] // 2",
        "kept = [loss[None]]\n    y[0] = 3.5",
        "logged = float(z[0]); loss[None] = 0",
        "logged = float(z[0]); loss[None] = 0.0",
        "dt = 0.1; [(scale(y, dt, [0, dt]), y.fill(dt), scale(y, t, [t, 1]), z.to_numpy()) for t in (0, 1)]",
    ],
)
def test_reading_and_constants_do_no_harm(fields, program, code):
    x, _, loss = fields
    assert gradient(loss, x, lambda: (program(code)(), add_up(x, loss))).tolist() == [1] * 4


def test_a_zero_that_ends_as_the_loss_may_have_a_derivative():
    x, loss = real(1, 0.0), real()
    with pytest.raises(ti.TaichiRuntimeError, match="escaped"), ti.ad.Tape(loss):
        loss[None] = math.sin(x[0])


def test_the_error_names_the_escape_and_the_write(fields, program):
    with pytest.raises(ti.TaichiRuntimeError, match=r">:3: cannot .* escaped at <cell \d+>:2\n.*no_grad"):
        gradient(fields[2], fields[0], program("a = math.sin(z[0])\n    y[0] = a"))


def test_a_value_without_a_dual_does_not_escape(fields):
    x, y, loss = fields
    with ti.ad.FwdMode(loss, x, [1, 0, 0, 0]):
        y[0] = x[0] * math.sin(x[2])
        add_up(y, loss)
    assert loss.dual[None] == pytest.approx(math.sin(3))


def test_drawing_is_no_escape(fields):
    x, y, loss = fields
    points, gui = real(2, 0.5, ti.types.vector(2, float)), ti.GUI(res=8, show_gui=False)

    def run():
        gui.circles(points)
        gui.line(points[0], (x[0], x[1] / 2), radius=x[2], color=ti.rgb_to_hex((x[0], 0, 0)))
        y[0] = 1.5 * x[0]
        add_up(y, loss)

    assert gradient(loss, x, run).tolist() == [1.5, 0, 0, 0]


def test_a_tracer_that_is_compiled_into_a_kernel_is_a_constant(fields):
    x, _, loss = fields

    @ti.kernel
    def weigh(weight: ti.template()):
        loss[None] += weight * x[0] + ti.sin(captured) * x[1]

    with ti.ad.Tape(loss):
        captured = x[2]
        weigh(x[3])
    assert x.grad.to_numpy() == pytest.approx([-4, math.sin(3), 0, 0])


def test_tracers_behave_as_floats():
    x, loss = real(3, [0.1, 2, 3], ti.f32), real()

    def uses():
        cell = x[0]
        return [
            *map(repr, (cell, copy.deepcopy([cell]), pickle.loads(pickle.dumps(cell)), {cell}, cell * 1j)),
            f"{cell:.3f} {round(cell, 2)} {json.dumps(float(cell))} {isinstance(cell, float)}" + "%g" % cell,  # noqa: UP031
            repr((statistics.mean([cell, 2 * cell]) * 2, statistics.stdev([cell, x[1]]), cell.is_integer())),
            repr(
                (
                    np.array([cell, cell]),
                    np.mean([cell, 1]),
                    np.sin(cell),
                    np.ones(2) * cell,
                    cell - np.ones(2),
                )
            ),
            repr((ti.Vector([cell, 1]), sorted([x[1], cell]), hasattr(cell, "astype"), np.clip(cell, 0, 1))),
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


def test_an_array_on_the_gpu_escapes(cpu, cuda):
    x, y, loss = real(4, 1.0), real(4), real()
    for step in (lambda: y.from_cupy(x.to_cupy()), lambda: load(x.to_cupy(), y)):
        with pytest.raises(ti.TaichiRuntimeError, match="escaped"):
            gradient(loss, x, lambda step=step: (step(), add_up(y, loss)))
