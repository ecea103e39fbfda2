"""Numbers and arrays that Python has got from fields with derivatives. They know where they came from.

Each is the usual float or NumPy value with a `Link`, and tells the open `Follower` of what is computed from
it. With none open, or through `float()` or `np.array()`, results are plain again.
"""

import operator
import sys
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from labkit.lang import differentiation
from labkit.lang.ad.flat import Flat
from labkit.lang.ad.slopes import slope_of
from labkit.lang.values.expr import Operators

_STEPWISE = frozenset({"floor", "ceil", "trunc", "round", "around", "rint", "sign", "floor_divide"})
_SHAPE_ONLY = frozenset({"zeros_like", "ones_like", "empty_like"})
_REARRANGING = frozenset({"copy", "reshape", "ravel", "squeeze", "transpose", "swapaxes", "flip", "roll"})
_EDITING = frozenset({"copyto", "put", "place", "putmask", "put_along_axis", "fill_diagonal"})
_UNFOLLOWED = np.empty(0)
_INSPECTIONS: tuple[str, ...] = ("lt", "le", "gt", "ge", "eq", "ne", "hash", "bool", "format", "repr", "str")
_INSPECTIONS += ("float", "int", "round", "floor", "ceil", "trunc", "floordiv")
_SCALAR_METHODS: tuple[str, ...] = ("sum", "prod", "mean", "min", "max", "clip", "cumsum", "cumprod", "conj")
_SCALAR_METHODS += ("conjugate", "reshape", "ravel", "flatten", "squeeze", "transpose", "take", "repeat")
_KINDS = {"subtract": "sub", "multiply": "mul", "divide": "div", "negative": "neg", "positive": "cast"}
_KINDS |= {"power": "pow", "absolute": "abs", "minimum": "min", "maximum": "max", "remainder": "mod"}


class Link(NamedTuple):
    """`trace` stands for a flat array. `positions` has the place in it of each element, if that is known."""

    trace: Any
    positions: Any


class Term(NamedTuple):
    """A result moves `slope` times as much as these elements do. None is a slope that is not known."""

    link: Link
    slope: Any = None


class Follower(differentiation.Listener, ABC):
    def __init__(self) -> None:
        self.positions_of = lru_cache(8)(np.arange)  # Arrays of one size share them.

    @abstractmethod
    def derive(self, terms: list[Term], size: int, name: str) -> Any:
        """The trace of what the function of this name has computed."""

    @abstractmethod
    def adopt(self, link: Link) -> Link | None:
        """None for a value that another has followed, and that is a constant here."""

    def hand_out(self, value: Any, trace: Any) -> Any:
        """A plain value, as all that `trace` stands for."""
        positions = self.positions_of(value.size).reshape(value.shape) if isinstance(value, np.ndarray) else 0
        return _linked(value, Link(trace, positions))

    def link_of(self, value: Any) -> Link | None:
        if not isinstance(value, _Followed):
            return None
        links = [link for each in value.links() if (link := self.adopt(each))]
        if len(links) == 1 and links[0].positions is not None:
            return links[0]
        if not links:
            return None
        trace = self.derive([Term(link) for link in links], 1, "a change to an array")
        return Link(trace, np.zeros(np.shape(plain(value)), np.intp))

    def computed(self, kind: str, result: Any, operands: Sequence[Any]) -> Any:
        if kind == "cast" and type(operands[0]) is _Float and float.__eq__(operands[0], result) is True:
            return operands[0]
        links = {at: link for at, each in enumerate(operands) if (link := self.link_of(each))}
        if not links or kind in _STEPWISE or not _is_inexact(result):
            return result
        terms, values, is_array = [], plain(list(operands)), isinstance(result, np.ndarray)
        is_complex = any(map(_is_complex, (result, *values)))
        for at, link in links.items():
            slope = None if is_complex else slope_of(kind, at, values, result)
            if slope is not None and is_array:
                link = Link(link.trace, np.broadcast_to(link.positions, result.shape).ravel())
                slope = np.broadcast_to(slope, result.shape).ravel() if np.ndim(slope) else slope
            terms.append(Term(link, slope))
        return self.hand_out(result, self.derive(terms, getattr(result, "size", 1), f"`{kind.lstrip('?')}`"))


