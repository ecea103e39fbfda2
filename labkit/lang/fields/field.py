"""Fields, and their use from Python."""

import importlib
import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from labkit.base.errors import TaichiAssertionError, TaichiRuntimeError, TaichiTypeError
from labkit.base.quantized import QuantType
from labkit.base.scalars import DataType, Number
from labkit.lang.core import differentiation, tracing
from labkit.lang.core.diagnostics import also, hinted
from labkit.lang.core.unavailable import left_out
from labkit.lang.fields import range_checks, transfers
from labkit.lang.fields.component import DERIVATIVE_KINDS, Component, DerivativeKind, with_cell_access
from labkit.lang.fields.misuse import NotAnArray, index_hint
from labkit.lang.values import batched_writes, components, dtypes
from labkit.lang.values.components import Shape
from labkit.lang.values.matrix import Matrix, assemble, entries_for
from labkit.layouts.placement import Placement
from labkit.runtime import config, tensors
from labkit.runtime.cuda import stream
from labkit.runtime.cuda.arrays import DeviceArray, is_on_device
from labkit.runtime.transfers.cells import Cells, Index

_SEVERAL_INDICES = (tuple, list, Matrix, np.ndarray)


class IndexCountError(IndexError, AssertionError):
    """A field got the wrong number of indices from Python. Taichi raises `AssertionError`."""


def index_into(layout: Placement, key: Any) -> tuple[int, ...]:
    """A subscript from Python as one integer for each axis. It raises if there is no such cell."""
    parts = key if isinstance(key, _SEVERAL_INDICES) else () if key is None else (key,)
    try:
        index = tuple(map(operator.index, parts))
    except TypeError:
        problem = f"a field takes integer indices, not {key!r}"
        raise TypeError(hinted(problem, "for slices, use `to_numpy()` and `from_numpy()`")) from None
    if len(index) != len(layout.shape):
        problem = f"a field of shape {layout.shape} cannot take the index {list(index) or [None]}"
        raise IndexCountError(hinted(problem, index_hint(len(layout.shape))))
    if layout.contains(index):
        return index
    start = f", from {layout.origin}" if any(layout.origin) else ""
    raise also(IndexError, TaichiAssertionError)(
        f"index {list(index)} is out of range: the field's shape is {layout.shape}{start}"
    )


def _cell_values(values: Sequence[Any], dtype: DataType, *, cuts_fraction: bool = False) -> Sequence[Number]:
    """Numbers that cells of this type can store. It raises if one does not fit."""
    spans = dtypes.STORED_AS_GIVEN[dtype]
    for value in values:
        if not ((span := spans.get(type(value))) and span[0] <= value <= span[1]):
            return [_converted(each, dtype, cuts_fraction) for each in values]
    return values


def _converted(value: Any, dtype: DataType, cuts_fraction: bool) -> Number:
    value = dtypes.number(differentiation.plain(value))
    if not dtype.is_float:
        range_checks.require_number(dtype, value)
        if isinstance(value, float) and not (cuts_fraction or value.is_integer()):
            problem = f"a field of {dtype} cannot hold {value}"
            raise TypeError(hinted(problem, "round it with `int` or `round`"))
    return dtypes.converted(value, dtype)


def _entries_from_python(shape: Shape, value: Any) -> Sequence[Any]:
    """As `entries_for`, but the value may be a tensor. Asking that last keeps other writes quick."""
    try:
        return entries_for(shape, value)
    except TaichiTypeError:
        if not tensors.is_tensor(value):
            raise
    return entries_for(shape, tensors.on_host(value))


def _long_axes(shape: Shape) -> list[int]:
    return [size for size in shape if size != 1]


def _components(array: NDArray[Any]) -> list[NDArray[Any]]:
    return [array[..., at] for at in range(array.shape[-1])]


