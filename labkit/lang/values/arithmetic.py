"""Run-time scalars (`Expr`) and the operations on them. Python computes those that have only literals."""

import math
import operator
from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any, NoReturn

import numpy as np

from labkit.base.errors import TaichiAssertionError, TaichiTypeError
from labkit.base.scalars import DataType, f32, f64, i32, integer_type, promote, u1
from labkit.compiler.ir import semantics
from labkit.compiler.ir.ops import Const, Label, Op, Slot
from labkit.lang.core import differentiation, tracing
from labkit.lang.core.diagnostics import also, hinted
from labkit.lang.values import dtypes
from labkit.lang.values.operators import Operators

Binary = Callable[[Any, Any], Any]

_MAX_MULTIPLIED_EXPONENT = 32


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
            return globals()[name](*operands)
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


def is_real(value: Any) -> bool:
    """Whether a scalar has a float type."""
    return type(value) is float or (type(value) is not int and type_of(value).is_float)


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
    if type(value) is Expr or tracing.active.get() is not None:
        return Expr(to_op(value, dtype))
    if dtype.is_float:
        return dtypes.as_float(value)
    if type(value) is int and dtype is not u1 and dtype.min <= value <= dtype.max:
        return value
    number = dtypes.number(value)
    return dtypes.converted(number, dtype) if dtypes.fits(dtype, number) else number


def truth(value: Any) -> Op:
    """A scalar as a u1 condition."""
    if type(value) is Expr and value.dtype.is_float:
        problem = f"a condition must be an integer or a comparison, not an {value.dtype}"
        raise TaichiTypeError(hinted(problem, "compare it, as in `x != 0`"))
    return to_op(value if type(value) is Expr else bool(dtypes.number(value)), u1)


def emit(kind: str, dtype: DataType, *operands: Any) -> Expr:
    return Expr(tracing.current().b.arith(kind, *[to_op(operand, dtype) for operand in operands]))


def _are_known(a: Any, b: Any) -> bool:
    return type(a) is not Expr and type(b) is not Expr


def _countable(dtype: DataType) -> DataType:
    """Truth values count as integers, so that a sum of comparisons counts them."""
    return dtypes.resolve(int) if dtype is u1 else dtype


def _numeric_type(a: Any, b: Any) -> DataType:
    left, right = type_of(a), type_of(b)
    return _countable(left if left is right else promote(left, right))


def _real(dtype: DataType) -> DataType:
    return dtype if dtype.is_float else dtypes.resolve(float)


def _integral(symbol: str, dtype: DataType) -> DataType:
    if dtype.is_float:
        problem = f"`{symbol}` takes integers, not an {dtype}"
        raise TaichiTypeError(hinted(problem, "convert with `ti.cast` or `ti.bit_cast`"))
    return dtype


def _in_python(kind: str, *operands: Any) -> Any:
    """A float function that gives NaN or infinity where Python's own would raise."""
    if dtypes.PYTHON_NUMBERS.issuperset(map(type, operands)):
        return semantics.evaluate(kind, f64, f64, operands)
    numbers = [dtypes.number(operand) for operand in operands]
    result = semantics.evaluate(kind, f64, f64, [differentiation.plain(each) for each in numbers])
    return differentiation.notify_computed(kind, result, numbers)


def _numeric(kind: str, python: Binary) -> Binary:
    def apply(a: Any, b: Any) -> Any:
        if type(a) is Expr or type(b) is Expr:
            return emit(kind, _numeric_type(a, b), a, b)
        return python(a, b)

    return apply


def _bitwise(kind: str, symbol: str, python: Binary) -> Binary:
    def apply(a: Any, b: Any) -> Any:
        if _are_known(a, b):
            return python(a, b)
        return emit(kind, _integral(symbol, promote(type_of(a), type_of(b))), a, b)

    return apply


def _shift(kind: str, symbol: str, python: Binary) -> Binary:
    def apply(a: Any, b: Any) -> Any:
        if _are_known(a, b):
            return python(a, b)
        _integral(symbol, type_of(b))
        return emit(kind, _countable(_integral(symbol, type_of(a))), a, b)

    return apply


def _extreme(kind: str, python: Binary, logical: str) -> Binary:
    def apply(a: Any, b: Any) -> Any:
        if _are_known(a, b):
            return _in_python(kind, a, b) if is_real(a) | is_real(b) else python(a, b)
        dtype = promote(type_of(a), type_of(b))
        return emit(logical if dtype is u1 else kind, dtype, a, b)

    return apply


def real_function(kind: str) -> Callable[..., Any]:
    """A function of floats. Integers are converted to the default float type."""
    on_floats = semantics.FLOAT[kind]

    def apply(*operands: Any) -> Any:
        if type(operands[0]) in dtypes.PYTHON_NUMBERS and type(operands[-1]) in dtypes.PYTHON_NUMBERS:
            return on_floats(*operands)
        if _are_known(operands[0], operands[-1]):
            return _in_python(kind, *operands)
        return emit(kind, _real(_numeric_type(operands[0], operands[-1])), *operands)

    return apply