def _is_inexact(value: Any) -> bool:
    return type(value) in _SCALARS or (type(value) is np.ndarray and value.dtype.kind in "fc")


def _is_complex(value: Any) -> bool:
    """Such values have no slopes, but they are followed, because real ones come of them."""
    return value.dtype.kind == "c" if isinstance(value, np.ndarray | np.generic) else type(value) is complex


def _linked(value: Any, link: Link) -> Any:
    if isinstance(value, np.ndarray):
        return _Array.of(value, link, value.copy(), [])
    if type(value) not in _SCALARS:
        return value
    scalar: Any = type(value).__new__(_SCALARS[type(value)], value)
    scalar.link = link
    return scalar


def plain(value: Any) -> Any:
    """Also inside lists and tuples."""
    if type(value) in (list, tuple):
        return type(value)(map(plain, value))
    return value.plain() if isinstance(value, _Followed) else value


def _within(value: Any) -> Iterator["_Followed"]:
    if isinstance(value, list | tuple | deque):
        for part in value:
            yield from _within(part)
    elif isinstance(value, _Followed):
        yield value


def _opaque(name: str, result: Any, operands: Any) -> Any:
    """The result of a function whose derivative is not known. The `?` keeps its name from any rule."""
    if isinstance(result, list | tuple):
        parts = [_opaque(name, part, operands) for part in result]
        return getattr(type(result), "_make", type(result))(parts)
    if name in _SHAPE_ONLY and isinstance(differentiation.active.get(), Follower):
        return result.view(_Array)  # It has no link, but hears what is assigned to it.
    kind = "round" if name in _STEPWISE else f"?{name}"
    return differentiation.tell_computed(kind, result, list(_within(operands)))


class _Followed:
    link: Link

    def plain(self) -> Any:
        raise NotImplementedError

    def links(self) -> list[Link]:
        return [self.link]

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        name, targets = ufunc.__name__, options.get("out", operands[:1] if method == "at" else ())
        if targets and method != "at":  # The slopes and the links need the values from before.
            operands = tuple(each.copy() if any(each is t for t in targets) else each for each in operands)
        result = getattr(ufunc, method)(*plain(operands), **{k: plain(v) for k, v in options.items()})
        if method == "__call__" and ufunc.nout == 1 and options.keys() <= {"out"}:
            result = differentiation.tell_computed(_KINDS.get(name, name), result, operands)
        else:
            result = _opaque(name, result, operands)
        for target in targets:
            if isinstance(target, _Array):
                target.edited(operands)
        return result

    def __array_function__(self, function: Any, _: Any, operands: Any, options: dict[str, Any]) -> Any:
        name = function.__name__
        if name in _REARRANGING and operands and isinstance(operands[0], _Array):
            return operands[0].moved(name, function, operands[1:], options)
        # A call of the function itself would come back here for what is in other containers.
        result = _UNFOLLOWED.__array_function__(
            function, (np.ndarray,), plain(operands), {key: plain(value) for key, value in options.items()}
        )
        if name == "full_like" and not any(True for _ in _within([operands[1:], *options.values()])):
            name = "ones_like"
        given = [self, operands, *options.values()]
        for target in _within(operands[:1] if name in _EDITING else options.get("out")):
            if isinstance(target, _Array):
                target.edited(given)
        return _opaque(name, result, given)

    def __repr__(self) -> str:
        return repr(self.plain())

    def __str__(self) -> str:
        return str(self.plain())

    def __reduce_ex__(self, protocol: Any) -> Any:
        return operator.getitem, ([self.plain()], 0)

    def __copy__(self) -> Any:
        return self

    def __deepcopy__(self, memo: Any) -> Any:
        return self.__copy__()


