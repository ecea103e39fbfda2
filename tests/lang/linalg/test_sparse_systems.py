import numpy as np
import pytest
import scipy.io
import scipy.sparse
from labkit.linalg import LinearOperator, SparseMatrix, SparseMatrixBuilder, SparseSolver

import labkit as ti
from labkit.profiling import Experiment
from tests.compiler.stages import Launch

Builder, Array = ti.types.sparse_matrix_builder(), ti.types.ndarray()
LOPSIDED = np.array([[2.5, -0.5, 0], [-1, 2.5, -0.5], [0, -1, 2.5]])


@ti.func
def couple(A: Builder, i, j, value):
    A[i, j] += value


@ti.func
def decouple(A, at, value):
    A[at] -= value


@ti.kernel
def assemble(A: Builder, indices: Array, values: Array):
    for k in values:
        if k % 3:
            couple(A, indices[k, 0], indices[k, 1], values[k])
        else:
            decouple(A, ti.Vector([indices[k, 0], indices[k, 1]]), -values[k])


def sparse(dense, dtype=np.float32):
    return SparseMatrix(sm=scipy.sparse.csr_array(np.array(dense, dtype)))


def test_a_builder_that_is_filled_again_sums_the_new_triplets():
    rng, builder = np.random.default_rng(0), SparseMatrixBuilder(7, 9, 40)
    first, second = rng.integers(0, (7, 9), (2, 40, 2))
    for indices in (first, first, first, second, second, second[:0], second[:0]):
        values, expected = rng.integers(-1, 2, len(indices)).astype(np.float32), np.zeros((7, 9))
        assemble(builder, indices, values)
        np.add.at(expected, tuple(indices.T), values)
        matrix = builder.build()
        np.testing.assert_array_equal(matrix.matrix.toarray(), expected)
        matrix[0, 0] = matrix[6, 8] = 99  # The builder must not see that.


@pytest.mark.parametrize("threads", [None, 2])
def test_assembly_takes_one_thread_unless_it_asks_for_more(threads):
    @ti.kernel
    def fill(A: Builder):
        ti.loop_config(parallelize=threads)
        for k in range(50_000):
            A[k % 2, 0] += 1

    builder = SparseMatrixBuilder(2, 1, 50_000)
    launch = Launch(fill, builder)
    assert ("runs on one thread" in launch.notes) == ("threads=1" in launch.ir("tasks")) == (not threads)
    assert builder.build().matrix.toarray().tolist() == [[25_000], [25_000]]


@pytest.mark.parametrize("dtype", [ti.f32, ti.f64])
def test_parallel_assembly_adds_duplicates_and_build_empties_the_builder(backend, dtype):
    rng, count = np.random.default_rng(0), 50_000 if backend == "cpu" else 200
    indices, values = rng.integers(0, (7, 9), (count, 2)), rng.integers(-9, 9, count).astype(dtype.numpy)
    np.add.at(want := np.zeros((7, 9)), tuple(indices.T), values)
    builder = SparseMatrixBuilder(7, 9, max_num_triplets=2 * count, dtype=dtype)
    assemble(builder, indices, values)
    assemble(builder, indices, values)
    A = builder.build()
    assert A.dtype is dtype and np.array_equal(A.matrix.toarray(), 2 * want)
    assert builder.build().matrix.nnz == 0


def test_a_full_builder_and_an_index_out_of_range_raise(backend):
    builder, ones = SparseMatrixBuilder(2, 3, max_num_triplets=4), np.ones(40, np.float32)
    with pytest.raises(IndexError, match="`A` is full: it has room for 4 triplets"):
        assemble(builder, np.zeros((40, 2), int), ones)
        ti.sync()
    with pytest.raises(IndexError, match="lost entries"):
        builder.build()
    for row, column in [(2, 0), (0, 3), (-1, 0), (1 << 32, 0)]:
        with pytest.raises(
            IndexError, match=rf"`A\[{row}, {column}\]` is out of range: its shape is \(2, 3\)"
        ):
            assemble(builder, np.array([[row, column]]), ones[:1])
            ti.sync()
    assert builder.build().matrix.nnz == 0


