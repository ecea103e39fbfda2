"""Iterative solvers whose matrix is a kernel. Their vectors are fields, and stay where kernels run."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from labkit.base.errors import TaichiRuntimeError, TaichiTypeError
from labkit.base.scalars import f32, f64
from labkit.lang.core.diagnostics import hinted
from labkit.lang.fields import declaring
from labkit.lang.fields.field import Field, MatrixField, ScalarField
from labkit.lang.frontend.intrinsics import grouped
from labkit.lang.kernels.annotations import Template
from labkit.lang.kernels.kernel import Kernel
from labkit.lang.values.functions import cast
from labkit.lang.values.matrix_type import MatrixType

_Real: Any = f64


class LinearOperator:
    """A square matrix, given as a function `matvec_kernel(x, Ax)` that fills the field `Ax`."""

    def __init__(self, matvec_kernel: Callable[[Any, Any], object]) -> None:
        if not callable(matvec_kernel):
            raise TaichiTypeError(f"a `LinearOperator` takes a kernel, not `{type(matvec_kernel).__name__}`")
        self.matvec_kernel = matvec_kernel

    def matvec(self, x: Field, Ax: Field) -> None:
        if x.shape != Ax.shape:
            raise TaichiRuntimeError(f"`x` and `Ax` must have one shape, not {x.shape} and {Ax.shape}")
        self.matvec_kernel(x, Ax)


def _form(field: Field) -> tuple[Any, ...]:
    return field.shape, field.scalar_fields()[0].placement.origin, field.element_shape


@contextmanager
def _work_fields(A: LinearOperator, b: Any, x: Any, count: int) -> Iterator[list[Field]]:
    """Zeroed fields like `x`. The operator keeps them, because new ones would need new kernels."""
    if not hasattr(A, "matvec"):
        raise TaichiTypeError(hinted("`A` must be a `LinearOperator`", "pass `LinearOperator(kernel)`"))
    if not all(isinstance(each, ScalarField | MatrixField) for each in (b, x)):
        raise TaichiTypeError("`b` and `x` must be fields of numbers, vectors or matrices")
    if b.dtype is not x.dtype or x.dtype not in (f32, f64):
        raise TaichiTypeError(f"`b` and `x` must both be of f32 or of f64, not of {b.dtype} and {x.dtype}")
    if _form(b) != _form(x):
        raise TaichiRuntimeError(f"`b` and `x` must have one shape and offset, but they are {b!r} and {x!r}")
    shape, origin, element = form = _form(x)
    kept = vars(A).setdefault("_work_fields", {}).setdefault((x.dtype, form), [])
    kind = MatrixType(element, x.dtype) if element else x.dtype
    kept += [declaring.field(kind, shape, offset=origin or None) for _ in range(count - len(kept))]
    try:
        yield kept[:count]
    finally:
        for field in kept[:count]:
            field.fill(0)


def _has_converged(square: float, tol: float, iteration: int, quiet: bool) -> bool:
    """Whether a residual with this squared norm is small enough."""
    if not quiet:
        print(f"iteration {iteration}: the residual is {math.sqrt(square):e}")
    return square == 0 or math.sqrt(square) < tol


def _can_divide_by(number: float) -> bool:
    return number != 0 and math.isfinite(number)


def MatrixFreeCG(
    A: LinearOperator, b: Field, x: Field, tol: float = 1e-6, maxiter: int = 5000, quiet: bool = True
) -> bool:
    """Solve `A x = b` for a symmetric positive definite `A`, from the guess in `x`.

    Returns whether the norm of the residual fell below `tol`.
    """
    with _work_fields(A, b, x, 3) as (r, p, Ap):
        A.matvec(x, Ap)
        square, beta = _subtract(r, b, 1, Ap), 0.0
        for iteration in range(maxiter):
            if _has_converged(square, tol, iteration, quiet):
                return True
            _turn(p, r, beta, 0, Ap)
            A.matvec(p, Ap)
            if not _can_divide_by(curvature := _dot(p, Ap)):
                return False
            previous, square = square, _advance(x, p, r, Ap, square / curvature)
            beta = square / previous
        return _has_converged(square, tol, maxiter, quiet)


def MatrixFreeBICGSTAB(
    A: LinearOperator, b: Field, x: Field, tol: float = 1e-6, maxiter: int = 5000, quiet: bool = True
) -> bool:
    """As `MatrixFreeCG`, but `A` need not be symmetric or definite."""
    with _work_fields(A, b, x, 5) as (r, p, Ap, shadow, Ar):
        A.matvec(x, Ap)
        square = _subtract(r, b, 1, Ap)
        rho = alpha = omega = 0.0
        for iteration in range(maxiter):
            if _has_converged(square, tol, iteration, quiet):
                return True
            previous, rho = rho, _dot(shadow, r)
            if rho and omega:
                _turn(p, r, rho / previous * alpha / omega, omega, Ap)
            else:  # The first iteration, or a restart after a breakdown.
                rho = _subtract(shadow, r, 0, r)
                _subtract(p, r, 0, r)
            A.matvec(p, Ap)
            if not _can_divide_by(slope := _dot(shadow, Ap)):
                return False
            square = _advance(x, p, r, Ap, alpha := rho / slope)
            A.matvec(r, Ar)
            norm = _dot(Ar, Ar)
            if omega := _dot(Ar, r) / norm if _can_divide_by(norm) else 0.0:
                square = _advance(x, r, r, Ar, omega)
        return _has_converged(square, tol, maxiter, quiet)


def _inner(a: Any, b: Any) -> Any:
    """The product of two cells, in f64 so that the square of a small residual is not zero."""
    product = cast(a, f64) * cast(b, f64)
    return product.sum() if hasattr(product, "sum") else product


@Kernel
def _dot(a: Template, b: Template) -> _Real:
    total = f64(0)
    for at in grouped(a):
        total += _inner(a[at], b[at])
    return total


@Kernel
def _subtract(target: Template, a: Template, factor: _Real, b: Template) -> _Real:
    """Set `target` to `a - factor * b`, and return its squared norm."""
    total = f64(0)
    for at in grouped(target):
        value = a[at] - cast(factor, target.dtype) * b[at]
        target[at] = value
        total += _inner(value, value)
    return total


@Kernel
def _turn(p: Template, r: Template, beta: _Real, omega: _Real, Ap: Template) -> None:
    """Set the next direction of search."""
    for at in grouped(p):
        p[at] = r[at] + cast(beta, p.dtype) * (p[at] - cast(omega, p.dtype) * Ap[at])


@Kernel
def _advance(x: Template, p: Template, r: Template, Ap: Template, step: _Real) -> _Real:
    """Move `x` along `p`, update its residual `r`, and return the squared norm of that."""
    total = f64(0)
    for at in grouped(r):
        x[at] = x[at] + cast(step, r.dtype) * p[at]
        value = r[at] - cast(step, r.dtype) * Ap[at]
        r[at] = value
        total += _inner(value, value)
    return total