def _astype(self: _Followed, *args: Any, **options: Any) -> Any:
    return differentiation.tell_computed("cast", self.plain().astype(*args, **options), [self])


def _operator(kind: str, function: Callable[..., Any], *, reflected: bool = False) -> Callable[..., Any]:
    def apply(*operands: Any) -> Any:
        if isinstance(operands[-1], Operators):
            return NotImplemented
        operands = operands[::-1] if reflected else operands
        return differentiation.tell_computed(kind, function(*plain(operands)), operands)

    return apply


def _both(kind: str, function: Callable[..., Any]) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return _operator(kind, function), _operator(kind, function, reflected=True)


class _Scalar(_Followed):
    __add__, __radd__ = _both("add", operator.add)
    __sub__, __rsub__ = _both("sub", operator.sub)
    __mul__, __rmul__ = _both("mul", operator.mul)
    __truediv__, __rtruediv__ = _both("div", operator.truediv)
    __mod__, __rmod__ = _both("mod", operator.mod)
    __pow__, __rpow__ = _both("pow", operator.pow)
    __neg__ = _operator("neg", operator.neg)
    __pos__ = _operator("cast", operator.pos)
    __abs__ = _operator("abs", operator.abs)

    def __divmod__(self: Any, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self: Any, other: Any) -> Any:
        return other // self, other % self

    def cast(self, dtype: Callable[[Any], Any]) -> Any:
        """`ti.f32(x)` calls this."""
        return differentiation.tell_computed("cast", dtype(self.plain()), [self])


def _unknown(name: str) -> Callable[..., Any]:
    """A method or an attribute of a number, which would give a plain one."""

    def get(self: _Followed, *args: Any, **options: Any) -> Any:
        found = getattr(self.plain(), name)
        return _opaque(name, found(*plain(args), **options) if callable(found) else found, [self, args])

    return get


def _inspection(kind: type, name: str) -> Callable[..., Any]:
    """Its result rightly has no derivative. The follower hears that the number has not just vanished."""

    def inspect(*operands: Any) -> Any:
        # NumPy also converts the numbers in a list. Only the user's own `float` means a constant.
        if name != "__float__" or "float" in sys._getframe(1).f_code.co_names:
            differentiation.tell_computed("round", None, operands)
        return getattr(kind, name)(*plain(operands))

    return inspect


def _followed_type(kind: type) -> type:
    """NumPy crashes unless its type is the first base, so the methods are copied to take precedence."""
    methods = {
        name: each for base in (_Followed, _Scalar) for name, each in vars(base).items() if callable(each)
    }
    methods |= {
        name: _inspection(kind, name) for name in map("__{}__".format, _INSPECTIONS) if hasattr(kind, name)
    }
    is_complex, itself = np.dtype(kind).kind == "c", _Followed.__copy__
    number = getattr(kind, "__complex__" if is_complex else "__float__")
    extras = {name: _unknown(name) for name in _SCALAR_METHODS} | {"astype": _astype, "copy": itself}
    attributes = {"T": itself, "flat": lambda self: self.ravel().flat}
    if is_complex:
        attributes |= {"real": _unknown("real"), "imag": _unknown("imag")}
    else:
        attributes["real"] = extras["conj"] = extras["conjugate"] = itself
    every = extras | {name: property(get) for name, get in attributes.items()}
    return type(
        kind.__name__,
        (kind, _Scalar),
        methods
        | {name: each for name, each in every.items() if hasattr(kind, name)}
        | {"plain": lambda self: kind(number(self))}
        | {"__new__": lambda _, *args: kind(*args)},  # As `statistics` makes its results, with no link.
    )


_SCALARS: dict[type, Any] = {
    kind: _followed_type(kind)
    for kind in (float, np.float16, np.float32, np.float64, complex, np.complex64, np.complex128)
}
_Float = _SCALARS[float]