class Field(NotAnArray, ABC):
    """An array of scalars, vectors or matrices. `element_shape` is that of one cell's value."""

    dtype: DataType
    name: str
    element_shape: Shape = ()
    from_paddle, to_paddle = left_out("field", "from_paddle"), left_out("field", "to_paddle")

    @abstractmethod
    def scalar_fields(self) -> tuple["ScalarField", ...]:
        """The scalar field of each component, row by row."""

    def named_parts(self, name: str) -> dict[str, "Field"]:
        """The field under this name, or for a field of structs, its scalar, vector and matrix members."""
        return {name: self}

    @property
    def shape(self) -> Shape:
        shapes = {scalar.leaf.shape or () for scalar in self.scalar_fields()}
        if len(shapes) > 1:
            raise TaichiRuntimeError(f"the components of a field must have one shape, not {sorted(shapes)}")
        return shapes.pop()

    @property
    def quant(self) -> QuantType | None:
        """The type of a quantized field, whose `dtype` is the compute type."""
        slot = self.scalar_fields()[0].slot
        return slot.type if slot else None

    @property
    def snode(self) -> "PlacedNode":
        return PlacedNode(self.scalar_fields()[0])

    def parent(self, n: int = 1) -> Any:
        return self.snode.parent(n)

    def derivative_field(self, kind: DerivativeKind) -> Any:
        """The field of the same form that holds derivatives, placed or not. None if there can be none."""
        return None

    def placed_derivatives(self) -> dict[DerivativeKind, "Field"]:
        """Its `grad` and its `dual`, where they have been placed."""
        found = {kind: self.derivative_field(kind) for kind in DERIVATIVE_KINDS}
        return {
            kind: each
            for kind, each in found.items()
            if each is not None and all(scalar.is_placed for scalar in each.scalar_fields())
        }

    @property
    def grad(self) -> Any:
        return self.derivative_field("grad")

    @property
    def dual(self) -> Any:
        return self.derivative_field("dual")

    @cached_property
    def cell_access(self) -> Cells:
        with_cell_access.add(self)
        return transfers.cells_of(self.scalar_fields())

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "cell_access"}

    def checked_index(self, key: Any) -> Index:
        if tracing.active.get() is not None:
            tracing.require_python_scope(
                "a field in a plain Python function", "make the function a `ti.func`"
            )
        cells = self.cell_access
        return index_into(cells.layout, key) if (index := cells.plain_index(key)) is None else index

    def write_cell(self, index: Index, given: Sequence[Any]) -> None:
        """Check a number for each component, tell a tape, and write them."""
        values = _cell_values(given, self.dtype)
        transfers.notify_write(self, index, given)
        self._store(index, values)

    def _store(self, index: Index, values: Sequence[Number]) -> None:
        if (cells := self.cell_access).layout.packing:
            transfers.write_words(self.scalar_fields(), values, index)
        else:
            batched_writes.when_checked(cells.write, index, values)

    def __setitem__(self, key: Any, value: Any) -> None:
        self.write_cell(self.checked_index(key), _entries_from_python(self.element_shape, value))

    def fill(self, val: Any) -> None:
        """Set every cell. In a kernel, this is a loop over the field."""
        tracing.require_python_scope("`fill` in a plain Python function", "make the function a `ti.func`")
        given = _entries_from_python(self.element_shape, val)
        entries = _cell_values(given, self.dtype, cuts_fraction=True)
        transfers.notify_write(self, None, given)
        transfers.fill(self.scalar_fields(), entries)

    def to_numpy(self, dtype: Any = None) -> NDArray[Any]:
        """A copy. The axes of a vector or matrix come last."""
        tracing.require_python_scope("`to_numpy`")
        scalars = self.scalar_fields()
        array = np.empty((*self.shape, len(scalars)), self.dtype.numpy)
        transfers.to_arrays(scalars, _components(array))
        array = differentiation.notify_read(self, None, array.reshape(self.shape + self.element_shape))
        if dtype is None:
            return array
        return array.astype(dtype.numpy if isinstance(dtype, DataType) else dtype, copy=False)

    def from_numpy(self, arr: Any) -> None:
        """Copy from an array of the field's shape. Axes of length 1 may be missing from it, or added."""
        tracing.require_python_scope("`from_numpy`")
        array = given = np.asarray(arr)
        scalars = self.scalar_fields()
        if array.dtype.kind not in "biuf":
            raise TypeError(f"a field holds real numbers, not an array of {array.dtype}")
        if _long_axes(array.shape) != _long_axes(self.shape + self.element_shape):
            self._require_shape(array.shape)
        range_checks.require_array(self.dtype, array)
        with np.errstate(over="ignore", invalid="ignore"):
            array = array.astype(self.dtype.numpy, copy=False).reshape(*self.shape, len(scalars))
        transfers.notify_write(self, None, given)
        transfers.from_arrays(scalars, _components(array))

    def to_cupy(self) -> Any:
        """As `to_numpy`, but the copy is a CuPy array, and is made on the GPU."""
        tracing.require_python_scope("`to_cupy`")
        array = stream.current().device.new_array(self.shape + self.element_shape, self.dtype.numpy)
        transfers.to_device(self.scalar_fields(), DeviceArray.of(array))
        return differentiation.notify_read(self, None, array)

    def from_cupy(self, arr: Any) -> None:
        """As `from_numpy`, for a CuPy array of the field's own type."""
        tracing.require_python_scope("`from_cupy`")
        if not is_on_device(arr):
            raise TypeError(f"`from_cupy` takes a CuPy array, not `{type(arr).__name__}`")
        array = DeviceArray.of(arr)
        if array.dtype != self.dtype.numpy:
            problem = f"the field needs an array of {self.dtype}, not of {array.dtype}"
            raise TypeError(hinted(problem, "convert it with `astype`"))
        if not array.flags.aligned:
            raise ValueError(hinted("the array is not aligned to its type", "pass `array.copy()`"))
        self._require_shape(array.shape)
        transfers.notify_write(self, None, arr)
        transfers.from_device(self.scalar_fields(), array)

    def to_torch(self, device: Any = None) -> Any:
        """As `to_numpy`, but the copy is a PyTorch tensor on `device`, or on torch's default device."""
        torch = importlib.import_module("torch")
        device = torch.get_default_device() if device is None else torch.device(device)
        if device.type == "cuda" and config.current().on_gpu:
            return torch.from_dlpack(self.to_cupy()).to(device)
        return torch.from_numpy(self.to_numpy()).to(device)

    def from_torch(self, arr: Any) -> None:
        """As `from_numpy`, for a PyTorch tensor on any device."""
        if not tensors.is_tensor(arr):
            raise TypeError(f"`from_torch` takes a PyTorch tensor, not `{type(arr).__name__}`")
        is_alike = (str(arr.dtype), arr.shape) == (
            f"torch.{self.dtype.numpy}",
            self.shape + self.element_shape,
        )
        if arr.is_cuda and config.current().on_gpu and is_alike:
            self.from_cupy(arr)
        else:
            self.from_numpy(tensors.on_host(arr))

    def _require_shape(self, shape: Shape) -> None:
        if shape not in {self.shape + element for element in self._array_elements()}:
            raise also(ValueError, AssertionError)(
                f"the field needs an array of shape {self.shape + self.element_shape}, not {shape}"
            )

    def _array_elements(self) -> list[Shape]:
        """The shapes that a cell's value may have in an array."""
        return [self.element_shape]

    def word_by_word(self) -> AbstractContextManager[None]:
        """A context that batches the writes to components if they share words. Batching takes memory."""
        is_packed = any(scalar.slot for scalar in self.scalar_fields())
        return batched_writes.together() if is_packed else nullcontext()

    def _require_same_shape(self, other: "Field") -> None:
        if not isinstance(other, Field) or other.named_parts("").keys() != {""}:
            raise TypeError(f"`copy_from` takes a field of numbers here, not `{type(other).__name__}`")
        if self.shape != other.shape:
            raise ValueError(f"cannot copy a field of shape {other.shape} to one of shape {self.shape}")
        self._require_shape(other.shape + other._array_elements()[-1])

    def require_copyable(self, other: "Field") -> None:
        """Raise what `copy_from` would, without writing."""
        self._require_same_shape(other)
        for source in other.scalar_fields():
            range_checks.require_field(self.dtype, source)

    def copy_from(self, other: "Field") -> None:
        self._require_same_shape(other)
        if (listener := differentiation.listener()) is not None and listener.copied(self, other):
            return
        mine, theirs = self.scalar_fields(), other.scalar_fields()
        is_alike = self.element_shape == other.element_shape and len(mine) == len(theirs)
        if is_alike and listener is None and transfers.copy_in_fused_block(mine, theirs):
            return
        if is_alike and all(each.placement.is_sparse and not each.numbering for each in (*mine, *theirs)):
            self.require_copyable(other)
            transfers.copy_sparse(mine, theirs)
        elif config.current().on_gpu and self.dtype is other.dtype:
            self.from_cupy(other.to_cupy())
        else:
            self.from_numpy(other.to_numpy())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return self.to_numpy(dtype=dtype)

    def __iter__(self) -> NoReturn:
        hint = "write `for i in x` in a kernel, or use `x.to_numpy()`"
        raise NotImplementedError(hinted("Python cannot loop over a field", hint))

    @differentiation.untracked
    def __str__(self) -> str:
        usable = tracing.active.get() is None and all(scalar.is_placed for scalar in self.scalar_fields())
        is_vast = usable and self.scalar_fields()[0].placement.is_sparse and math.prod(self.shape) > 1 << 24
        return str(self.to_numpy()) if usable and not is_vast else repr(self)

    def __repr__(self) -> str:
        placed = all(scalar.is_placed for scalar in self.scalar_fields())
        element = "".join(f"{n} x " for n in self.element_shape) + str(self.quant or self.dtype)
        return f"<field of {element}, {f'shape {self.shape}' if placed else 'not placed'}>"


