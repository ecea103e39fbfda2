"""Solvers for a `SparseMatrix`. They run in SciPy, on the host and in f64."""

import warnings
from contextlib import suppress
from typing import Any

import numpy as np

from labkit.base.errors import TaichiRuntimeError
from labkit.base.scalars import f32
from labkit.lang.core.diagnostics import also, hinted
from labkit.lang.linalg.sparse_matrix import (
    MismatchError,
    SparseMatrix,
    as_vector,
    real_type,
    scipy_module,
    vector_like,
)

_SOLVER_TYPES = ("LLT", "LDLT", "LU")
_ORDERINGS = {"AMD": "MMD_AT_PLUS_A", "COLAMD": "COLAMD"}  # SuperLU's names.


def _square(matrix: Any) -> Any:
    """The SciPy matrix of a system, in f64."""
    if not isinstance(matrix, SparseMatrix):
        problem = f"a solver takes a `SparseMatrix`, not `{type(matrix).__name__}`"
        raise also(TaichiRuntimeError, TypeError)(hinted(problem, "a builder's `build` gives one"))
    if matrix.n != matrix.m:
        raise MismatchError(f"a solver takes a square matrix, not one of shape {matrix.shape}")
    return matrix.matrix.astype(np.float64)


def _mirrored(matrix: Any) -> Any:
    """The symmetric matrix with this lower triangle. `scipy.sparse.tril` takes several times as long."""
    rows = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
    halves = np.where(
        matrix.indices < rows, matrix.data, np.where(matrix.indices == rows, matrix.data / 2, 0)
    )
    lower = scipy_module().csr_array((halves, matrix.indices, matrix.indptr), matrix.shape)
    return lower + lower.T


class SparseSolver:
    """A direct solver. "LLT" and "LDLT" read only the lower triangle of a symmetric matrix.

    SciPy has no sparse Cholesky factorization. Those two are SuperLU with its pivots on the diagonal, whose
    U is then D times the transpose of L.
    """

    def __init__(self, dtype: Any = f32, solver_type: str = "LLT", ordering: str = "AMD") -> None:
        if solver_type not in _SOLVER_TYPES:
            raise MismatchError(f"`solver_type` is 'LLT', 'LDLT' or 'LU', not {solver_type!r}")
        if ordering not in _ORDERINGS:
            raise MismatchError(f"`ordering` is 'AMD' or 'COLAMD', not {ordering!r}")
        self.dtype, self.solver_type, self.ordering = real_type(dtype), solver_type, ordering
        self._size: int | None = None
        self._factors: Any = None

    def analyze_pattern(self, sparse_matrix: SparseMatrix) -> None:
        """Check the matrix. SuperLU orders it anew in each `factorize`, so its pattern may change."""
        _square(sparse_matrix)

    def factorize(self, sparse_matrix: SparseMatrix) -> None:
        matrix, is_symmetric = _square(sparse_matrix), self.solver_type != "LU"
        if is_symmetric:
            matrix = _mirrored(matrix)
        self._size, self._factors = sparse_matrix.n, None
        # SuperLU may crash on a matrix whose pattern alone makes it singular.
        is_full = (
            matrix.diagonal().all() or scipy_module("sparse.csgraph").structural_rank(matrix) == self._size
        )
        if is_full and np.isfinite(matrix.data).all():
            with suppress(RuntimeError):  # It is singular.
                self._factors = scipy_module("sparse.linalg").splu(
                    matrix.T if is_symmetric else matrix.tocsc(),
                    permc_spec=_ORDERINGS[self.ordering],
                    diag_pivot_thresh=0.0 if is_symmetric else 1.0,
                    options={"SymmetricMode": is_symmetric},
                )

    compute = factorize

    def solve(self, b: Any) -> Any:
        """The x of `A @ x == b`: an ndarray if `b` is one, and otherwise a NumPy array."""
        if self._size is None:
            raise TaichiRuntimeError(
                hinted("this solver has no matrix", "call `compute` or `factorize` first")
            )
        values = as_vector(b, self._size)
        if self._factors is None:  # Programs ask `info` after `solve`, so this must not raise.
            problem = "the matrix is singular or not finite, so the solution is NaN and `info()` is False"
            warnings.warn(problem, RuntimeWarning, stacklevel=2)
            return vector_like(b, np.full_like(values, np.nan), self.dtype)
        return vector_like(b, self._factors.solve(values), self.dtype)

    def info(self) -> bool:
        """Whether the factorization succeeded. For "LLT" the matrix must be positive definite."""
        if (factors := self._factors) is None or self.solver_type != "LLT":
            return factors is not None
        return bool(np.array_equal(factors.perm_r, factors.perm_c) and (factors.U.diagonal() > 0).all())


class SparseCG:
    """Conjugate gradients with a Jacobi preconditioner. As in Taichi, `atol` is relative to `b`."""

    def __init__(
        self, A: SparseMatrix, b: Any, x0: Any = None, max_iter: int = 50, atol: float = 1e-6
    ) -> None:
        _square(A)
        self.A, self.b, self.x0, self.max_iter, self.atol = A, b, x0, max_iter, atol

    def solve(self) -> tuple[Any, bool]:
        """The solution as a NumPy array, and whether it has converged."""
        matrix, b = _square(self.A), as_vector(self.b, self.A.n)
        x0 = None if self.x0 is None else as_vector(self.x0, self.A.n)
        diagonal = matrix.diagonal()
        jacobi = scipy_module().diags_array(1 / np.where(diagonal == 0, 1, diagonal))
        with np.errstate(all="ignore"):
            x, _ = scipy_module("sparse.linalg").cg(
                matrix, b, x0, rtol=self.atol, maxiter=self.max_iter, M=jacobi
            )
            has_converged = np.linalg.norm(b - matrix @ x) <= self.atol * np.linalg.norm(b)
        return vector_like(None, x, self.A.dtype), bool(has_converged)
