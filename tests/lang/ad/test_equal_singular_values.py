"""Derivatives are taken at singular values that are moved apart, and nothing else sees those."""

import numpy as np
import pytest

import labkit as ti
from tests.lang.ad.slopes import assert_slopes, gradient, mode_for, real


@ti.data_oriented
class Staged:
    """One kernel decomposes, and another puts the factors together again."""

    def __init__(self, dtype, is_symmetric=False):
        self.x, self.loss = real(4, [1.0, 0, 0, 1], dtype), real(dtype=dtype)
        self.u, self.s, self.v = (real(dtype=ti.types.matrix(2, 2, dtype)) for _ in range(3))
        self.is_symmetric, self.calls = is_symmetric, np.zeros(1, np.int32)

    @ti.kernel
    def decompose(self):
        a = ti.Matrix([[self.x[0], self.x[1]], [self.x[2], self.x[3]]])
        if ti.static(self.is_symmetric):
            values, q = ti.sym_eig(a + a.transpose())
            self.u[None], self.s[None], self.v[None] = q, ti.Matrix([[values[0], 0], [0, values[1]]]), q
        else:
            self.u[None], self.s[None], self.v[None] = ti.svd(a)

    @ti.kernel
    def compose(self, calls: ti.types.ndarray()):
        calls[0] += 1
        print("composed")
        cube = self.u[None] @ self.s[None] ** 3 @ self.v[None].transpose()
        self.loss[None] += cube[0, 0] + 2 * cube[0, 1] + 5 * cube[1, 0]

    def run(self):
        self.decompose()
        self.compose(self.calls)
        self.loss[None] *= 2

    def results(self):
        return [field.to_numpy().tolist() for field in (self.u, self.s, self.v, self.loss)]


@pytest.mark.parametrize("forwards", [False, True])
@pytest.mark.parametrize("is_symmetric", [False, True])
def test_the_results_are_those_without_a_tape(is_symmetric, forwards, capsys):
    plain, taped = Staged(ti.f32, is_symmetric), Staged(ti.f32, is_symmetric)
    plain.run()
    with mode_for(taped.loss, taped.x, forwards):
        taped.run()
        assert taped.results() == plain.results()
    assert taped.results() == plain.results()
    assert (taped.calls[0], capsys.readouterr().out) == (1, "composed\n" * 2)


def test_the_factors_may_go_through_fields(backend):
    staged = Staged(ti.f64)
    assert_slopes(staged.loss, staged.x, staged.run, forwards=backend == "interpreter", tolerance=1e-5)


def test_duals_are_right_inside_the_block():
    staged = Staged(ti.f64)
    expected = gradient(staged.loss, staged.x, staged.run).sum()
    staged.loss[None] = 0
    with mode_for(staged.loss, staged.x, forwards=True):
        staged.run()
        assert staged.loss.dual[None] == pytest.approx(expected)
        staged.run()
    assert (staged.loss.dual[None], staged.loss[None]) == (pytest.approx(3 * expected), 6)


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
