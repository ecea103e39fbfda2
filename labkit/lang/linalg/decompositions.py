"""The singular value and polar decompositions of 2 x 2 and 3 x 3 matrices.

They choose with `select` and never branch, so that the lanes of a vector stay together.
"""

from collections.abc import Callable
from typing import Any

from labkit.base.errors import TaichiCompilationError
from labkit.base.scalars import DataType, f32, f64, i32
from labkit.lang.core import tracing
from labkit.lang.linalg import custom_jvp
from labkit.lang.values import dtypes
from labkit.lang.values.arithmetic import cast_scalar, common_type
from labkit.lang.values.components import describe_shape
from labkit.lang.values.functions import rsqrt, select, sqrt
from labkit.lang.values.matrix import Matrix, Vector, as_matrix
from labkit.lang.values.references import Local, MatrixReference

PAIRS = ((0, 1), (0, 2), (1, 2))
SWEEPS = {f32: 4, f64: 5}
# The matrix is scaled to entries of at most 1. Squares below this are taken as zero.
NEGLIGIBLE = {f32: 1e-30, f64: 1e-280}


def svd(A: Any, dt: Any = None) -> tuple[Matrix, Matrix, Matrix]:
    """`U, S, V` with `A = U @ S @ V.transpose()`. The diagonal of `S` falls in size, and `V` is a rotation.

    In 3 x 3, `U` is a rotation too, and the last singular value has the sign of the determinant.
    In 2 x 2, the singular values are never negative, and `U` reflects if `A` does.
    """
    a, size, dtype, wanted = normalized("svd", A, dt)
    u, values, v = (_svd2 if a.n == 2 else _svd3)(a, dtype)
    s = Matrix([[value * size if i == j else 0 for j in range(a.n)] for i, value in enumerate(values)])
    return custom_jvp.svd(A, u.cast(wanted), s.cast(wanted), v.cast(wanted))


def polar_decompose(A: Any, dt: Any = None) -> tuple[Matrix, Matrix]:
    """`R, S` with `A = R @ S` and `S` symmetric. `R` is a rotation, or in 2 x 2 reflects if `A` does."""
    a, size, dtype, wanted = normalized("polar_decompose", A, dt)
    if a.n == 2:
        r, s = _polar2(a, dtype)
    else:
        u, values, v = _svd3(a, dtype)
        r, s = u @ v.transpose(), (v * Matrix([values] * 3)) @ v.transpose()
    return custom_jvp.polar(A, r.cast(wanted), (s * size).cast(wanted))


def normalized(
    name: str, matrix: Any, dt: Any, sizes: tuple[int, ...] = (2, 3)
) -> tuple[Any, Any, DataType, DataType]:
    """The matrix over its largest entry, that entry, the type to compute in, and the type of the results."""
    matrix = as_matrix(matrix)
    if matrix.shape not in [(n, n) for n in sizes]:
        allowed = " or ".join(f"{n} x {n}" for n in sizes)
        raise TaichiCompilationError(
            f"`ti.{name}` takes a {allowed} matrix, not {describe_shape(matrix.shape)}"
        )
    dtype, wanted = working_types(matrix.entries, dt)
    matrix = matrix.cast(dtype)
    size = abs(matrix).max()
    return matrix / select(size == 0, 1, size), size, dtype, wanted


def working_types(entries: list[Any], dt: Any) -> tuple[DataType, DataType]:
    """The type to compute in, and that of the results."""
    wanted = common_type(entries) if dt is None else dtypes.resolve(dt)
    wanted = wanted if wanted.is_float else dtypes.resolve(float)
    return f64 if wanted is f64 or tracing.active.get() is None else f32, wanted


def _direction(x: Any, y: Any, dtype: DataType) -> tuple[Any, Any]:
    """The cosine and sine of the angle of (x, y), or of no angle if that is too short."""
    square = x * x + y * y
    vanishes = square < cast_scalar(NEGLIGIBLE[dtype], dtype)
    scale = rsqrt(square)
    return select(vanishes, 1, x * scale), select(vanishes, 0, y * scale)


