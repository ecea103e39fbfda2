"""Small linear systems."""

from typing import Any

from labkit.base.errors import TaichiCompilationError
from labkit.lang.linalg.decompositions import working_types
from labkit.lang.values.arithmetic import truediv
from labkit.lang.values.components import describe_shape
from labkit.lang.values.functions import select
from labkit.lang.values.matrix import Vector, as_matrix


def solve(A: Any, b: Any, dt: Any = None) -> Any:
    """The `x` with `A @ x == b`, for 2 or 3 unknowns, by elimination with partial pivoting."""
    A, b = as_matrix(A), as_matrix(b)
    n = A.n
    if A.shape not in ((2, 2), (3, 3)) or b.shape != (n,):
        given = f"{describe_shape(A.shape)} and {describe_shape(b.shape)}"
        raise TaichiCompilationError(f"`ti.solve` takes a system of 2 or 3 unknowns, not {given}")
    dtype, wanted = working_types([*A.entries, *b.entries], dt)
    rows = [Vector([*row, last], dtype) for row, last in zip(A, b, strict=True)]
    for k in range(n):
        for i in range(k + 1, n):
            swaps = abs(rows[i][k]) > abs(rows[k][k])
            rows[k], rows[i] = select(swaps, rows[i], rows[k]), select(swaps, rows[k], rows[i])
        for i in range(k + 1, n):
            rows[i] = rows[i] - rows[k] * truediv(rows[i][k], rows[k][k])
    x: dict[int, Any] = {}
    for k in reversed(range(n)):
        x[k] = truediv(rows[k][n] - sum(rows[k][j] * x[j] for j in x), rows[k][k])
    return Vector([x[k] for k in range(n)], wanted)
