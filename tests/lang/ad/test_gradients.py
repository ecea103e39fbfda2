"""What can be differentiated, against closed forms and finite differences."""

import math

import numpy as np
import pytest

import labkit as ti
from labkit.runtime.launch_hook import LaunchHook, observing
from tests.lang.ad.slopes import assert_slopes, gradient, real


def test_loops_of_any_length_in_any_lane(backend):
    lengths = [0, 1, 2, 7, 64, 257] + [70_001] * (backend == "cpu")
    x, steps, loss = real(len(lengths), 1.0), ti.field(int, len(lengths)), real()
    steps.from_numpy(np.array(lengths))

    @ti.kernel
    def iterate():
        for i in x:
            v = x[i]
            for k in range(-3, steps[i] - 3):
                v -= v * v / (k + 10)
            loss[None] += v

    def expected(count):
        v, slope = 1.0, 1.0
        for k in range(-3, count - 3):
            v, slope = v - v * v / (k + 10), slope * (1 - 2 * v / (k + 10))
        return slope

    assert gradient(loss, x, iterate) == pytest.approx(list(map(expected, lengths)), rel=1e-9)


def test_while_inside_for_with_break_and_early_return():
    x, loss = real(3, [2.0, 7.0, 0.3]), real()

    @ti.kernel
    def roots(limit: int) -> float:
        if limit < 0:
            return 1.0
        for i in x:
            v = x[i]
            for _ in range(limit):
                root = v
                while abs(root * root - v) > 1e-13:
                    root = (root + v / root) / 2
                v = root
                if v < 1.5:
                    break
            loss[None] += v
        return 2.0

    assert gradient(loss, x, lambda: roots(9)) == pytest.approx([2**-0.5 / 2, 7**-0.875 / 8, 0.3**-0.5 / 2])
    with ti.ad.Tape(loss):
        assert (roots(-1), roots(0)) == (1, 2)
    assert x.grad.to_numpy().tolist() == [1, 1, 1]


def test_an_unrolled_loop_with_many_ways_out():
    x, loss = real(2, [0.9, 0.99]), real()

    @ti.kernel
    def shrink():
        for i in x:
            v = 1.0
            for _ in ti.static(range(200)):
                v *= x[i]
                if v < 0.3:
                    break
            loss[None] += v

    assert gradient(loss, x, shrink) == pytest.approx([12 * 0.9**11, 120 * 0.99**119])


def test_a_serialized_loop_runs_backwards():
    x, y, loss = real(5, 1.5), real(6), real()

    @ti.kernel
    def scan():
        y[0] = 1
        ti.loop_config(serialize=True)
        for i in range(5):
            y[i + 1] = ti.sin(y[i]) * x[i]
        loss[None] = y[5] ** 3

    assert_slopes(loss, x, scan)


def test_a_cell_built_up_in_steps():
    x, y, loss = real(2, [2.0, 3.0]), real(2), real()

    @ti.kernel
    def build():
        for i in x:
            y[i] = x[i] + 1
            y[i] *= x[i]
            y[i] = ti.sin(y[i])
            loss[None] += y[i] ** 2

    assert_slopes(loss, x, build)


def test_a_list_with_a_gradient_still_takes_appends():
    x, loss = ti.field(float), real()
    node = ti.root.dynamic(ti.i, 8).place(x)
    ti.root.lazy_grad()

    @ti.kernel
    def grow():
        ti.append(node, [], 3.0)

    @ti.kernel
    def squares():
        for i in x:
            loss[None] += x[i] ** 2

    grow()
    assert gradient(loss, x, squares)[:2].tolist() == [6, 0]


def test_powers_and_mixed_precision():
    x, loss = real(2, [1.5, -2.0], ti.f32), real()

    @ti.kernel
    def powers(n: int):
        for i in x:
            loss[None] += ti.cast(x[i], ti.f64) ** n + x[i] ** -2 + ti.floor(x[i]) + int(x[i])

    assert gradient(loss, x, lambda: powers(5)) == pytest.approx([5 * v**4 - 2 / v**3 for v in (1.5, -2)])


def test_the_unused_side_of_a_choice_gives_no_nan(backend):
    x, loss = real(3, [0.0, -1.0, 4.0]), real()

    @ti.kernel
    def guarded():
        for i in x:
            loss[None] += ti.select(x[i] > 0, x[i] * ti.sqrt(x[i]) + ti.log(x[i]), 2 * x[i])

    assert gradient(loss, x, guarded).tolist() == [2, 2, 3.25]