def jacobi(first: Any, off_diagonal: Any, second: Any, dtype: DataType) -> tuple[Any, Any]:
    """The cosine and sine of the smallest rotation that makes a symmetric 2 x 2 matrix diagonal."""
    gap, twice = second - first, 2 * off_diagonal
    return _direction(abs(gap) + sqrt(gap * gap + twice * twice), select(gap < 0, -twice, twice), dtype)


def _polar2(a: Any, dtype: DataType) -> tuple[Matrix, Matrix]:
    sign = select(a.determinant() < 0, -1, 1)
    c, s = _direction(a[0, 0] + sign * a[1, 1], a[1, 0] - sign * a[0, 1], dtype)
    r = Matrix([[c, -sign * s], [s, sign * c]])
    stretch = r.transpose() @ a
    return r, (stretch + stretch.transpose()) / 2


def _svd2(a: Any, dtype: DataType) -> tuple[Matrix, list[Any], Matrix]:
    r, stretch = _polar2(a, dtype)
    c, s = jacobi(stretch[0, 0], stretch[0, 1], stretch[1, 1], dtype)
    shift = s / c * stretch[0, 1]
    first, second = abs(stretch[0, 0] - shift), abs(stretch[1, 1] + shift)
    swaps = first < second
    v = select(swaps, Matrix([[-s, c], [-c, -s]]), Matrix([[c, s], [-s, c]]))
    return r @ v, [select(swaps, second, first), select(swaps, first, second)], v


def turn(vectors: list[Any], p: int, q: int, c: Any, s: Any) -> None:
    vectors[p], vectors[q] = c * vectors[p] - s * vectors[q], s * vectors[p] + c * vectors[q]


def repeated(count: int, step: Callable[[list[Any]], list[Any]], state: list[Any]) -> list[Any]:
    """Apply `step` to a list of vectors several times. In a kernel this is a loop, to keep the code small."""
    trace = tracing.active.get()
    if trace is None:
        for _ in range(count):
            state = step(state)
        return state
    variables = [MatrixReference(v.shape, [Local("column", entry.op) for entry in v]) for v in state]
    with trace.b.for_(trace.b.const(0, i32), trace.b.const(count, i32)):
        for variable, value in zip(variables, step([v.load() for v in variables]), strict=True):
            variable.store(value)
    return [variable.load() for variable in variables]


def _svd3(a: Any, dtype: DataType) -> tuple[Matrix, list[Any], Matrix]:
    """One-sided Jacobi makes the columns of `A @ V` orthogonal, and Givens rotations then take out `U`."""

    def sweep(columns: list[Any]) -> list[Any]:
        for p, q in PAIRS:
            first, second = columns[p][:3], columns[q][:3]
            turn(columns, p, q, *jacobi(first.norm_sqr(), first.dot(second), second.norm_sqr(), dtype))
        return columns

    identity = Matrix.identity(dtype, 3)
    # Each column of A is stacked on that of V, since they turn together.
    columns = repeated(SWEEPS[dtype], sweep, [Vector([*a[:, j], *identity[:, j]]) for j in range(3)])
    for p, q in PAIRS:
        swaps = columns[p][:3].norm_sqr() < columns[q][:3].norm_sqr()
        columns[p], columns[q] = select(swaps, columns[q], columns[p]), select(swaps, -columns[p], columns[q])
    stacked = Matrix.cols(columns)
    # Likewise each row of A @ V is followed by that of the transpose of U.
    rows = [Vector([*stacked[i, :], *identity[i, :]]) for i in range(3)]
    for p, q in PAIRS:
        c, s = _direction(rows[p][p], rows[q][p], dtype)
        turn(rows, p, q, c, -s)
    return Matrix.cols([row[3:] for row in rows]), [rows[i][i] for i in range(3)], stacked[3:, :]