def test_a_builder_is_only_added_to():
    @ti.kernel
    def store(A: Builder):
        A[0, 0] = 1

    @ti.kernel
    def scale(A: Builder):
        A[0, 0] *= 2

    for kernel in (store, scale):
        with pytest.raises(ti.TaichiTypeError, match="takes only `\\+=` and `-=`"):
            kernel(SparseMatrixBuilder(2, 2, 4))
    with pytest.raises(ti.TaichiRuntimeTypeError, match="not `SparseMatrix`"):
        store(SparseMatrix(2, 2))
    for bad in [{"num_rows": 0}, {"max_num_triplets": -1}, {"dtype": ti.i32}, {"storage_format": "csr"}]:
        with pytest.raises(ti.TaichiRuntimeError):
            SparseMatrixBuilder(**{"num_rows": 2, **bad})


def test_a_derivative_through_a_solver_raises():
    k, u, loss = (ti.field(ti.f32, shape, needs_grad=True) for shape in (1, 1, ()))

    @ti.kernel
    def stiffness(A: Builder):
        A[0, 0] += k[0] + 1

    @ti.kernel
    def measure():
        loss[None] += u[0]

    builder = SparseMatrixBuilder(1, 1, 1)
    with pytest.raises(ti.TaichiRuntimeError, match="cannot differentiate"), ti.ad.Tape(loss):
        stiffness(builder)
        u.from_numpy(builder.build() @ np.ones(1))
        measure()


def test_operators():
    a, b = LOPSIDED, np.arange(9.0).reshape(3, 3)
    A, B = sparse(a), sparse(b)
    pairs = [(A + B, a + b), (A - B, a - b), (A * B, a * b), (A @ B, a @ b), (A.transpose(), a.T), (-A, -a)]
    for got, want in [*pairs, (2 * A, 2 * a), (A * 2.0, 2 * a), (np.float64(2) * A, 2 * a)]:
        assert got.dtype is ti.f32 and np.array_equal(got.matrix.toarray(), want)
    alias, transposed = A, A.transpose()
    A += B
    A -= 2 * B
    transposed[0, 0] = 7
    assert np.array_equal(alias.matrix.toarray(), a - b) and transposed[0, 0] == 7
    for mistake in [lambda: A + SparseMatrix(2), lambda: A @ SparseMatrix(2), lambda: A @ np.ones(4)]:
        with pytest.raises(ti.TaichiRuntimeError, match="shape"):
            mistake()
    with pytest.raises(IndexError):
        A[-1, 0]


def test_products_with_each_kind_of_vector():
    field, array = ti.field(ti.f32, 3), ti.ndarray(ti.f32, 3)
    field.fill(1), array.fill(1)
    products = [sparse(LOPSIDED) @ each for each in (field, np.ones(3), array)]
    assert list(map(type, products)) == [np.ndarray, np.ndarray, ti.ScalarNdarray]
    assert all(np.asarray(each).tolist() == [2, 1, 1.5] for each in products)


def test_text_files_and_triplet_arrays(tmp_path, capsys):
    builder, A = SparseMatrixBuilder(2, 3, 5), SparseMatrix(n=2, m=3)
    assemble(builder, np.array([[1, 2]]), np.array([0.5], np.float32))
    builder.print_triplets()
    assert capsys.readouterr().out == "n=2, m=3, num_triplets=1 (max=5)\n[1, 2] = 0.5\n"
    (triplets := ti.Vector.ndarray(3, ti.f32, 3)).from_numpy(np.array([[0, 1, 2.5], [1, 2, 3], [1, 2, 1]]))
    A.build_from_ndarray(triplets)
    assert str(A) == "[  0, 2.5,   0]\n[  0,   0,   4]"
    A.mmwrite(tmp_path / "a.mtx")
    assert scipy.io.mmread(tmp_path / "a.mtx").toarray().tolist() == [[0, 2.5, 0], [0, 0, 4]]
    with pytest.raises(IndexError, match="no index"):
        A.build_from_ndarray(np.array([2, 0, 1.0]))