add = _numeric("add", operator.add)
sub = _numeric("sub", operator.sub)
mul = _numeric("mul", operator.mul)
less = _numeric("lt", operator.lt)
less_equal = _numeric("le", operator.le)
equal = _numeric("eq", operator.eq)
not_equal = _numeric("ne", operator.ne)
bit_and = _bitwise("and", "&", operator.and_)
bit_or = _bitwise("or", "|", operator.or_)
bit_xor = _bitwise("xor", "^", operator.xor)
shift_left = _shift("shl", "<<", operator.lshift)
shift_right = _shift("shr", ">>", operator.rshift)
minimum = _extreme("min", min, "and")
maximum = _extreme("max", max, "or")
quotient = real_function("div")
sqrt = real_function("sqrt")
floor = real_function("floor")
_fmod = real_function("fmod")
_real_power = real_function("pow")


def truediv(a: Any, b: Any) -> Any:
    """`a / b`. Unlike in `quotient`, an integer has the default float type beside a narrower float too."""
    if _are_known(a, b):
        return quotient(a, b)
    return emit("div", promote(_real(type_of(a)), _real(type_of(b))), a, b)


def negate(a: Any) -> Any:
    return emit("neg", _countable(a.dtype), a) if type(a) is Expr else -a


def absolute(a: Any) -> Any:
    if type(a) is not Expr:
        return abs(a)
    return emit("abs", a.dtype, a) if a.dtype.is_signed else a


def bit_not(a: Any) -> Any:
    if type(a) is not Expr:
        return not a if isinstance(a, bool) else ~a
    return emit("not", _integral("~", a.dtype), a)


def logical_not(a: Any) -> Any:
    return emit("not", u1, Expr(truth(a))) if type(a) is Expr else not a


def select(condition: Any, yes: Any, no: Any) -> Any:
    if type(condition) is not Expr and _are_known(yes, no):
        chosen = yes if condition else no
        return dtypes.as_float(chosen) if is_real(yes) | is_real(no) else chosen
    dtype = promote(type_of(yes), type_of(no))
    return Expr(tracing.current().b.select(truth(condition), to_op(yes, dtype), to_op(no, dtype)))


def _divide_integers(kind: str, a: Any, b: Any) -> Expr:
    builder, dtype = tracing.current().b, _numeric_type(a, b)
    divisor = to_op(b, dtype)
    builder.check(builder.arith("ne", divisor, 0), ZeroDivisionError, ("integer division or modulo by zero",))
    return Expr(builder.arith(kind, to_op(a, dtype), divisor))


def floordiv(a: Any, b: Any) -> Any:
    if _are_known(a, b):
        return a // b
    dtype = _numeric_type(a, b)
    return _floor_quotient(a, b, dtype) if dtype.is_float else _divide_integers("floordiv", a, b)


def mod(a: Any, b: Any) -> Any:
    if _are_known(a, b):
        return a % b
    return real_mod(a, b) if _numeric_type(a, b).is_float else _divide_integers("mod", a, b)


def real_mod(a: Any, b: Any) -> Any:
    """Python's `%` on floats, except that a divisor of zero gives NaN."""
    rest = _fmod(a, b)
    if type(rest) is not Expr:
        return rest + b if rest < 0 < b or b < 0 < rest else rest + 0.0
    divisor = Expr(to_op(b, rest.dtype))
    return rest + select(_signs_differ(rest, divisor), divisor, 0)


def _floor_quotient(a: Any, b: Any, dtype: DataType) -> Any:
    """The quotient that goes with `real_mod`. `floor(a / b)` is one more where the division rounds up."""
    working = promote(dtype, f32)
    a, b = (Expr(to_op(operand, dtype)).cast(working) for operand in (a, b))
    rest = _fmod(a, b)
    nearly_whole = select(rest == rest, a - rest, a) / b - _signs_differ(rest, b)
    whole = floor(nearly_whole)
    return (whole + (nearly_whole - whole > 0.5)).cast(dtype)


def _signs_differ(rest: Expr, divisor: Expr) -> Any:
    return select(divisor < 0, rest > 0, rest < 0)


def fract(a: Any) -> Any:
    rest = a - floor(a)
    if type(rest) is not Expr:
        return rest
    # If `a` is a product that is rounded to a whole number, a fused subtraction gives that rounding error.
    return select((rest < 0) | (rest > 1), 0, rest)


def raw_div(a: Any, b: Any) -> Any:
    if _numeric_type(a, b).is_float:
        return quotient(a, b)
    if _are_known(a, b):
        return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)
    return _divide_integers("truncdiv", a, b)


