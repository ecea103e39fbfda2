"""Run-time scalars, and how Python numbers turn into them."""

from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any, NoReturn

from labkit.compiler.ir.ops import Op
from labkit.lang import tracing
from labkit.lang.diagnostics import hinted
from labkit.lang.values import dtypes
from labkit.types.errors import TaichiTypeError
from labkit.types.scalars import DataType, promote, u1

Method = Callable[[Any, Any], Any]


def _forward(name: str) -> Method:
    return lambda self, other: self.operate(name, self, other)


def _both(name: str) -> tuple[Method, Method]:
    return _forward(name), lambda self, other: self.operate(name, other, self)


class Operators:
    """Python's operators, each passed to `operate` under the name of its function in `arithmetic`."""

    __slots__ = ()
    __array_priority__ = 100

    def operate(self, name: str, *operands: Any) -> Any:
        raise NotImplementedError

    __add__, __radd__ = _both("add")
    __sub__, __rsub__ = _both("sub")
    __mul__, __rmul__ = _both("mul")
    __truediv__, __rtruediv__ = _both("truediv")
    __floordiv__, __rfloordiv__ = _both("floordiv")
    __mod__, __rmod__ = _both("mod")
    __pow__, __rpow__ = _both("power")
    __lshift__, __rlshift__ = _both("shift_left")
    __rshift__, __rrshift__ = _both("shift_right")
    __and__, __rand__ = _both("bit_and")
    __or__, __ror__ = _both("bit_or")
    __xor__, __rxor__ = _both("bit_xor")
    __lt__, __gt__ = _both("less")
    __le__, __ge__ = _both("less_equal")
    __eq__ = _forward("equal")
    __ne__ = _forward("not_equal")
    __hash__ = object.__hash__

    def __neg__(self) -> Any:
        return self.operate("negate", self)

    def __pos__(self) -> Any:
        return self

    def __abs__(self) -> Any:
        return self.operate("absolute", self)

    def __invert__(self) -> Any:
        return self.operate("bit_not", self)


class Expr(Operators):
    """A scalar whose value is known only when the kernel runs."""

    __slots__ = ("op",)
    __array_ufunc__ = None

    def __init__(self, op: Op) -> None:
        self.op = op

    @property
    def dtype(self) -> DataType:
        return self.op.dtype

    def operate(self, name: str, *operands: Any) -> Any:
        if isinstance(operands[0], SCALARS) and isinstance(operands[-1], SCALARS):
            return getattr(arithmetic, name)(*operands)
        return NotImplemented

    def cast(self, dtype: Any) -> "Expr":
        return Expr(to_op(self, dtypes.resolve(dtype)))

    def __bool__(self) -> NoReturn:
        problem = "Python needs the truth of a value that is known only when the kernel runs"
        raise TaichiTypeError(hinted(problem, "branch on it with a plain `if` in a kernel or a `ti.func`"))

    def __index__(self) -> NoReturn:
        problem = "Python needs a number here, but this value is known only when the kernel runs"
        hint = "use a constant or loop with `ti.static`; vectors, unlike lists, take run-time indices"
        raise TaichiTypeError(hinted(problem, hint))

    def __float__(self) -> NoReturn:
        problem = "a Python function cannot take a value that is known only when the kernel runs"
        raise TaichiTypeError(hinted(problem, "use labkit's own, such as `ti.sin` for `math.sin`"))

    def __round__(self, digits: Any = None) -> NoReturn:
        raise TaichiTypeError(hinted("Python's `round` cannot take a run-time value", "use `ti.round`"))

    def __repr__(self) -> str:
        return f"<run-time {self.dtype}>"


SCALARS = (Expr, *dtypes.NUMBERS)


def type_of(value: Any) -> DataType:
    """The type of a run-time scalar, or the one that a literal takes."""
    if type(value) is Expr:
        return value.op.dtype
    number = dtypes.number(value)
    return dtypes.resolve(float if isinstance(number, float) else type(number))


def common_type(values: Iterable[Any]) -> DataType:
    return reduce(promote, {type_of(value) for value in values})


def to_op(value: Any, dtype: DataType | None = None) -> Op:
    """A scalar as IR. A literal goes straight to `dtype`, so that it keeps all the digits that fit."""
    if type(value) is Expr:
        op = value.op
        return op if dtype is None or op.dtype is dtype else tracing.current().b.cast(op, dtype)
    trace, literal = tracing.current(), dtypes.number(value)
    dtype = dtype or type_of(literal)
    if dtype.is_float:
        return trace.b.const(literal, dtype)
    default = trace.config.default_ip
    if type(literal) is int and not any(t.min <= literal <= t.max for t in (dtype, default)):
        hint = "give it a wider type, as in `ti.i64(...)` or `ti.u32(...)`, or set `default_ip` in `ti.init`"
        raise TaichiTypeError(hinted(f"the integer {literal} does not fit in {dtype}", hint))
    return trace.b.const(dtypes.converted(literal, dtype), dtype)


def cast_scalar(value: Any, dtype: DataType) -> Any:
    """A run-time value in a kernel, and a Python number outside."""
    if type(value) is Expr or tracing.active.get() is not None:
        return Expr(to_op(value, dtype))
    if not dtype.is_float:
        return dtypes.converted(value, dtype)
    return dtypes.as_float(value)


def typed_scalar(value: Any, dtype: DataType) -> Any:
    """As `cast_scalar`, but in Python a number that does not fit stays as it is, for a cell to refuse."""
    if dtype.is_float or type(value) is Expr or tracing.active.get() is not None:
        return cast_scalar(value, dtype)
    number = dtypes.number(value)
    return cast_scalar(number, dtype) if dtypes.fits(dtype, number) else number


def truth(value: Any) -> Op:
    """A scalar as a u1 condition."""
    if type(value) is Expr and value.dtype.is_float:
        problem = f"a condition must be an integer or a comparison, not an {value.dtype}"
        raise TaichiTypeError(hinted(problem, "compare it, as in `x != 0`"))
    return to_op(value if type(value) is Expr else bool(dtypes.number(value)), u1)


from labkit.lang.values import arithmetic  # noqa: E402  The operators and their operands need each other.
