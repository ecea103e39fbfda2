"""`SparseMatrix`, which wraps a SciPy matrix on the host, and the builder that kernels fill."""

import importlib
import numbers
import operator
import os
import warnings
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labkit.base.errors import TaichiRuntimeError
from labkit.base.scalars import FROM_NUMPY, DataType, f32, f64, i32
from labkit.lang.core import differentiation, tracing
from labkit.lang.core.diagnostics import also, hinted
from labkit.lang.fields.field import Field
from labkit.lang.fields.ndarray import Ndarray, ndarray
from labkit.lang.fields.triplets import ROOM_HINT, TripletStore
from labkit.lang.values import dtypes

_MOST_PRINTED_ENTRIES = 1 << 16

MismatchError = also(TaichiRuntimeError, ValueError, AssertionError)
"""Shapes, types or options do not fit. Taichi raises the first class or the last."""


def scipy_module(name: str = "sparse") -> Any:
    """A part of SciPy, which is too slow to import with labkit."""
    return importlib.import_module(f"scipy.{name}")


def real_type(dtype: Any) -> DataType:
    if (resolved := dtypes.resolve(dtype)) not in (f32, f64):
        raise MismatchError(f"a sparse matrix holds f32 or f64, not {resolved}")
    return resolved


def as_vector(vector: Any, length: int) -> NDArray[np.float64]:
    """The values of a field, an ndarray or a NumPy array that must have this length."""
    if not isinstance(vector, Field | Ndarray | np.ndarray) or hasattr(vector, "field_dict"):
        raise also(TaichiRuntimeError, TypeError)(
            f"a vector is a field, a `ti.ndarray` or a NumPy array, not `{type(vector).__name__}`"
        )
    values = np.asarray(vector).astype(np.float64, casting="same_kind")
    if values.shape not in ((length,), (length, 1)):
        raise MismatchError(f"the matrix needs a vector of shape ({length},), not {values.shape}")
    return values.ravel()


def vector_like(given: Any, values: NDArray[Any], dtype: DataType) -> Any:
    """A result, as an ndarray if the vector that was `given` is one, and otherwise as a NumPy array."""
    with np.errstate(over="ignore"):
        values = values.astype(dtype.numpy)
    if not isinstance(given, Ndarray):
        return values
    (result := ndarray(dtype, len(values))).from_numpy(values)
    return result


def _size(name: str, value: Any, least: int = 1) -> int:
    if not isinstance(value, numbers.Integral) or not least <= int(value) <= i32.max:
        raise MismatchError(f"`{name}` must be an integer from {least} to {i32.max}, not {value!r}")
    return int(value)


def _shape(rows: Any, columns: Any, storage_format: str, names: tuple[str, str]) -> tuple[int, int]:
    if storage_format not in ("col_major", "row_major"):
        raise MismatchError(f"`storage_format` is 'col_major' or 'row_major', not {storage_format!r}")
    return _size(names[0], rows), _size(names[1], rows if columns is None else columns)


def _summed(rows: Any, columns: Any, values: Any, shape: tuple[int, int], dtype: DataType) -> Any:
    """The matrix of some triplets. They are added in f64, so for f32 their order hardly matters."""
    matrix = scipy_module().csr_array((values.astype(np.float64), (rows, columns)), shape)
    return matrix.astype(dtype.numpy, copy=False)


class _Pattern:
    """Where triplets went in a matrix. A time step usually adds the same ones again, with other values."""

    def __init__(self, rows: Any, columns: Any, matrix: Any) -> None:
        self._rows, self._columns, self._matrix = rows.copy(), columns.copy(), matrix.copy()

    def is_of(self, rows: Any, columns: Any) -> bool:
        return np.array_equal(rows, self._rows) and np.array_equal(columns, self._columns)

    @cached_property
    def _positions(self) -> Any:
        entries, shape = self._matrix.tocoo(), self._matrix.shape
        cells = np.ravel_multi_index((entries.row, entries.col), shape)
        return np.searchsorted(cells, np.ravel_multi_index((self._rows, self._columns), shape))

    def summed(self, values: Any) -> Any:
        matrix = self._matrix.copy()
        matrix.data[:] = np.bincount(self._positions, values, matrix.nnz)
        return matrix


