"""Eigenvalues and eigenvectors of small matrices. Like the decompositions, they never branch."""

from typing import Any

from labkit.base.scalars import DataType
from labkit.lang.linalg import custom_jvp
from labkit.lang.linalg.decompositions import NEGLIGIBLE, PAIRS, SWEEPS, jacobi, normalized, repeated, turn
from labkit.lang.values.arithmetic import cast_scalar
from labkit.lang.values.functions import max, rsqrt, select, sqrt
from labkit.lang.values.matrix import Matrix, Vector


def eig(A: Any, dt: Any = None) -> tuple[Matrix, Matrix]:
    """The eigenvalues and eigenvectors of a real 2 x 2 matrix.

    Each row of the first holds a value's real and imaginary part, the larger value first. Each column
    of the second, which is 4 x 2, holds those parts of the two components of a unit vector.
    """
    a, size, dtype, wanted = normalized("eig", A, dt, sizes=(2,))
    mean, half_gap, discriminant = _invariants(a)
    real, imaginary = sqrt(max(discriminant, 0)), sqrt(max(-discriminant, 0))
    values = Matrix([[mean + real, imaginary], [mean - real, -imaginary]])
    pairs = zip(_real_vectors(a, half_gap, real, dtype), (imaginary, -imaginary), strict=True)
    vectors = [
        select(discriminant < 0, Vector([half_gap, part, a[1, 0], 0]).normalized(), Vector([v.x, 0, v.y, 0]))
        for v, part in pairs
    ]
    return (values * size).cast(wanted), Matrix.cols(vectors).cast(wanted)


def sym_eig(A: Any, dt: Any = None) -> tuple[Matrix, Matrix]:
    """The eigenvalues of a symmetric matrix, and a matrix whose columns are their unit eigenvectors.

    As in Taichi, the values fall in 2 x 2, and rise in 3 x 3.
    """
    a, size, dtype, wanted = normalized("sym_eig", A, dt)
    values, vectors = (_symmetric2 if a.n == 2 else _symmetric3)(a, dtype)
    return custom_jvp.sym_eig(A, (Vector(values) * size).cast(wanted), Matrix.cols(vectors).cast(wanted))


def _invariants(a: Any) -> tuple[Any, Any, Any]:
    """The mean of the eigenvalues, half the difference of the diagonal, and the discriminant."""
    half_gap = (a[0, 0] - a[1, 1]) / 2
    return a.trace() / 2, half_gap, half_gap * half_gap + a[0, 1] * a[1, 0]


def _real_vectors(a: Any, half_gap: Any, root: Any, dtype: DataType) -> list[Any]:
    """The eigenvectors: the first column of `a` less the other eigenvalue, or if that cancels, the second."""
    reach, sign = abs(half_gap) + root, select(a[1, 0] < 0, -1, 1)
    larger = select(half_gap >= 0, Vector([reach, a[1, 0]]), sign * Vector([a[0, 1], reach]))
    smaller = select(half_gap >= 0, sign * Vector([-a[0, 1], reach]), Vector([-reach, a[1, 0]]))
    tiny = cast_scalar(NEGLIGIBLE[dtype], dtype)
    # If one vanishes, the matrix has only the other, or is a multiple of the identity.
    pairs = [(larger, select(smaller.norm_sqr() < tiny, Vector([1, 0]), smaller))]
    pairs.append((smaller, select(larger.norm_sqr() < tiny, Vector([0, 1]), larger)))
    chosen = [select(vector.norm_sqr() < tiny, other, vector) for vector, other in pairs]
    return [vector * rsqrt(vector.norm_sqr()) for vector in chosen]


def _symmetric2(a: Any, dtype: DataType) -> tuple[list[Any], list[Any]]:
    mean, half_gap, discriminant = _invariants(a)
    root = sqrt(max(discriminant, 0))
    return [mean + root, mean - root], _real_vectors(a, half_gap, root, dtype)


def _symmetric3(a: Any, dtype: DataType) -> tuple[list[Any], list[Any]]:
    """Cyclic Jacobi. Each column of `a` is stacked on an eigenvector, since they turn together."""

    def sweep(columns: list[Any]) -> list[Any]:
        for p, q in PAIRS:
            c, s = jacobi(columns[p][p], columns[q][p], columns[q][q], dtype)
            turn(columns, p, q, c, s)
            rows = [Vector(row) for row in Matrix.cols(columns)]
            turn(rows, p, q, c, s)
            columns = [Vector(column) for column in Matrix.cols(rows)]
        return columns

    identity = Matrix.identity(dtype, 3)
    columns = repeated(SWEEPS[dtype], sweep, [Vector([*a[:, j], *identity[:, j]]) for j in range(3)])
    pairs = [Vector([column[j], *column[3:]]) for j, column in enumerate(columns)]
    for p, q in PAIRS:
        swaps = pairs[q][0] < pairs[p][0]
        pairs[p], pairs[q] = select(swaps, pairs[q], pairs[p]), select(swaps, pairs[p], pairs[q])
    return [pair[0] for pair in pairs], [pair[1:] for pair in pairs]
