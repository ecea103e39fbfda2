"""Small vectors and matrices. Their entries are Python numbers or run-time values."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from itertools import repeat
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from labkit.base.errors import TaichiCompilationError, TaichiIndexError, TaichiTypeError
from labkit.base.scalars import DataType
from labkit.lang.core import differentiation, tracing
from labkit.lang.core.diagnostics import also, hinted
from labkit.lang.values import arithmetic, batched_writes, components, dtypes
from labkit.lang.values.arithmetic import SCALARS, Expr, cast_scalar, common_type, to_op, typed_scalar
from labkit.lang.values.components import DynamicIndex, Shape, describe_shape
from labkit.lang.values.operators import Operators


class Matrix(Operators):
    """`entries` holds the rows one after another. A vector has a `shape` of one axis.

    Python computes with its own numbers, so `numpy_type` is what remembers that a `vec3` is of f32.
    """

    __slots__ = ("entries", "numpy_type", "shape")
    entries: Any
    numpy_type: np.dtype[Any] | None
    shape: Shape

    def __init__(self, arr: Any, dt: Any = None) -> None:
        if not isinstance(arr, ARRAY_LIKE):
            raise TaichiTypeError(f"a vector or matrix is made from a list, not from `{type(arr).__name__}`")
        shape, entries = _flatten(arr)
        if not 1 <= len(shape) <= 2 or not entries:
            raise ValueError(f"a vector or matrix has one or two axes that are not empty, not {shape}")
        self.shape = shape
        self.entries = unified(entries) if dt is None else typed(entries, dtypes.resolve(dt))
        self.numpy_type = None if dt is None else dtypes.resolve(dt).numpy

    # Shape and entries

    @property
    def n(self) -> int:
        return self.shape[0]

    @property
    def m(self) -> int:
        return self.shape[1] if len(self.shape) == 2 else 1

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def get_shape(self) -> Shape:
        return self.shape

    def __len__(self) -> int:
        return self.n

    def __iter__(self) -> Iterator[Any]:
        return iter(self.to_list())

    def to_list(self) -> list[Any]:
        entries, shape = list(self.entries), self.shape
        if len(shape) == 1:
            return entries
        return [entries[at : at + shape[1]] for at in range(0, len(entries), shape[1])]

    def to_numpy(self) -> NDArray[Any]:
        """An array of `numpy_type`, if that holds the entries."""
        array, wanted = self._exact_array(), self.numpy_type
        if wanted is None or (array.dtype.kind == "f") != (wanted.kind == "f") or array.dtype.kind in "bO":
            return array
        with np.errstate(over="ignore"):
            narrow = array.astype(wanted)
        fits = np.isinf(narrow) == np.isinf(array) if wanted.kind == "f" else narrow == array
        return narrow if fits.all() else array

    def _exact_array(self) -> NDArray[Any]:
        return np.array([dtypes.number(entry) for entry in self.entries]).reshape(self.shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return self.to_numpy() if dtype is None else np.asarray(self._exact_array(), dtype)

    @differentiation.untracked
    def __repr__(self) -> str:
        return str(self.to_list() if Expr in map(type, self.entries) else self._exact_array())

    def __reduce__(self) -> tuple[Any, ...]:
        return assemble, (self.shape, list(self.entries), self.numpy_type)

    def _read(self, shape: Shape, positions: list[int | DynamicIndex]) -> Any:
        entries = self.entries
        parts = [entries[at] if isinstance(at, int) else at.pick(entries) for at in positions]
        return assemble(shape, parts, self.numpy_type)

    def _write(self, shape: Shape, positions: Sequence[int | DynamicIndex], value: Any) -> None:
        entries = self.entries
        parts = [each if type(each) is Expr else dtypes.number(each) for each in entries_for(shape, value)]
        if len(parts) == 1:
            entries[positions[0]] = parts[0]
            return
        with batched_writes.together():
            for position, part in zip(positions, parts, strict=True):
                entries[position] = part

    def _key(self, key: Any) -> Any:
        """Outside kernels, one index of a matrix names a row."""
        is_row = self.ndim == 2 and not components.is_several(key) and tracing.active.get() is None
        return (key, slice(None)) if is_row else key

    def __getitem__(self, key: Any) -> Any:
        if (position := components.plain_position(self.shape, key)) is not None:
            return self.entries[position]
        shape, positions = components.locate(self.shape, self._key(key))
        if shape and self._key(key) is not key:
            return assemble(shape, _Row(self.entries, positions))
        return self._read(shape, positions)

    def __setitem__(self, key: Any, value: Any) -> None:
        if (position := components.plain_position(self.shape, key)) is not None:
            self._write((), (position,), value)
        else:
            self._write(*components.locate(self.shape, self._key(key)), value)

    def __dir__(self) -> list[str]:
        return [name for name in super().__dir__() if name not in components.SWIZZLES or len(name) == 1]

    def fill(self, val: Any) -> None:
        self._write(self.shape, range(len(self.entries)), val)

    # Entry by entry

    def operate(self, name: str, *operands: Any) -> Any:
        if isinstance(operands[0], _OPERANDS) and isinstance(operands[-1], _OPERANDS):
            return elementwise(getattr(arithmetic, name), *operands)
        return NotImplemented

    def cast(self, dtype: Any) -> Any:
        dtype = dtypes.resolve(dtype)
        return assemble(self.shape, [cast_scalar(entry, dtype) for entry in self.entries], dtype.numpy)

    # Reductions

    def sum(self) -> Any:
        return reduce(arithmetic.add, self.entries)

    def max(self) -> Any:
        return reduce(arithmetic.maximum, self.entries)

    def min(self) -> Any:
        return reduce(arithmetic.minimum, self.entries)

    def any(self) -> Any:
        return reduce(arithmetic.bit_or, (self != 0).entries)

    def all(self) -> Any:
        return reduce(arithmetic.bit_and, (self != 0).entries)

    def norm_sqr(self) -> Any:
        entries = list(self.entries)
        return reduce(arithmetic.add, list(map(arithmetic.mul, entries, entries)))

    def norm(self, eps: Any = 0) -> Any:
        """`sqrt(norm_sqr() + eps)`."""
        return arithmetic.sqrt(_plus(self.norm_sqr(), eps))

    def norm_inv(self, eps: Any = 0) -> Any:
        return arithmetic.quotient(1, self.norm(eps))

    def normalized(self, eps: Any = 0) -> Any:
        """The vector over `norm() + eps`."""
        self._require_vector("normalized")
        return self * arithmetic.quotient(1, _plus(self.norm(), eps))

    # Linear algebra

    def _require_vector(self, method: str, other: Any = None) -> None:
        if len(self.shape) != 1 or (other is not None and other.shape != self.shape):
            given = " and ".join(describe_shape(v.shape) for v in (self, other) if v is not None)
            wanted = "a vector" if other is None else "two vectors of one length"
            raise TaichiTypeError(f"`{method}` takes {wanted}, not {given}")

    def _square_rows(self, method: str, largest: float = math.inf) -> list[list[Any]]:
        if self.shape != (self.n, self.n) or self.n > largest:
            limit = f" of up to {largest} x {largest}" if largest < math.inf else ""
            raise TaichiCompilationError(
                f"`{method}` takes a square matrix{limit}, not {describe_shape(self.shape)}"
            )
        return self.to_list()

    def _type_with(self, other: "Matrix") -> np.dtype[Any] | None:
        return self.numpy_type if self.numpy_type is other.numpy_type else None

    def dot(self, other: Any) -> Any:
        other = as_matrix(other)
        self._require_vector("dot", other)
        return _dot(self.entries, other.entries)

    def cross(self, other: Any) -> Any:
        other = as_matrix(other)
        self._require_vector("cross", other)
        a, b = self.to_list(), other.to_list()
        if self.n == 2:
            return a[0] * b[1] - a[1] * b[0]
        if self.n != 3:
            raise TaichiCompilationError(f"`cross` takes vectors of 2 or 3, not of {self.n}")
        entries = [a[i] * b[j] - a[j] * b[i] for i, j in ((1, 2), (2, 0), (0, 1))]
        return assemble((3,), entries, self._type_with(other))

    def outer_product(self, other: Any) -> Any:
        other = as_matrix(other)
        for vector in (self, other):
            vector._require_vector("outer_product")
        return assemble(
            (self.n, other.n), [arithmetic.mul(a, b) for a in self.entries for b in other.entries]
        )

    def __matmul__(self, other: Any) -> Any:
        if not isinstance(other, ARRAY_LIKE):
            return NotImplemented
        other = as_matrix(other)
        if self.shape[-1] != other.n:
            problem = f"cannot multiply {describe_shape(self.shape)} by {describe_shape(other.shape)}"
            raise TaichiCompilationError(
                hinted(problem, "the left needs as many columns as the right has rows")
            )
        rows = self.to_list() if self.ndim == 2 else [self.to_list()]
        entries, m = list(other.entries), other.m
        columns = [entries[at::m] for at in range(m)]
        products = [_dot(row, col) for row in rows for col in columns]
        return assemble(self.shape[:-1] + other.shape[1:], products, self._type_with(other))

    def __rmatmul__(self, other: Any) -> Any:
        return as_matrix(other) @ self if isinstance(other, ARRAY_LIKE) else NotImplemented

    def transpose(self) -> Any:
        if self.ndim == 1:
            hint = "for `a @ b.transpose()`, write `a.outer_product(b)`"
            raise TaichiCompilationError(hinted("a vector has no transpose", hint))
        entries = [entry for column in zip(*self, strict=True) for entry in column]
        return assemble(self.shape[::-1], entries, self.numpy_type)

    def trace(self) -> Any:
        return reduce(arithmetic.add, [row[at] for at, row in enumerate(self._square_rows("trace"))])

    def determinant(self) -> Any:
        return _determinant(self._square_rows("determinant", 4))

    def inverse(self) -> Any:
        rows, n = self._square_rows("inverse", 4), self.n
        if not common_type(self.entries).is_float:
            return self.cast(float).inverse()
        adjugate = [_cofactor(rows, j, i) for i in range(n) for j in range(n)]
        return assemble(self.shape, adjugate) * arithmetic.quotient(1, _determinant(rows))

    # Constructors

    @staticmethod
    def zero(dt: Any, n: int, m: int | None = None) -> "Matrix":
        return Matrix(np.zeros((n,) if m is None else (n, m), int), dt)

    @staticmethod
    def one(dt: Any, n: int, m: int | None = None) -> "Matrix":
        return Matrix(np.ones((n,) if m is None else (n, m), int), dt)

    @staticmethod
    def unit(n: int, i: Any, dt: Any = None) -> "Matrix":
        if type(i) is not Expr and not 0 <= i < n:
            raise TaichiCompilationError(f"a vector of {n} has no axis {i}")
        return Matrix([i == at for at in range(n)], dt or int)

    @staticmethod
    def identity(dt: Any, n: int) -> "Matrix":
        return Matrix(np.eye(n, dtype=int), dt)

    @staticmethod
    def diag(dim: int, val: Any) -> "Matrix":
        zero = cast_scalar(0, val.dtype) if type(val) is Expr else 0
        return Matrix([[val if i == j else zero for j in range(dim)] for i in range(dim)])

    @staticmethod
    def rows(rows: Sequence[Any]) -> "Matrix":
        matrix = Matrix(rows)
        if matrix.ndim != 2:
            raise TaichiCompilationError("rows and columns must be given as a list of vectors or of lists")
        return matrix

    @staticmethod
    def cols(cols: Sequence[Any]) -> Any:
        return Matrix.rows(cols).transpose()


class _Swizzle:
    """An attribute such as `x` or `zyx`."""

    __slots__ = ("_name",)

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, matrix: Matrix | None, owner: type) -> Any:
        if matrix is None:
            return self
        shape, positions = components.swizzle(matrix.shape, self._name) or self._refuse()
        return matrix._read(shape, positions) if shape else matrix.entries[positions[0]]

    def __set__(self, matrix: Matrix, value: Any) -> None:
        matrix._write(*(components.swizzle(matrix.shape, self._name) or self._refuse()), value)

    def _refuse(self) -> NoReturn:
        problem = f"a matrix has no `{self._name}`"
        raise also(TaichiIndexError, AttributeError)(hinted(problem, "write `m[i, j]`"))


# A `__getattr__` and a `__setattr__` would be shorter, but would slow down every use of any attribute.
for _name in components.SWIZZLES:
    setattr(Matrix, _name, _Swizzle(_name))


class Vector(Matrix):
    __slots__ = ()


class _Row(Sequence[Any]):
    """Some entries of a matrix, so that `m[i][j] = value` reaches the matrix."""

    def __init__(self, entries: Any, positions: list[Any]) -> None:
        self._entries, self._positions = entries, positions

    def __len__(self) -> int:
        return len(self._positions)

    def __getitem__(self, at: Any) -> Any:
        return self._entries[self._positions[at]]

    def __setitem__(self, at: int, value: Any) -> None:
        self._entries[self._positions[at]] = value


_SEQUENCES = (list, tuple, range)
ARRAY_LIKE = (*_SEQUENCES, Matrix, np.ndarray)
_OPERANDS = (Matrix, *SCALARS, *ARRAY_LIKE)
PLAIN_SCALARS = dtypes.PYTHON_NUMBERS | {Expr}
"""The types that are scalars as they are. Most operands have one, so they are tested for first."""


def assemble(shape: Shape, entries: Sequence[Any], numpy_type: np.dtype[Any] | None = None) -> Any:
    """A scalar, vector or matrix of entries that are known to be right."""
    if not shape:
        return entries[0]
    matrix = object.__new__(Vector if len(shape) == 1 else Matrix)
    matrix.shape, matrix.entries, matrix.numpy_type = shape, entries, numpy_type
    return matrix


def _flatten(value: Any) -> tuple[Shape, list[Any]]:
    if isinstance(value, _SEQUENCES) and PLAIN_SCALARS.issuperset(map(type, value)):
        return (len(value),), list(value)
    if isinstance(value, Matrix):
        return value.shape, list(value.entries)
    if isinstance(value, np.ndarray):
        return value.shape, value.ravel().tolist()
    if not isinstance(value, ARRAY_LIKE):
        return (), [value]
    inner: Shape | None = None
    entries = []
    for shape, more in map(_flatten, value):
        if inner not in (None, shape):
            raise ValueError(
                "the rows of a matrix must have one length, and the entries of a vector be scalars"
            )
        inner = shape
        entries += more
    return (len(value), *(inner or ())), entries


def unified(entries: Sequence[Any]) -> list[Any]:
    """The entries in one type. They stay Python numbers if they all are."""
    kinds = set(map(type, entries))
    if Expr in kinds:
        dtype = common_type(entries)
        return [Expr(to_op(entry, dtype)) for entry in entries]
    if not kinds <= dtypes.PYTHON_NUMBERS:
        entries = list(map(dtypes.number, entries))
        kinds = set(map(type, entries))
    if len(kinds) == 1:
        return list(entries)
    return list(map(int if kinds == {int, bool} else dtypes.as_float, entries))


def typed(entries: Iterable[Any], dtype: DataType) -> list[Any]:
    return list(map(typed_scalar, entries, repeat(dtype)))


def as_matrix(value: Any) -> Matrix:
    return value if isinstance(value, Matrix) else Matrix(value)


def as_operand(value: Any) -> Any:
    """A scalar or a `Matrix`. Lists and NumPy arrays stand for vectors and matrices."""
    if type(value) in PLAIN_SCALARS or isinstance(value, Matrix):
        return value
    is_array = isinstance(value, ARRAY_LIKE) and getattr(value, "shape", None) != ()
    return Matrix(value) if is_array else dtypes.number(value)


def entries_for(shape: Shape, value: Any) -> Sequence[Any]:
    """What assigning `value` puts in each entry of a target of this shape. A scalar goes into all."""
    if type(value) not in PLAIN_SCALARS and not isinstance(value, Matrix):
        value = as_operand(value)
    if not isinstance(value, Matrix):
        return [value] * math.prod(shape) if shape else [value]
    if value.shape != shape:
        problem = f"cannot assign {describe_shape(value.shape)} to {describe_shape(shape)}"
        raise also(TaichiTypeError, IndexError, AssertionError)(
            hinted(problem, "a variable keeps the shape of its first value, and a field its own")
        )
    return list(value.entries)


def _are_for_numpy(operands: Sequence[Any]) -> bool:
    has_array = any(isinstance(operand, np.ndarray) for operand in operands)
    return has_array and not any(isinstance(operand, Matrix) for operand in operands)


def elementwise(function: Callable[..., Any], *operands: Any) -> Any:
    """Apply a function of scalars to each entry. Scalar operands are repeated."""
    if type(operands[0]) in PLAIN_SCALARS and (
        len(operands) == 1 or PLAIN_SCALARS.issuperset(map(type, operands))
    ):
        return function(*operands)
    shape: Shape = ()
    columns, numpy_type = [], None
    for value in operands:
        if type(value) not in PLAIN_SCALARS and not isinstance(value, Matrix):
            if tracing.active.get() is None and _are_for_numpy(operands):
                return np.vectorize(function)(*map(np.asarray, operands))[()]
            value = as_operand(value)
        if not isinstance(value, Matrix):
            columns.append(repeat(value))
        elif shape and value.shape != shape:
            raise _unlike_shapes(shape, value.shape)
        else:
            numpy_type = None if shape and value.numpy_type is not numpy_type else value.numpy_type
            shape = value.shape
            columns.append(value.entries)
    if not shape:
        return function(*map(next, columns))
    return assemble(shape, list(map(function, *columns)), numpy_type)


def _unlike_shapes(*shapes: Shape) -> Exception:
    problem = f"cannot combine {' with '.join(map(describe_shape, shapes))} entry by entry"
    return also(TaichiTypeError, ValueError)(
        hinted(problem, "the shapes must be equal; the matrix product is `@`")
    )


def _plus(value: Any, eps: Any) -> Any:
    return value if type(eps) is int and eps == 0 else value + eps


def _dot(a: Iterable[Any], b: Iterable[Any]) -> Any:
    return reduce(arithmetic.add, map(arithmetic.mul, a, b))


def _cofactor(rows: list[list[Any]], i: int, j: int) -> Any:
    minor = _determinant([row[:j] + row[j + 1 :] for row in rows[:i] + rows[i + 1 :]])
    return -minor if (i + j) % 2 else minor


def _determinant(rows: list[list[Any]]) -> Any:
    if len(rows) <= 1:
        return rows[0][0] if rows else 1
    return _dot(rows[0], [_cofactor(rows, 0, j) for j in range(len(rows))])