class SparseMatrixBuilder(TripletStore):
    """Collects what kernels add with `A[i, j] += v`. Without `num_cols` the matrix is square."""

    def __init__(
        self,
        num_rows: Any = None,
        num_cols: Any = None,
        max_num_triplets: Any = 0,
        dtype: Any = f32,
        storage_format: str = "col_major",
    ) -> None:
        tracing.require_python_scope("`SparseMatrixBuilder`")
        shape = _shape(num_rows, num_cols, storage_format, ("num_rows", "num_cols"))
        self.num_rows, self.num_cols = shape
        if isinstance(max_num_triplets, float) and max_num_triplets.is_integer():  # As in `1e6`.
            max_num_triplets = int(max_num_triplets)
        super().__init__(shape, _size("max_num_triplets", max_num_triplets, 0), real_type(dtype))
        self._pattern: _Pattern | None = None

    def print_triplets(self) -> None:
        rows, columns, values = self.triplets()
        print(f"n={self.num_rows}, m={self.num_cols}, num_triplets={len(rows)} (max={self.max_num_triplets})")
        for row, column, value in zip(rows, columns, values, strict=True):
            print(f"[{row}, {column}] = {value:g}")

    def summed(self) -> Any:
        """The SciPy matrix of the triplets so far."""
        rows, columns, values = self.triplets()
        if self._pattern and self._pattern.is_of(rows, columns):
            return self._pattern.summed(values)
        matrix = _summed(rows, columns, values, self.shape, self.dtype)
        self._pattern = _Pattern(rows, columns, matrix)
        return matrix

    def build(self, dtype: Any = None, _format: str = "CSR") -> "SparseMatrix":
        """Add up the triplets, and empty the builder. As in Taichi, the matrix has the builder's type."""
        tracing.require_python_scope("`build`")
        try:
            if self.count() > self.max_num_triplets:
                problem = f"this builder has lost entries: it has room for {self.max_num_triplets} triplets"
                raise IndexError(hinted(problem, ROOM_HINT))
            return SparseMatrix._of(self.summed())
        finally:
            self.clear()


