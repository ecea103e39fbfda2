import numpy as np
import pytest

import labkit as ti

TOLERANCES = {ti.f32: 2e-5, ti.f64: 1e-12}


def matrices(n, dtype):
    """Random ones at three scales, and small whole ones, which are often singular or have repeated values."""
    rng = np.random.default_rng(n)
    scaled = rng.normal(size=(30, n, n)) * np.repeat([1e-15, 1, 1e15], 10)[:, None, None]
    nearly_diagonal = np.eye(n) + 1e-6 * rng.normal(size=(5, n, n))
    whole = rng.integers(-1, 2, (40, n, n))
    return np.concatenate([scaled, nearly_diagonal, whole, [np.zeros((n, n)), np.eye(n)]]).astype(dtype.numpy)


def each(function, shapes, a):
    """The two results of a function in a kernel, for each matrix."""
    first, second = (ti.ndarray(ti.types.matrix(*shape, ti.f64), len(a)) for shape in shapes)

    @ti.kernel
    def apply(a: ti.types.ndarray(element_dim=2), first: ti.types.ndarray(), second: ti.types.ndarray()):
        for i in a:
            first[i], second[i] = function(a[i])

    apply(a, first, second)
    return first.to_numpy(), second.to_numpy()


def largest(a):
    return np.maximum(abs(a).max(axis=(1, 2), keepdims=True), 1e-300)


@pytest.mark.parametrize(("n", "dtype"), [(2, ti.f32), (3, ti.f32), (3, ti.f64)])
def test_sym_eig_gives_ordered_values_and_orthonormal_vectors(backend, n, dtype):
    a = matrices(n, dtype)
    a = a + a.transpose(0, 2, 1)

    def as_row(matrix):
        values, vectors = ti.sym_eig(matrix)
        return ti.Matrix.rows([values]), vectors

    values, vectors = each(as_row, [(1, n), (n, n)], a)
    rising = np.linalg.eigvalsh(a.astype(float))[:, None]
    assert (abs(values - rising[..., :: 1 if n == 3 else -1]) <= TOLERANCES[dtype] * largest(rising)).all()
    assert (abs(a @ vectors - vectors * values) <= TOLERANCES[dtype] * largest(rising)).all()
    assert abs(vectors.transpose(0, 2, 1) @ vectors - np.eye(n)).max() < TOLERANCES[dtype]


def test_eig_gives_unit_vectors_also_of_triangular_and_defective_matrices(backend):
    a = matrices(2, ti.f64)
    values, vectors = each(ti.eig, [(2, 2), (4, 2)], a)
    values, vectors = values @ [1, 1j], vectors[:, ::2] + 1j * vectors[:, 1::2]
    assert (abs(a @ vectors - vectors * values[:, None]) <= 1e-12 * largest(a)).all()
    assert np.linalg.norm(vectors, axis=1) == pytest.approx(1)
    assert (abs(values.sum(axis=1) - np.trace(a, axis1=1, axis2=2)) <= 1e-12 * largest(a)[:, 0, 0]).all()


@pytest.mark.parametrize("n", [2, 3])
def test_solve_pivots(n):
    for a in matrices(n, ti.f64):
        if np.linalg.matrix_rank(a) == n:
            assert ti.solve(a, a @ np.arange(n), ti.f64).to_numpy() == pytest.approx(np.arange(n), abs=1e-9)


def test_sorting_is_stable_and_puts_nan_last(backend):
    given = np.random.default_rng(0).choice([np.nan, -np.inf, -1, 0, 2, 7], 37).astype(np.float32)
    keys, values = ti.field(ti.f32, 37, offset=-5), ti.types.struct(at=int).field(37)
    keys.from_numpy(given)
    values.at.from_numpy(np.arange(37))
    ti.algorithms.parallel_sort(keys, values)
    np.testing.assert_array_equal(keys.to_numpy(), np.sort(given))
    np.testing.assert_array_equal(values.at.to_numpy(), np.argsort(given, kind="stable"))


@pytest.mark.parametrize("dtype", [ti.u1, ti.i8, ti.u16, ti.i32, ti.i64, ti.u64, ti.f16, ti.f32, ti.f64])
def test_sorting_orders_the_extremes_of_every_type(backend, dtype):
    if dtype.is_float:
        info = np.finfo(dtype.numpy)
        extremes = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, info.min, info.max, -info.tiny, 1.5]
    else:
        extremes = [dtype.min, dtype.min + 1, 0, 1, dtype.max - 1, dtype.max]
    given = np.random.default_rng(0).choice(np.array(extremes, dtype.numpy), 600)
    keys, values = ti.field(dtype, 600), ti.field(ti.i32, 600)
    keys.from_numpy(given)
    values.from_numpy(np.arange(600))
    ti.algorithms.parallel_sort(keys, values)
    np.testing.assert_array_equal(values.to_numpy(), np.argsort(given, kind="stable"))


def test_sorting_keeps_floats_that_share_an_exponent(backend):
    keys, values = ti.field(ti.i32, 2), ti.Vector.field(2, ti.types.quant.float(exp=6, frac=8))
    word = ti.BitpackedFields(32).place(values, shared_exponent=True)
    ti.root.dense(ti.i, 2).place(word)
    keys.from_numpy(np.array([1, 0]))
    values.from_numpy(np.array([[1024.0, 512], [1, 0.5]]))
    ti.algorithms.parallel_sort(keys, values)
    assert values.to_numpy().tolist() == [[1, 0.5], [1024, 512]]
