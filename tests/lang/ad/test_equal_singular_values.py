"""Where singular values tie, a derivative is the limit from distinct ones, or it raises."""

import numpy as np
import pytest

import labkit as ti
from tests.lang.ad.slopes import assert_slopes, gradient, mode_for, real


@pytest.fixture
def decomposing(run_cell):
    """A program with a line of code after `u, s, v = ti.svd(a)`, and one in a later kernel."""

    def make(first, second="pass", dtype=ti.f64, start=(1.0, 0, 0, 1)):
        ti.init(default_fp=dtype)
        x, loss = real(4, start, dtype), real(dtype=dtype)
        names = {name: real(dtype=ti.types.matrix(2, 2, dtype)) for name in "USV"}
        head = "    a = ti.Matrix([[x[0], x[1]], [x[2], x[3]]])\n    u, s, v = ti.svd(a)\n"
        source = f"""
@ti.func
def weighed(m):
    return m[0, 0] + 2 * m[0, 1] + 4 * m[1, 0] + 3 * m[1, 1]
@ti.func
def diagonal(m):
    return ti.Matrix([[m[0, 0], 0], [0, m[1, 1]]])
@ti.kernel
def first():\n{head}    {first}
@ti.kernel
def second():\n{head}    {second}
"""
        made = run_cell(source, {"x": x, "loss": loss, **names})
        return loss, x, lambda: (made["first"](), made["second"]())

    return make


COMPOSE = "loss[None] += weighed(u @ diagonal({}) @ v.transpose())"
STORE = "U[None], S[None], V[None] = u, s, v"
LOAD = "loss[None] += weighed(U[None] @ S[None] ** 3 @ V[None].transpose())"


@pytest.mark.parametrize(
    "code",
    [
        COMPOSE.format("ti.min(ti.max(s, 1 - 1e-4), 1 + 1e-4)"),
        COMPOSE.format("1 + 1e-4 * ti.tanh((s - 1) * 1e4)"),
        COMPOSE.format("abs(s - (1 - 1e-5))"),
        "if s[0, 0] > 1 + 1e-6: s[0, 0] = 1\n    " + COMPOSE.format("s"),
        "ti.loop_config(serialize=True)\n    for _ in range(int(x[0]) + 8): s = ti.max(s, 1 - 1e-5)\n    "
        + COMPOSE.format("s"),
        "loss[None] += weighed(ti.min(u @ s @ v.transpose(), 1 + 1e-5))",
    ],
)
def test_a_clamp_that_does_not_limit_changes_nothing(decomposing, code):
    loss, x, run = decomposing(code, dtype=ti.f32)
    expected = [1, 3, 3, 3] if "abs" in code else [1, 2, 4, 3]  # Values of almost 0 leave no rotation.
    assert gradient(loss, x, run) == pytest.approx(expected, abs=1e-2)
    with mode_for(loss, x, forwards=True):
        run()
    assert loss.dual[None] == pytest.approx(10, abs=2e-2)


def test_a_clamp_in_a_later_kernel(backend, decomposing):
    later = "loss[None] += weighed(ti.min(S[None], 1 + 1e-5))"
    loss, x, run = decomposing("S[None] = u @ ti.min(s, 1 + 1e-4) @ v.transpose()", later, ti.f32)
    assert gradient(loss, x, run) == pytest.approx([1, 2, 4, 3], abs=1e-2)


@pytest.mark.parametrize("forwards", [False, True])
@pytest.mark.parametrize(
    ("first", "second"),
    [
        (STORE, LOAD),
        ("S[None] = s", COMPOSE.format("S[None] ** 3")),
        ("U[None] = u[:, 0].outer_product(v[:, 0])", "loss[None] += s[0, 0] * weighed(U[None])"),
        ("S[None] = ti.sym_eig(a + a.transpose())[1]", "loss[None] += weighed(S[None] ** 2)"),
    ],
)
def test_factors_that_part_raise_only_at_a_tie(decomposing, first, second, forwards):
    loss, x, run = decomposing(first, second)
    with pytest.raises(ti.TaichiRuntimeError, match="values are equal"), mode_for(loss, x, forwards):
        run()
    if forwards:
        x.from_numpy(np.array([2, 0.3, -0.1, 1]))
        assert_slopes(loss, x, run)


def test_factors_may_be_stored_for_show_and_values_for_an_energy(decomposing):
    energy = "loss[None] += (S[None] ** 3).trace()"
    assert_slopes(*decomposing(f"{STORE}; {COMPOSE.format('s ** 3')}", energy), forwards=False)


def test_the_results_are_those_without_a_tape(decomposing):
    loss, x, run = decomposing(COMPOSE.format("s ** 3"), dtype=ti.f32)
    for forwards in (False, True):
        loss[None] = 0
        with mode_for(loss, x, forwards):
            run()
        assert loss[None] == 4


def test_gradients_in_the_tree_of_their_fields_are_kept():
    x, loss, s = ti.field(float), ti.field(float), ti.field(float)
    ti.root.pointer(ti.i, 4).place(x, s)
    ti.root.place(loss)
    ti.root.lazy_grad()
    x[1] = 0

    @ti.kernel
    def shear():
        for i in x:
            u, values, v = ti.svd(ti.Matrix([[1, x[i]], [0, 1]]))
            s[i] = values[0, 0]
            loss[None] += (u @ values @ v.transpose())[0, 1]

    assert gradient(loss, x, shear) == pytest.approx([0, 1, 0, 0])
    assert s[1] == 1
