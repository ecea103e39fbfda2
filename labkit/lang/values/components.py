"""Which entries of a vector or matrix a subscript or a swizzle names. Entries are numbered row by row."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from labkit.base.errors import OutOfRangeError, TaichiIndexError, TaichiSyntaxError, TaichiTypeError
from labkit.base.scalars import i32
from labkit.compiler.ir.messages import listed
from labkit.compiler.ir.ops import Const, Op
from labkit.lang.core import tracing
from labkit.lang.core.diagnostics import also, counted, hinted
from labkit.lang.values.arithmetic import Expr, common_type, to_op, type_of

Shape = tuple[int, ...]
_SWIZZLE_LETTERS = ("xyzw", "rgba", "stpq")
SWIZZLES = frozenset(
    "".join(name)
    for group in _SWIZZLE_LETTERS
    for n in range(1, 5)
    for name in itertools.product(group, repeat=n)
)


def describe_shape(shape: Shape) -> str:
    if not shape:
        return "a scalar"
    return f"a vector of {shape[0]}" if len(shape) == 1 else f"a {shape[0]} x {shape[1]} matrix"


_MOST_IN_A_CHAIN = 8


class DynamicIndex(NamedTuple):
    """An entry that is chosen when the kernel runs."""

    shape: Shape
    indices: tuple[Any, ...]

    def options(self) -> list[tuple[Op, int]]:
        """Each entry that the index may select, as a pair of its condition and its number."""
        b = tracing.current().b
        axes = [
            [(b.within(index.op, at, at), at) for at in range(size)]
            if type(index) is Expr
            else [(b.all([]), index)]
            for index, size in zip(self.indices, self.shape, strict=True)
        ]
        return [
            (b.all([test for test, _ in parts]), _flat(self.shape, [at for _, at in parts]))
            for parts in itertools.product(*axes)
        ]

    def inside(self) -> Op:
        b, pairs = tracing.current().b, zip(self.indices, self.shape, strict=True)
        return b.all([b.within(to_op(at), 0, size - 1) for at, size in pairs])

    def flat(self) -> Op:
        """The entry's number, if it is `inside`."""
        return to_op(_flat(self.shape, [Expr(to_op(at, i32)) for at in self.indices]), i32)

    def check(self, action: str) -> None:
        b = tracing.current().b
        indices = [to_op(index) for index in self.indices]
        message = (f"{action} {describe_shape(self.shape)} at index [", *listed(indices), "] is out of range")
        b.check(self.inside(), OutOfRangeError, message, indices, hint="test the index first", fatal=False)

    def pick(self, entries: Sequence[Any]) -> Expr:
        """The chosen one of these values, or 0 out of range."""
        if tracing.current().config.options.debug:
            self.check("read of")
        b, dtype = tracing.current().b, common_type(entries)
        options = [(condition, to_op(entries[position], dtype)) for condition, position in self.options()]
        if len(options) > _MOST_IN_A_CHAIN and len(options) == len(entries):
            options = [(self.inside(), self._by_bits([value for _, value in options]))]
        result = to_op(0, dtype)
        for condition, value in options:
            result = b.select(condition, value, result)
        return Expr(result)

    def _by_bits(self, values: list[Op]) -> Op:
        """Each bit of the index halves the choice. That takes fewer tests, and fewer wait for each other."""
        b, index = tracing.current().b, self.flat()
        for bit in range((len(values) - 1).bit_length()):
            is_odd = b.arith("ne", b.arith("and", index, 1 << bit), 0)
            pairs = (values[at : at + 2] for at in range(0, len(values), 2))
            values = [b.select(is_odd, pair[-1], pair[0]) for pair in pairs]
        return values[0]


def _flat(shape: Shape, index: Sequence[Any]) -> Any:
    return index[0] if len(shape) == 1 else index[0] * shape[1] + index[1]


def integer_index(index: Any) -> Any:
    if type(index) is not int and type_of(index).is_float:
        problem = f"an index must be an integer, not an {type_of(index)}"
        raise TaichiTypeError(hinted(problem, "convert it with `int(...)`, or divide with `//`"))
    return index if type(index) is Expr else int(index)


def _position(index: Any, size: int, shape: Shape) -> Any:
    index = integer_index(index)
    if type(index) is Expr:
        return int(index.op.value) if type(index.op) is Const and 0 <= index.op.value < size else index
    if index < 0 and tracing.active.get() is not None:
        raise TaichiSyntaxError(hinted("kernels do not take negative indices", "count from 0"))
    if not -size <= index < size:
        raise TaichiIndexError(f"index {index} is out of range for {describe_shape(shape)}")
    return index % size


def plain_position(shape: Shape, key: Any) -> int | None:
    """The entry that Python's integers name, if they are in range from 0. `locate` does the rest."""
    if len(shape) == 1:
        return key if type(key) is int and 0 <= key < shape[0] else None
    if type(key) is tuple and len(key) == 2:
        i, j = key
        if type(i) is type(j) is int and 0 <= i < shape[0] and 0 <= j < shape[1]:
            return i * shape[1] + j
    return None


def is_several(key: Any) -> bool:
    """Whether a subscript has an index for each axis, in a tuple, a list or a vector."""
    return isinstance(key, tuple | list) or getattr(key, "ndim", 0) == 1


def locate(shape: Shape, key: Any) -> tuple[Shape, list[int | DynamicIndex]]:
    """The shape of `matrix[key]`, and where each of its entries comes from."""
    key = tuple(key) if is_several(key) else (key,)
    if len(key) != len(shape):
        problem = f"{describe_shape(shape)} takes {counted(len(shape), 'index', 'indices')}, not {len(key)}"
        raise also(TaichiIndexError, AssertionError)(
            hinted(problem, "write `v[i]`, `m[i, j]`, or `m[i, :]` for a row")
        )
    axes = [
        range(size)[index] if isinstance(index, slice) else [_position(index, size, shape)]
        for index, size in zip(key, shape, strict=True)
    ]
    result = tuple(len(axis) for axis in axes if isinstance(axis, range))
    if 0 in result:
        raise TaichiIndexError(f"this slice of {describe_shape(shape)} is empty")
    return result, [
        DynamicIndex(shape, index) if Expr in map(type, index) else _flat(shape, index)
        for index in itertools.product(*axes)
    ]


@functools.lru_cache(1024)
def swizzle(shape: Shape, name: str) -> tuple[Shape, list[int | DynamicIndex]] | None:
    """As `locate`, for an attribute such as `xy`. None if the name is no swizzle."""
    if name not in SWIZZLES or len(shape) != 1:
        return None
    letters = next(group for group in _SWIZZLE_LETTERS if name[0] in group)
    if max(map(letters.index, name)) >= shape[0]:
        problem = f"{describe_shape(shape)} has no `{name}`"
        raise TaichiSyntaxError(hinted(problem, f"its entries are {', '.join(letters[: shape[0]])}"))
    return (len(name),) if name[1:] else (), [letters.index(letter) for letter in name]