def test_a_tie_goes_to_the_second_operand():
    x, loss = real(5, 2.0), real()

    @ti.kernel
    def ties():
        loss[None] += ti.max(x[0], 2.0) + ti.max(2.0, x[1]) + ti.min(x[2], x[3]) + abs(x[4] - 2)

    assert gradient(loss, x, ties).tolist() == [0, 1, 0, 1, 0]


@pytest.mark.parametrize("debug", [False, True])
def test_a_stencil_of_vectors(cpu, debug):
    ti.init(default_fp=ti.f64, debug=debug)
    x, loss = real((9, 40), np.random.default_rng(0).random((9, 40, 2)), ti.types.vector(2, float)), real()

    @ti.kernel
    def stretch():
        for i, j in ti.ndrange(9 - debug, 40 - debug):
            loss[None] += (x[i + 1, j] - x[i, j]).norm() + (x[i, j + 1] - x[i, j]).norm()

    assert_slopes(loss, x, stretch, forwards=False)


def test_the_gradient_is_vectorized(cpu):
    x, loss, programs = real(4096, 1.0), real(), []

    class Collector(LaunchHook):
        def launched(self, program, seconds):
            programs.append(program)

    @ti.kernel
    def total():
        for i in x:
            loss[None] += ti.sqrt(x[i])

    with observing(Collector()):
        gradient(loss, x, total)
    assert [program.name for program in programs] == ["total", "total.grad"]
    code = programs[1].executable.recipe.listings()["vectorized"]
    assert any("f64x" in line and "= div" in line for line in code.splitlines())
    assert "update" not in code and "gather" not in code


def test_equal_stores_to_one_cell_count_once(backend):
    x, y, loss = real(2, 3.0), real(2), real()

    @ti.kernel
    def repeat():
        for k in range(64):
            y[k % 2] = x[k % 2] ** 2
        loss[None] = y[0] + y[1]

    assert gradient(loss, x, repeat).tolist() == [6, 6]


def _weighted(matrix):
    return sum(entry * math.cos(at + 1) for at, entry in enumerate(matrix.entries))


@ti.func
def _through_svd(a):
    u, s, v = ti.svd(a)
    return _weighted(u @ s @ s @ s @ v.transpose()) + _weighted(u @ v.transpose()) + s.determinant()


@ti.func
def _through_polar(a):
    r, s = ti.polar_decompose(a)
    return _weighted(r) + _weighted(s @ s)


@ti.func
def _through_sym_eig(a):
    values, q = ti.sym_eig(a + a.transpose())
    scaled = ti.Matrix.cols([q[:, k] * ti.exp(values[k]) for k in ti.static(range(a.n))])
    return _weighted(scaled @ q.transpose())


@ti.func
def _through_inverse(a):
    return _weighted(a.inverse()) + ti.solve(a, a[0, :] ** 2).sum()


@pytest.mark.parametrize("function", [_through_svd, _through_polar, _through_sym_eig, _through_inverse])
@pytest.mark.parametrize("n", [2, 3])
def test_matrices_also_at_equal_singular_values(function, n):
    rng = np.random.default_rng(n)
    matrices = [np.eye(n), np.diag([2.0, 1, 1][:n]), rng.normal(size=(n, n)), np.diag([-1.0, 2, 3][:n])]
    x, loss = real(4 * n * n, np.ravel(matrices)), real()

    @ti.kernel
    def total():
        for m in range(4):
            a = ti.Matrix([[x[(m * n + i) * n + j] for j in range(n)] for i in range(n)])
            loss[None] += function(a)

    assert_slopes(loss, x, total, tolerance=1e-5)


def test_an_energy_of_singular_values_has_no_force_at_rest():
    f, loss = real((), np.eye(3), ti.types.matrix(3, 3, ti.f32)), real()

    @ti.kernel
    def energy():
        _, s, _ = ti.svd(f[None])
        loss[None] += (s - ti.Matrix.identity(ti.f32, 3)).norm_sqr()

    assert not gradient(loss, f, energy).any()