def raw_mod(a: Any, b: Any) -> Any:
    if _numeric_type(a, b).is_float:
        return _fmod(a, b)
    return a - b * raw_div(a, b) if _are_known(a, b) else _divide_integers("truncmod", a, b)


def power(base: Any, exponent: Any) -> Any:
    whole = not is_real(exponent)
    if _are_known(base, exponent):
        exact = whole and exponent >= 0 and not is_real(base)
        return base**exponent if exact else _real_power(base, exponent)
    dtype = _countable(type_of(base)) if whole else _numeric_type(base, exponent)
    base = Expr(to_op(base, dtype))
    if type(exponent) is Expr and type(exponent.op) is Const:
        exponent = exponent.op.value
    if type(exponent) is Expr:
        return _power_by_loop(base.op, exponent) if whole else _real_power(base, exponent)
    if whole or (abs(exponent) <= _MAX_MULTIPLIED_EXPONENT and exponent == int(exponent)):
        return _power_by_products(base, int(exponent))
    return sqrt(base) if exponent == 0.5 else emit("pow", dtype, base, exponent)


_NEGATIVE_POWER_HINT = "make the base a float"


def _power_by_products(base: Expr, exponent: int) -> Any:
    if exponent < 0:
        if not base.dtype.is_float:
            raise also(TaichiTypeError, RuntimeError)(
                hinted("an integer cannot be raised to a negative power", _NEGATIVE_POWER_HINT)
            )
        return quotient(1, _power_by_products(base, -exponent))
    if exponent <= 1:
        return base if exponent else Expr(to_op(1, base.dtype))
    root = _power_by_products(base, exponent // 2)
    return root * root * base if exponent % 2 else root * root


def _power_by_loop(base: Op, exponent: Expr) -> Expr:
    b, label = tracing.current().b, Label("power")
    natural = (exponent >= 0).op
    count = to_op(exponent, _countable(exponent.dtype))
    if not base.dtype.is_float:
        message = ("an integer cannot be raised to the negative power ", Slot(count.dtype))
        b.check(natural, TaichiAssertionError, message, [count], hint=_NEGATIVE_POWER_HINT)
    bits = b.var("bits", _unsigned(absolute(Expr(count))).op)
    square, product = b.var("square", base), b.var("product", b.const(1, base.dtype))
    with b.loop(label):
        with b.if_(b.arith("eq", b.get(bits), 0)):
            b.leave(label)
        odd = b.cast(b.arith("and", b.get(bits), 1), u1)
        b.set(product, b.select(odd, b.mul(b.get(product), b.get(square)), b.get(product)))
        b.set(square, b.mul(b.get(square), b.get(square)))
        b.set(bits, b.arith("shr", b.get(bits), 1))
    result = b.get(product)
    return Expr(b.select(natural, result, b.arith("div", 1, result)) if base.dtype.is_float else result)


def _unsigned(a: Expr) -> Expr:
    return a.cast(integer_type(a.dtype.bits, signed=False))


def _typed_integer(symbol: str, a: Any) -> Expr:
    tracing.current(f"`{symbol}`")
    return Expr(to_op(a, _countable(_integral(symbol, type_of(a)))))


def shift_right_logical(a: Any, b: Any) -> Any:
    a = _typed_integer("ti.bit_shr", a)
    return shift_right(_unsigned(a), b).cast(a.dtype)


def count_bits(kind: str, a: Any) -> Expr:
    a = _typed_integer(kind, a)
    return emit(kind, a.dtype, a)


def bit_cast(a: Any, dtype: DataType) -> Expr:
    b = tracing.current("`ti.bit_cast`").b
    source = to_op(a)
    if source.dtype.bits != dtype.bits:
        problem = f"`ti.bit_cast` cannot turn the {source.dtype.bits} bits of {source.dtype} into {dtype}"
        raise TaichiTypeError(hinted(problem, "choose a type of the same width, or use `ti.cast`"))
    return Expr(b.bitcast(source, dtype))


def frexp(a: Any) -> tuple[Any, Any]:
    if type(a) is not Expr:
        return math.frexp(a)
    a = a.cast(_real(a.dtype))
    dtype, word = a.dtype, integer_type(a.dtype.bits, signed=False)
    digits = np.finfo(dtype.numpy).nmant
    ones = (1 << dtype.bits - 1 - digits) - 1
    bias = ones // 2 - 1
    subnormal = abs(a) < Expr(to_op(2.0**-bias, dtype))
    bits = bit_cast(select(subnormal, emit("mul", dtype, a, 2.0**digits), a), word)
    field = emit("and", word, bits >> digits, ones)
    fraction = bit_cast(emit("or", word, bits ^ field << digits, bias << digits), dtype)
    exponent = field.cast(i32) - select(subnormal, bias + digits, bias)
    special = (a == 0) | (field == ones)
    return select(special, a, fraction), select(special, 0, exponent).cast(i32)
