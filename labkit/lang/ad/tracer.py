"""The numbers that Python reads from differentiated fields under a `Tape` or a `FwdMode`."""

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from labkit.compiler.autodiff import rules
from labkit.lang.core import differentiation
from labkit.lang.core.differentiation import Traced, plain
from labkit.lang.values.operators import Operators

_UFUNCS = {"subtract": "sub", "multiply": "mul", "divide": "div", "negative": "neg", "positive": "cast"}
_UFUNCS |= {"power": "pow", "absolute": "abs", "minimum": "min", "maximum": "max", "remainder": "mod"}
_UFUNCS |= {"arcsin": "asin", "arccos": "acos", "arctan2": "atan2", "conjugate": "cast"}
_UFUNCS |= dict.fromkeys(("rint", "sign", "floor_divide"), "round")
_APPARENT_CLASS = type("Tracer", (float,), {})
_serials = itertools.count()


def _arithmetic(kind: str, function: Callable[..., Any], *, reflected: bool = False) -> Callable[..., Any]:
    def apply(self: "Tracer", *others: Any) -> Any:
        if others and isinstance(others[0], Operators):
            return NotImplemented
        operands = (*others, self) if reflected else (self, *others)
        return self.derive(kind, function(*map(plain, operands)), operands)

    return apply


def _both(kind: str, function: Callable[..., Any]) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return _arithmetic(kind, function), _arithmetic(kind, function, reflected=True)


def _inspections(*functions: Callable[..., Any]) -> list[Callable[..., Any]]:
    """Wrap functions that give text or are piecewise constant, and so lose no derivative."""
    return [lambda *operands, call=function: call(*map(plain, operands)) for function in functions]


class Tracer(Traced):
    """A float that records its origin. It does not subclass `float`, so that conversions can be detected.

    It was read from a `cell`, or computed from `terms`: pairs of a tracer and the partial derivative by it. A
    derivative that reaches it raises its `refusal`, if it has one. `mode_id` names the mode that follows it,
    and `position` is the length of the tape when it was made. `moved` serves `grad_check`.
    """

    __slots__ = ("cell", "derivative", "mode_id", "moved", "position", "refusal", "serial", "terms")

    mode_id: int
    serial: int
    position: int
    cell: tuple[Any, tuple[int, ...]] | None
    terms: Sequence[tuple["Tracer", float]]
    refusal: str | None
    derivative: float
    moved: float

    @classmethod
    def of(
        cls, value: Any, mode_id: int, terms: Any = (), cell: Any = None, refusal: str | None = None
    ) -> "Tracer":
        self = object.__new__(cls)
        self.value, self.mode_id, self.serial, self.derivative = value, mode_id, next(_serials), 0.0
        self.terms, self.cell, self.refusal = terms, cell, refusal
        return self

    def __new__(cls, value: Any) -> Any:
        """Libraries such as `statistics` give a result the type of their operands."""
        return float(value)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that `isinstance(x[0], float)` holds as it does without a tape."""
        return _APPARENT_CLASS

    def derive(self, kind: str, result: Any, operands: Sequence[Any]) -> Any:
        mode = _follower(operands)
        if mode is None or kind in rules.STEPWISE or np.asarray(result).dtype.kind in "biu":
            return result
        if not isinstance(result, float | np.floating) or kind not in rules.SLOPED:
            for each in operands:
                if isinstance(each, Tracer):
                    each.escaped()
            return result
        if kind == "cast" and type(result) is type(self.value) and result == self.value:
            return self
        values = [float(plain(each)) for each in operands]
        sources = enumerate(map(mode.source_of, operands))
        terms = [
            (each, rules.slope(kind, at, values, float(result))) for at, each in sources if each is not None
        ]
        return mode.trace(result, terms)

    def escaped(self) -> Any:
        """The plain value, for code that the mode cannot follow."""
        if (mode := _follower([self])) is not None and mode.may_vary(self):
            mode.escapes.note()
        return self.value

    __add__, __radd__ = _both("add", operator.add)
    __sub__, __rsub__ = _both("sub", operator.sub)
    __mul__, __rmul__ = _both("mul", operator.mul)
    __truediv__, __rtruediv__ = _both("div", operator.truediv)
    __floordiv__, __rfloordiv__ = _both("floor", operator.floordiv)
    __mod__, __rmod__ = _both("mod", operator.mod)
    __pow__, __rpow__ = _both("pow", operator.pow)
    __neg__, __pos__ = _arithmetic("neg", operator.neg), _arithmetic("cast", operator.pos)
    __abs__ = _arithmetic("abs", abs)
    __lt__, __le__, __eq__ = _inspections(operator.lt, operator.le, operator.eq)
    __gt__, __ge__, __ne__ = _inspections(operator.gt, operator.ge, operator.ne)
    __bool__, __int__, __round__, __hash__ = _inspections(bool, int, round, hash)
    __floor__, __ceil__, __trunc__ = _inspections(math.floor, math.ceil, math.trunc)
    __repr__, __str__, __format__ = _inspections(repr, str, format)

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> Any:
        return other // self, other % self

    def round(self, decimals: int = 0, out: None = None) -> Any:
        """`np.round` and `ti.round` call this."""
        return np.round(self.value, decimals)

    def cast(self, dtype: Callable[[Any], Any]) -> Any:
        """`ti.f32(x)` calls this."""
        return self.derive("cast", dtype(self.value), [self])

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        result = getattr(ufunc, method)(*map(plain, operands), **options)
        is_simple = method == "__call__" and not options
        return self.derive(_UFUNCS.get(ufunc.__name__, ufunc.__name__) if is_simple else "", result, operands)

    def __copy__(self, memo: Any = None) -> "Tracer":
        return self

    __deepcopy__ = __copy__

    def __float__(self) -> float:
        return float(self.escaped())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self.escaped(), dtype)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return float, (float(self),)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or not hasattr(self.value, name):
            raise AttributeError(f"'{type(self.value).__name__}' object has no attribute '{name}'")
        return self if name == "real" else getattr(self.escaped(), name)


def _follower(operands: Sequence[Any]) -> Any:
    """The open mode that follows the tracers among these. Under `no_grad` and the like there is none."""
    for each in operands:
        mode = differentiation.open_modes.get(each.mode_id) if isinstance(each, Tracer) else None
        if mode is not None and (differentiation.active.get() is mode or mode.is_elsewhere()):
            return mode
    return None
