"""Under `debug=True`, a kernel prints a notice where an integer operator overflows, and goes on."""

import ast
from typing import Any

from labkit.lang.core import tracing
from labkit.lang.values import arithmetic
from labkit.lang.values.arithmetic import Expr, to_op
from labkit.lang.values.matrix import Matrix, elementwise


def _sum_overflows(a: Expr, b: Expr, result: Expr) -> Any:
    return (a ^ result) & (b ^ result) < 0 if result.dtype.is_signed else result < a


def _difference_overflows(a: Expr, b: Expr, result: Expr) -> Any:
    return (a ^ b) & (a ^ result) < 0 if result.dtype.is_signed else a < b


def _product_overflows(a: Expr, b: Expr, result: Expr) -> Any:
    """Dividing does not give the other factor back. By -1, the division would overflow too."""
    dtype = result.dtype
    zero, one, least = (Expr(to_op(number, dtype)) for number in (0, 1, dtype.min))
    negates = (a == ~zero) & dtype.is_signed
    divisor = arithmetic.select((a == zero) | negates, one, a)
    differs = arithmetic.emit("truncdiv", dtype, result, divisor) != b
    return arithmetic.select(negates, b == least, (a != zero) & differs)


def _shift_overflows(a: Expr, b: Expr, result: Expr) -> Any:
    return result >> b != a


_TESTS = {
    ast.Add: ("Addition", _sum_overflows),
    ast.Sub: ("Subtraction", _difference_overflows),
    ast.Mult: ("Multiplication", _product_overflows),
    ast.LShift: ("Shift left", _shift_overflows),
}


def report(operator: ast.operator, left: Any, right: Any, result: Any) -> None:
    """Add the test for one operator of the user's, whose `result` is made already."""
    if type(operator) not in _TESTS or not isinstance(result, Expr | Matrix):
        return
    (name, overflows), builder = _TESTS[type(operator)], tracing.current().b
    notice = f"{name} overflow detected"

    def test(a: Any, b: Any, entry: Any) -> None:
        if type(entry) is Expr and not entry.dtype.is_float:
            with builder.if_(overflows(Expr(to_op(a, entry.dtype)), Expr(to_op(b, entry.dtype)), entry).op):
                builder.print(((builder.span.annotate(notice) if builder.span else notice) + "\n",))

    elementwise(test, left, right, result)