def _method(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **options: function(*args, **options)


def _rearranging(name: str) -> Callable[..., Any]:
    return lambda self, *args, **options: self.moved(name, getattr(np.ndarray, name), args, options)


class _Array(_Followed, np.ndarray[Any, Any]):  # type: ignore[misc]
    """The link holds while it has its `original` values, and while it and its views have no `edits`."""

    original: NDArray[Any] | None
    edits: list[list[Link]]

    @classmethod
    def of(cls, values: NDArray[Any], link: Link, original: Any, edits: list[list[Link]]) -> "_Array":
        array = values.view(cls)
        array.link, array.original, array.edits = link, original, edits
        return array

    def __array_finalize__(self, parent: Any) -> None:
        is_followed = isinstance(parent, _Array)
        self.link, self.original = Link(parent.link.trace if is_followed else None, None), None
        self.edits = parent.edits if is_followed else []

    def plain(self) -> NDArray[Any]:
        return np.ndarray.view(self, np.ndarray)

    def links(self) -> list[Link]:
        if self.dtype.kind not in "fc":
            return []
        if self.original is None or self.edits or self.plain().tobytes() != self.original.tobytes():
            every = (link for links in ([self.link], *self.edits) for link in links)
            return [Link(link.trace, None) for link in every if link.trace is not None]
        return [self.link]

    def edited(self, values: Any) -> None:
        self.edits.append([link for each in _within(values) if each is not self for link in each.links()[:1]])

    def moved(self, name: str, function: Callable[..., Any], args: Any, options: dict[str, Any]) -> Any:
        """Positions would go astray in an `out`, and have another order in memory than the values."""
        extras = [*args, *options.values()]
        by_memory = name != "copy" and any(type(each) is str and each.upper() in "AK" for each in extras)
        if by_memory or options.get("out") is not None:
            return _opaque(name, function(self.plain(), *args, **options), self)
        return self.rearranged(lambda array: function(array, *args, **options))

    def rearranged(self, move: Callable[[Any], Any]) -> Any:
        """`move` only picks and copies elements, so it does the same to their positions."""
        result = move(self.plain())
        if not isinstance(differentiation.active.get(), Follower) or not _is_inexact(result):
            return result
        is_view = isinstance(result, np.ndarray) and np.may_share_memory(result, self.plain())
        if self.original is None:
            link, original = self.link, None
        else:
            link, original = Link(self.link.trace, move(self.link.positions)), move(self.original)
        if isinstance(result, np.ndarray):
            return _Array.of(result, link, original, self.edits if is_view else list(self.edits))
        if self.edits or original is None or original.tobytes() != result.tobytes():
            return _opaque("a changed array", result, self)
        return _linked(result, link)

    def __getitem__(self, key: Any) -> Any:
        return self.rearranged(operator.itemgetter(plain(key)))

    def __setitem__(self, key: Any, value: Any) -> None:
        self.plain()[plain(key)] = plain(value)
        self.edited(value)

    def fill(self, value: Any) -> None:
        self[...] = value

    def _set_shape(self, shape: Any) -> None:
        vars(np.ndarray)["shape"].__set__(self, shape)
        if self.original is not None:
            self.original = self.original.reshape(shape)
            self.link = Link(self.link.trace, self.link.positions.reshape(shape))

    def _set_flat(self, value: Any) -> None:
        self.flat[:] = value

    shape = property(vars(np.ndarray)["shape"].__get__, _set_shape)
    flat = property(Flat, _set_flat)
    astype = _astype

    # NumPy's own methods would give plain numbers.
    trace, put = _method(np.trace), _method(np.put)
    dot, mean, std, var = _method(np.dot), _method(np.mean), _method(np.std), _method(np.var)

    @property
    def T(self) -> Any:
        return self.transpose()

    copy, __copy__, reshape, ravel, flatten, squeeze, transpose, take = map(
        _rearranging, ("copy", "copy", "reshape", "ravel", "flatten", "squeeze", "transpose", "take")
    )