class ScalarField(Component, Field):
    """A field of scalars, which may be one component of a field of vectors, matrices or structs."""

    def scalar_fields(self) -> tuple["ScalarField", ...]:
        return (self,)

    def read(self, index: Index) -> Any:
        return differentiation.notify_read(self, index, self.cell_access.read(index)[0])

    def write(self, index: Index, value: Number) -> None:
        """Write a number that fits, unseen by a tape."""
        self._store(index, (value,))

    def __getitem__(self, key: Any) -> Any:
        return self.read(self.checked_index(key))


class MatrixField(Field):
    """A field of vectors or of matrices."""

    def __init__(self, element_shape: Shape, scalars: Sequence[ScalarField], name: str = "") -> None:
        self.element_shape, self._scalars = element_shape, tuple(scalars)
        self.dtype, self.name = scalars[0].dtype, name
        self.n, self.m = (*element_shape, 1)[:2]
        self.ndim = len(element_shape)
        self._derivative_fields: dict[DerivativeKind, MatrixField] = {}

    def scalar_fields(self) -> tuple[ScalarField, ...]:
        return self._scalars

    def derivative_field(self, kind: DerivativeKind) -> "MatrixField | None":
        if kind not in self._derivative_fields:
            scalars = [
                each for scalar in self._scalars if (each := scalar.derivative_field(kind)) is not None
            ]
            if scalars:
                name = self.name and f"{self.name}.{kind}"
                self._derivative_fields[kind] = MatrixField(self.element_shape, scalars, name)
        return self._derivative_fields.get(kind)

    def get_scalar_field(self, *indices: int) -> ScalarField:
        """One component, which shares this field's memory."""
        index = tuple(map(operator.index, indices))
        _, (position,) = components.locate((self.n, self.m), (*index, 0) if len(index) == 1 else index)
        assert isinstance(position, int)
        return self._scalars[position]

    def __getitem__(self, key: Any) -> Any:
        """A live view: it reads and writes the field."""
        return assemble(self.element_shape, _Cell(self, self.checked_index(key)))

    def read(self, index: Index) -> Sequence[Any]:
        """The components of a cell."""
        if differentiation.listener() is None:
            return self.cell_access.read(index)
        return [scalar.read(index) for scalar in self._scalars]

    def _array_elements(self) -> list[Shape]:
        return [(self.n, self.m), (self.n,)] if self.m == 1 else [self.element_shape]

    def to_numpy(self, keep_dims: bool = False, dtype: Any = None) -> NDArray[Any]:  # type: ignore[override]
        """A copy. A single column has no axis of its own, unless `keep_dims`."""
        return super().to_numpy(dtype).reshape(self.shape + self._array_elements()[0 if keep_dims else -1])

    def to_torch(self, device: Any = None, keep_dims: bool = False) -> Any:
        return super().to_torch(device).reshape(self.shape + self._array_elements()[0 if keep_dims else -1])


class _Cell(Sequence[Any]):
    """The components of one cell, as the entries of a `Matrix`."""

    __slots__ = ("_at", "_field")

    def __init__(self, field: MatrixField, index: Index) -> None:
        self._field, self._at = field, index

    def __len__(self) -> int:
        return len(self._field._scalars)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._field.read(self._at))

    def __getitem__(self, position: Any) -> Any:
        return self._field._scalars[position].read(self._at)

    def __setitem__(self, position: int, value: Any) -> None:
        self._field._scalars[position].write_cell(self._at, [value])


class PlacedNode:
    """A field, seen as a leaf of its tree."""

    def __init__(self, field: ScalarField) -> None:
        self.field = field

    @property
    def shape(self) -> Shape:
        return self.field.shape

    def parent(self, n: int = 1) -> Any:
        return self.field.node.parent(n - 1) if n > 0 else self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PlacedNode) and other.field is self.field

    def __hash__(self) -> int:
        return hash(self.field)

    def __repr__(self) -> str:
        return f"{self.field.node!r}.place({self.field!r})"