@pytest.mark.parametrize("ordering", ["AMD", "COLAMD"])
@pytest.mark.parametrize("kind", ["LLT", "LDLT", "LU"])
def test_direct_solvers(kind, ordering):
    solver, b = SparseSolver(solver_type=kind, ordering=ordering), np.array([1.0, 2, 3])
    with pytest.raises(ti.TaichiRuntimeError, match="no matrix"):
        solver.solve(b)
    meant = LOPSIDED if kind == "LU" else np.tril(LOPSIDED) + np.tril(LOPSIDED, -1).T
    for sign in (1, -1):
        solver.analyze_pattern(A := sparse(sign * LOPSIDED))
        solver.factorize(A)
        np.testing.assert_allclose(solver.solve(b), np.linalg.solve(sign * meant, b), rtol=1e-6)
        assert solver.info() is (sign == 1 or kind != "LLT")
    solver.compute(sparse([[0, 1], [1, 0]]))
    assert solver.solve(b[:2]).tolist() == [2, 1] and solver.info() is (kind != "LLT")
    for singular in (np.zeros((3, 3)), np.ones((3, 3)), np.diag([1, np.nan, 1])):
        solver.compute(sparse(singular))
        with pytest.warns(RuntimeWarning, match="singular"):
            assert np.isnan(solver.solve(b)).all() and not solver.info()


def test_sparse_cg_says_whether_it_converged():
    a = LOPSIDED + LOPSIDED.T
    for b in (np.array([1.0, 2, 3]), np.array([1e-8, 2e-8, 3e-8]), np.zeros(3)):
        x, has_converged = ti.linalg.SparseCG(sparse(a), b, max_iter=3).solve()
        np.testing.assert_allclose(x, np.linalg.solve(a, b), rtol=1e-6)
        assert has_converged
    assert not ti.linalg.SparseCG(sparse(a), np.arange(3.0), np.zeros(3), max_iter=1).solve()[1]


@pytest.mark.parametrize(
    ("solve", "wind"), [(ti.linalg.MatrixFreeCG, 0), (ti.linalg.MatrixFreeBICGSTAB, 0.5)]
)
@pytest.mark.parametrize(("arch", "element"), [("cpu", ti.f32), ("cuda", ti.types.vector(2, ti.f64))])
def test_matrix_free_solvers(solve, wind, arch, element, request):
    request.getfixturevalue("cuda" if arch == "cuda" else "fresh_config")

    @ti.kernel
    def diffuse(x: ti.template(), Ax: ti.template()):
        for i in x:
            Ax[i] = 3 * x[i] - (1 + wind) * x[i - 1] - x[i + 1]

    n, A = 20, LinearOperator(diffuse)
    b, x = (ti.field(element, n, offset=-4) for _ in range(2))
    b.from_numpy(values := np.random.default_rng(0).normal(size=b.to_numpy().shape))
    assert not solve(A, b, x, maxiter=1)
    assert solve(A, b, x)
    dense = 3 * np.eye(n) - (1 + wind) * np.eye(n, k=-1) - np.eye(n, k=1)
    np.testing.assert_allclose(x.to_numpy(), np.linalg.solve(dense, values), atol=1e-5)
    assert not solve(LinearOperator(lambda x, Ax: None), b, x) and np.isfinite(x.to_numpy()).all()
    with pytest.raises(ti.TaichiRuntimeError, match="one shape"):
        solve(A, b, ti.field(element, n))


def test_a_sparse_grid_and_its_usage(backend):
    grid = ti.sparse.grid({"mass": ti.f32, "at": ti.math.vec2}, shape=(10, 5))
    assert ti.sparse.usage(grid) == 0
    grid[1, 2].mass = grid[9, 4].mass = 1
    assert grid.shape == (10, 5) and ti.sparse.usage(grid) == 0.04


def test_the_lab_compares_a_builder_by_its_matrix_and_restores_it():
    builder = SparseMatrixBuilder(3, 3, max_num_triplets=3)

    def filling(order=1, value=1.0):
        indices = np.array([[0, 0], [1, 2], [2, 1]])[::order].copy()
        return lambda: assemble(builder, indices, np.full(3, value, np.float32))

    lab = Experiment(filling)
    lab.run(order=-1)
    lab.run(value=2.0)
    assert lab.results.matches.tolist() == [True, True, False] and builder.count() == 3
