"""`ti.ndarray`: an array that kernels take as an argument, without being compiled for its size."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from labkit.base.errors import TaichiIndexError, TaichiRuntimeError, TaichiRuntimeTypeError
from labkit.lang.core import differentiation, tracing
from labkit.lang.core.diagnostics import also, hinted
from labkit.lang.core.unavailable import missing_attribute
from labkit.lang.fields import declaring
from labkit.lang.fields.field import IndexCountError
from labkit.lang.fields.misuse import index_hint, missing_array_member
from labkit.lang.fields.shapes import axes, positive_sizes
from labkit.lang.fields.snode import Root
from labkit.lang.values import dtypes
from labkit.lang.values.matrix_type import MatrixType
from labkit.runtime import workspace
from labkit.runtime.storage.resident import ResidentArray

_AS_ARGUMENT = "pass it to a parameter that is annotated `ti.types.ndarray()`"


class Ndarray:
    """An array, stored as the row-major field `cells`. `resident` is its memory as kernels take it."""

    def __init__(self, element_type: Any, shape: Any, needs_grad: bool = False) -> None:
        tracing.require_python_scope("`ti.ndarray`")
        try:
            self.shape = positive_sizes(shape)
            self.dtype = dtypes.resolve(getattr(element_type, "scalar", element_type))
        except (TypeError, ValueError) as error:
            raise TaichiRuntimeTypeError(f"cannot make this ndarray: {error}") from None
        if needs_grad and not self.dtype.is_float:
            raise TaichiRuntimeError(f"an ndarray of {self.dtype} cannot have a gradient")
        self.element_shape = element_type.shape if isinstance(element_type, MatrixType) else ()
        self.element_type = replace(element_type, scalar=self.dtype) if self.element_shape else self.dtype
        self.cells = declaring.field(self.element_type)
        node = Root().dense(axes(*range(len(self.shape))), self.shape).place(self.cells)
        self.resident = ResidentArray(
            node.tree.storage, self.dtype.numpy, self.shape + self.element_shape, self.element_shape
        )
        self.grad: Ndarray | None = None
        if needs_grad:
            self.grad = type(self)(self.element_type, self.shape)
            for mine, its in zip(self.cells.scalar_fields(), self.grad.cells.scalar_fields(), strict=True):
                mine.derivative_fields["grad"], its.role = its, "grad"
                workspace.current().gradients.add(its)

    def _index(self, key: Any) -> tuple[int, ...]:
        tracing.require_python_scope("an ndarray that is not an argument", _AS_ARGUMENT)
        try:
            index: tuple[int, ...] = self.cells.checked_index(key)
        except IndexCountError:
            problem = f"an ndarray of shape {self.shape} cannot take the index {key}"
            raise TaichiIndexError(hinted(problem, index_hint(len(self.shape)))) from None
        return index

    def __getitem__(self, key: Any) -> Any:
        return self.cells[self._index(key)]

    def __setitem__(self, key: Any, value: Any) -> None:
        self.cells[self._index(key)] = value

    def fill(self, val: Any) -> None:
        tracing.require_python_scope("an ndarray that is not an argument", _AS_ARGUMENT)
        if isinstance(val, float) and math.isfinite(val) and not val.is_integer() and not self.dtype.is_float:
            raise TypeError(hinted(f"an ndarray of {self.dtype} cannot hold {val}", "round it with `int`"))
        self.cells.fill(val)

    def to_numpy(self) -> NDArray[Any]:
        return np.reshape(self.cells.to_numpy(), self.resident.shape)

    def from_numpy(self, arr: NDArray[Any]) -> None:
        if not isinstance(arr, np.ndarray):
            raise TypeError(f"`from_numpy` takes a NumPy array, not `{type(arr).__name__}`")
        self.cells.from_numpy(arr)

    def to_cupy(self) -> Any:
        return self.cells.to_cupy()

    def from_cupy(self, arr: Any) -> None:
        self.cells.from_cupy(arr)

    def to_torch(self, device: Any = None) -> Any:
        return self.cells.to_torch(device).reshape(self.resident.shape)

    def from_torch(self, arr: Any) -> None:
        self.cells.from_torch(arr)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.resident.dlpack_device()

    def __dlpack__(
        self, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> object:
        """Share the memory with another library, as in `torch.from_dlpack(array)`."""
        tracing.require_python_scope("`__dlpack__`")
        differentiation.notify_read(self.cells, None, None)
        options = {} if max_version is None else {"max_version": max_version}
        device = self.__dlpack_device__() if dl_device is None else (int(dl_device[0]), int(dl_device[1]))
        return self.resident.dlpack_capsule(device, stream, copy=copy, **options)

    def copy_from(self, other: "Ndarray") -> None:
        if not isinstance(other, Ndarray) or other.resident.shape != self.resident.shape:
            raise also(ValueError, AssertionError)(
                f"cannot copy {type(other).__name__} {np.shape(other)} to {self!r}"
            )
        self.cells.copy_from(other.cells)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Ndarray":
        deep = type(self)(self.element_type, self.shape, needs_grad=self.grad is not None)
        deep.copy_from(self)
        if deep.grad is not None and self.grad is not None:
            deep.grad.copy_from(self.grad)
        return deep

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.to_numpy(), dtype)

    def __iter__(self) -> Iterator[Any]:
        raise TypeError(hinted("Python cannot loop over an ndarray", "use `to_numpy()`, or a kernel"))

    def __repr__(self) -> str:
        return f"<ndarray of {self.element_type}, shape {self.shape}>"

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            raise missing_array_member("a `ti.ndarray`", name) or missing_attribute("ndarray", name)


class ScalarNdarray(Ndarray):
    pass


class VectorNdarray(Ndarray):
    @property
    def n(self) -> int:
        return self.element_shape[0]


class MatrixNdarray(Ndarray):
    @property
    def n(self) -> int:
        return self.element_shape[0]

    @property
    def m(self) -> int:
        return self.element_shape[1]


def ndarray(dtype: Any, shape: Any, needs_grad: bool = False) -> Ndarray:
    """Make an array of zeros. `dtype` is a scalar, vector or matrix type."""
    kind = (ScalarNdarray, VectorNdarray, MatrixNdarray)[dtype.ndim if isinstance(dtype, MatrixType) else 0]
    return kind(dtype, shape, needs_grad)
