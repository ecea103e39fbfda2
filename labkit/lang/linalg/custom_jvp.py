"""Gives the decompositions their derivatives.

The iterations that find singular values have useless derivatives just where simulations start, at the
identity. So each result is given the derivative of a proxy, which is linear in the matrix.
"""

from collections.abc import Sequence
from typing import Any

from labkit.compiler.autodiff.markers import CustomJVP, SingularValue, SingularVector
from labkit.compiler.autodiff.prepare import MarkingBuilder
from labkit.lang.core import tracing
from labkit.lang.values.arithmetic import Expr, to_op
from labkit.lang.values.functions import max, min, select
from labkit.lang.values.matrix import Matrix, as_matrix, assemble

_LEAST_GAP = {16: 2.0**-5, 32: 2.0**-11, 64: 2.0**-26}
"""By the bits of a float, the square root of its precision. A smaller gap would magnify rounding more."""


def _is_differentiating() -> bool:
    trace = tracing.active.get()
    return trace is not None and isinstance(trace.b, MarkingBuilder)


def _mark(kind: Any, value: Any, *others: Any) -> Expr:
    op = to_op(value)
    return Expr(tracing.current().b.emit(kind(op.dtype, (op, *map(to_op, others)))))


def _constant(matrix: Matrix) -> Any:
    return assemble(matrix.shape, [_mark(CustomJVP, entry) for entry in matrix.entries])


def _steered(matrix: Matrix, proxy: Matrix) -> Any:
    pairs = zip(matrix.entries, proxy.entries, strict=True)
    return assemble(
        matrix.shape, [_mark(CustomJVP, value, Expr(to_op(new, value.dtype))) for value, new in pairs]
    )


def _antisymmetric(n: int, entry: Any) -> Matrix:
    above = {(i, j): entry(i, j) for i in range(n) for j in range(i + 1, n)}
    return Matrix(
        [[above[i, j] if i < j else -above[j, i] if j < i else 0 for j in range(n)] for i in range(n)]
    )


def _least_gap(size: Any) -> Any:
    return select(size == 0, 1, size) * _LEAST_GAP[size.dtype.bits]


def _apart(rising: Sequence[Any], size: Any) -> list[Any]:
    """The values, each at least a small share of `size` above the one before."""
    gap, apart = _least_gap(size), [rising[0]]
    for value in rising[1:]:
        apart.append(max(value, apart[-1] + gap))
    return apart


def _singular_values(
    exact: Sequence[Any], apart: Sequence[Any], p: Matrix, ranks: Sequence[Any]
) -> list[Expr]:
    """The values, with the derivatives of `p`'s diagonal. Two tie if their `ranks` nearly do."""
    values, size = [], max(*map(abs, exact))
    for i, value in enumerate(exact):
        gap = min(*(abs(ranks[i] - other) for j, other in enumerate(ranks) if j != i))
        values.append(
            _mark(SingularValue, _mark(CustomJVP, value, p[i, i]), apart[i] - value, gap < _least_gap(size))
        )
    return values


def _vectors(matrix: Matrix, proxy: Matrix, values: Sequence[Expr]) -> Any:
    """The singular vectors, one column for each of `values`, with the derivatives of `proxy`."""
    entries = enumerate(_steered(matrix, proxy).entries)
    return assemble(
        matrix.shape, [_mark(SingularVector, each, values[at % matrix.m], values[0]) for at, each in entries]
    )


def svd(a: Any, u: Matrix, s: Matrix, v: Matrix) -> tuple[Matrix, Matrix, Matrix]:
    """At equal singular values, `U` and `V` have no derivatives, though `U @ f(S) @ V.transpose()` has.

    Its gradient is the limit from distinct values. So those of `U` and `V` are taken at values that are
    shifted apart, and `compiler/autodiff/ties.py` does the rest.
    """
    if not _is_differentiating():
        return u, s, v
    n, u0, v0 = u.n, _constant(u), _constant(v)
    exact = [_mark(CustomJVP, s[i, i]) for i in range(n)]
    rising = [abs(value) for value in reversed(exact)]
    apart = _apart(rising, exact[0])
    keeps_sum = select(exact[0] == 0, 1, sum(rising) / sum(apart))
    sigma = [select(old < 0, -new, new) * keeps_sum for old, new in zip(exact, reversed(apart), strict=True)]
    p = u0.transpose() @ as_matrix(a) @ v0
    both = _antisymmetric(n, lambda i, j: (p[i, j] + p[j, i]) * (0.5 / (sigma[j] - sigma[i])))
    between = _antisymmetric(n, lambda i, j: (p[i, j] - p[j, i]) * (0.5 / (sigma[j] + sigma[i])))
    values = _singular_values(exact, sigma, p, rising[::-1])
    u, v = _vectors(u, u0 @ (both + between), values), _vectors(v, v0 @ (both - between), values)
    return u, Matrix([[values[i] if i == j else s[i, j] for j in range(n)] for i in range(n)]), v


def polar(a: Any, r: Matrix, s: Matrix) -> tuple[Matrix, Matrix]:
    """`R` turns by the `w` for which `(trace(S) I - S) w` is the axis of `R.T dA - dA.T R`.

    The closed form for 2 x 2 needs no rule.
    """
    if not _is_differentiating() or r.n == 2:
        return r, s
    a, r0, s0 = as_matrix(a), _constant(r), _constant(s)
    p = r0.transpose() @ a
    axis = assemble((3,), [p[2, 1] - p[1, 2], p[0, 2] - p[2, 0], p[1, 0] - p[0, 1]])
    x, y, z = (Matrix.diag(3, s0.trace()) - s0).inverse() @ axis
    turn = Matrix([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    stretch = p - turn @ s0
    return _steered(r, r0 @ turn), _steered(s, (stretch + stretch.transpose()) / 2)


def sym_eig(a: Any, values: Matrix, vectors: Matrix) -> tuple[Matrix, Matrix]:
    """As `svd`. The matrix is taken to stay symmetric, so its gradient is symmetric too."""
    if not _is_differentiating():
        return values, vectors
    a, n, q = as_matrix(a), vectors.n, _constant(vectors)
    exact, direction = _constant(values), -1 if n == 2 else 1  # In 2 x 2 the values fall.
    apart = assemble((n,), _apart(list(exact)[::direction], abs(exact).max())[::direction])
    apart -= (apart - exact).sum() / n
    p = q.transpose() @ (a + a.transpose()) @ q / 2
    eigenvalues = _singular_values(list(exact), list(apart), p, list(exact))
    turn = _antisymmetric(n, lambda i, j: p[i, j] * (1 / (apart[j] - apart[i])))
    return assemble((n,), eigenvalues), _vectors(vectors, q @ turn, eigenvalues)