@pytest.mark.parametrize("kind", ["pointer", "bitmasked", "hash"])
def test_sparse_fields(kind):
    x, y, loss = ti.field(float), ti.field(float), real()
    getattr(ti.root, kind)(ti.i, 8).dense(ti.i, 2).place(x)
    getattr(ti.root, kind)(ti.i, 9).dense(ti.i, 2).place(y)
    ti.root.lazy_grad()
    x[2], x[3], x[10] = 1, 2, 3

    @ti.kernel
    def spread():
        for i in x:
            y[i + 1] += x[i] * x[i + 1] + x[i]
        for i in y:
            loss[None] += y[i] ** 2

    expected = np.zeros(16)
    expected[[2, 3, 10, 11]] = 18, 10, 6, 18
    assert gradient(loss, x, spread).tolist() == expected.tolist()  # The inactive x[4] is a constant.


def test_a_write_that_does_not_activate_passes_nothing_from_inactive_cells():
    x, y, loss = real(4, 1.0), ti.field(float, needs_grad=True), real()
    node = ti.root.bitmasked(ti.i, 4).place(y)
    ti.root.dense(ti.i, 4).place(y.grad)
    y[2] = 0

    @ti.kernel
    def masked():
        ti.no_activate(node)
        for i in x:
            y[i] = 3 * x[i]
        for i in x:
            loss[None] += y[i]

    assert gradient(loss, x, masked).tolist() == [0, 0, 3, 0]


def test_ndarrays(backend):
    x, y = (ti.ndarray(ti.types.vector(2, float), 3, needs_grad=True) for _ in range(2))
    loss, weights = ti.ndarray(float, (), needs_grad=True), np.array([1.0, 2, 3])
    x.fill(2)

    @ti.kernel
    def total(a: ti.types.ndarray(), b: ti.types.ndarray(), w: ti.types.ndarray(), out: ti.types.ndarray()):
        for i in a:
            b[i] = a[i] * a[i]
        for i in a:
            out[None] += w[i] * b[i].x * b[i].y

    @ti.kernel
    def descend(a: ti.types.ndarray(needs_grad=True)):
        for i in a:
            a[i] -= a.grad[i]

    for _ in range(2):
        assert gradient(loss, x, lambda: total(x, y, weights, loss))[:, 0].tolist() == [16, 32, 48]
    descend(x)
    assert x[2].y == -46
    with pytest.raises(ValueError, match="with a gradient"):
        descend(np.zeros(3))


def test_struct_fields_and_methods():
    @ti.data_oriented
    class Body:
        def __init__(self, mass):
            self.p = ti.Struct.field({"v": ti.types.vector(2, float), "m": float}, 2, needs_grad=True)
            self.energy = real()
            self.p.v.fill(3)
            self.p.m.fill(mass)

        @ti.kernel
        def add(self, share: float):
            for i in self.p:
                self.energy[None] += share * self.p[i].m * self.p[i].v.norm_sqr()

    first, second = Body(1), Body(2)
    with ti.ad.Tape(first.energy):
        first.add(0.5)
    second.energy.grad[None] = 1
    second.add.grad(share=0.5)
    assert (first.p.grad[1].m, first.p.v.grad[1].x, second.p.grad.v[0].y) == (9, 3, 6)
    assert first.add == first.add != second.add


def test_a_mesh(cpu):
    points = np.random.default_rng(0).random((5, 3))
    mesh, loss = ti.Patcher.from_arrays(points, np.array([[0, 1, 2, 3], [1, 2, 3, 4]])), real()
    mesh.verts.place({"x": ti.types.vector(3, float)}, reorder=True, needs_grad=True)
    mesh.verts.x.from_numpy(points)

    @ti.kernel
    def springs():
        ti.mesh_local(mesh.verts.x)
        for v in mesh.verts:
            product = 1.0
            for w in v.verts:
                product *= (v.x - w.x).norm()
            loss[None] += product

    assert_slopes(loss, mesh.verts.x, springs, forwards=False)


def test_random_numbers_are_drawn_again(backend):
    x, noise, loss = real(20, 1.0), ti.field(float, 20), real()

    @ti.kernel
    def noisy():
        for i in x:
            r = ti.random()
            noise[i] = r
            loss[None] += r * x[i]

    with pytest.raises(ti.TaichiRuntimeError, match="random numbers"):
        noisy.grad()
    assert gradient(loss, x, noisy).tolist() == noise.to_numpy().tolist()
    x.grad.fill(0)
    noisy()
    noisy.grad()
    assert x.grad.to_numpy().tolist() == noise.to_numpy().tolist()
