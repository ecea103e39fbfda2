"""`ti.linalg`."""

from labkit.lang.linalg.matrix_free import LinearOperator, MatrixFreeBICGSTAB, MatrixFreeCG
from labkit.lang.linalg.sparse_matrix import SparseMatrix, SparseMatrixBuilder
from labkit.lang.linalg.sparse_solvers import SparseCG, SparseSolver

__all__ = [
    "LinearOperator",
    "MatrixFreeBICGSTAB",
    "MatrixFreeCG",
    "SparseCG",
    "SparseMatrix",
    "SparseMatrixBuilder",
    "SparseSolver",
]
