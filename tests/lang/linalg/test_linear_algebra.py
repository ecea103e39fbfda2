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
