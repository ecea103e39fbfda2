"""Python's operators for run-time scalars, vectors and matrices."""

from collections.abc import Callable
from typing import Any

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