class SparseMatrix:
    """An `n` x `m` matrix of zeros, or a copy of `sm`, which may also be a SciPy matrix.

    `matrix` is the `scipy.sparse.csr_array` that holds it.
    """

    __array_ufunc__ = None  # So that `np.float32(2) * A` comes here.

    def __init__(
        self,
        n: Any = None,
        m: Any = None,
        sm: Any = None,
        dtype: Any = f32,
        storage_format: str = "col_major",
    ) -> None:
        sparse = scipy_module()
        if sm is None:
            shape = _shape(n, m, storage_format, ("n", "m"))
            self.matrix = sparse.csr_array(shape, dtype=real_type(dtype).numpy)
        elif sparse.issparse(source := getattr(sm, "matrix", sm)) and source.dtype.kind in "biuf":
            kept = source.dtype if source.dtype in (f32.numpy, f64.numpy) else real_type(dtype).numpy
            self.matrix = sparse.csr_array(source, dtype=kept, copy=True)
        else:
            raise TypeError(f"`sm` is a `SparseMatrix` or a real SciPy matrix, not `{type(sm).__name__}`")

    @classmethod
    def _of(cls, matrix: Any) -> "SparseMatrix":
        made = object.__new__(cls)
        made.matrix = matrix.tocsr()
        return made

    @property
    def shape(self) -> tuple[int, int]:
        return self.n, self.m

    @property
    def n(self) -> int:
        return int(self.matrix.shape[0])

    @property
    def m(self) -> int:
        return int(self.matrix.shape[1])

    @property
    def dtype(self) -> DataType:
        return FROM_NUMPY[self.matrix.dtype]

    def _entrywise(self, function: Any, other: Any) -> Any:
        if not isinstance(other, SparseMatrix):
            return NotImplemented
        if other.shape != self.shape:
            raise MismatchError(f"cannot combine sparse matrices of shapes {self.shape} and {other.shape}")
        return self._of(function(self.matrix, other.matrix))

    def _become(self, result: Any) -> Any:
        if result is NotImplemented:
            return result
        self.matrix = result.matrix.astype(self.matrix.dtype, copy=False)
        return self

    def __add__(self, other: Any) -> Any:
        return self._entrywise(operator.add, other)

    def __sub__(self, other: Any) -> Any:
        return self._entrywise(operator.sub, other)

    def __iadd__(self, other: Any) -> Any:
        return self._become(self.__add__(other))

    def __isub__(self, other: Any) -> Any:
        return self._become(self.__sub__(other))

    def __mul__(self, other: Any) -> Any:
        """By a number, or entry by entry."""
        if isinstance(other, numbers.Real | differentiation.Traced):
            return self._of(self.matrix * float(other))  # type: ignore[arg-type]
        return self._entrywise(operator.mul, other)

    __rmul__ = __mul__

    def __neg__(self) -> "SparseMatrix":
        return self._of(-self.matrix)

    def __matmul__(self, other: Any) -> Any:
        if not isinstance(other, SparseMatrix):
            return vector_like(other, self.matrix @ as_vector(other, self.m), self.dtype)
        if other.n != self.m:
            raise MismatchError(f"cannot multiply sparse matrices of shapes {self.shape} and {other.shape}")
        return self._of(self.matrix @ other.matrix)

    def transpose(self) -> "SparseMatrix":
        return self._of(self.matrix.T)

    def _index(self, key: Any) -> tuple[int, int]:
        tracing.require_python_scope("a `SparseMatrix`", "multiply by it in Python, and pass the result")
        if np.shape(key) != (2,) or not all(hasattr(part, "__index__") for part in key):
            raise TypeError(f"a sparse matrix takes two integer indices, not {key!r}")
        row, column = map(operator.index, key)
        if not (0 <= row < self.n and 0 <= column < self.m):
            raise IndexError(f"index [{row}, {column}] is out of range: the matrix is {self.n} x {self.m}")
        return row, column

    def __getitem__(self, key: Any) -> float:
        return float(self.matrix[self._index(key)])

    def __setitem__(self, key: Any, value: Any) -> None:
        with warnings.catch_warnings(action="ignore", category=scipy_module().SparseEfficiencyWarning):
            self.matrix[self._index(key)] = float(value)

    def build_from_ndarray(self, ndarray: Any) -> None:
        """Replace the entries by the sum of the triplets in an array: a row, a column, a value, and so on."""
        if not isinstance(ndarray, Ndarray | np.ndarray) or (given := np.asarray(ndarray)).size % 3:
            raise MismatchError("`build_from_ndarray` takes an array of three numbers for each triplet")
        triplets = given.reshape(-1, 3)
        indices = triplets[:, :2]
        if not (
            fits := ((indices >= 0) & (indices < self.shape) & (indices == indices.round())).all(1)
        ).all():
            raise IndexError(f"{indices[~fits][0].tolist()} is no index of a {self.n} x {self.m} matrix")
        rows, columns = indices.astype(np.int32).T
        self.matrix = _summed(rows, columns, triplets[:, 2], self.shape, self.dtype)

    def mmwrite(self, filename: str | os.PathLike[str]) -> None:
        """Save it in the Matrix Market format."""
        with open(filename, "wb") as file:  # SciPy would add `.mtx` to a name.
            scipy_module("io").mmwrite(file, self.matrix, symmetry="general")

    def __repr__(self) -> str:
        if self.n * self.m > _MOST_PRINTED_ENTRIES:
            return f"<sparse matrix of {self.dtype}, shape {self.shape}, {self.matrix.nnz} entries>"
        rows = [[f"{value:.4g}" for value in row] for row in self.matrix.toarray().tolist()]
        width = max(len(text) for row in rows for text in row)
        return "\n".join(f"[{', '.join(text.rjust(width) for text in row)}]" for row in rows)
