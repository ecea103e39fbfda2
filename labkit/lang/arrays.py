"""NumPy arrays as the arguments of kernels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from labkit.compiler.ir.facts import Facts
from labkit.compiler.ir.ops import Op, Param
from labkit.compiler.ir.places import ArrayPlace, Buffer
from labkit.lang import dtypes, tracing
from labkit.lang.components import Shape
from labkit.lang.expr import Expr
from labkit.lang.matrix_type import MatrixType
from labkit.lang.mistakes import UnavailableError, hinted
from labkit.types.errors import TaichiRuntimeTypeError
from labkit.types.scalars import FROM_NUMPY, DataType, i32, i64

_SHORT_AXIS = 4


class ArrayForm(NamedTuple):
    """What a kernel is specialized on. A `huge` array has an axis that is too long for i32.

    The array has `ndim` axes and then the element's. Its shape ends in `fixed_sizes`, which holds the
    element and any short axes before it, so that an (n, 3) array vectorizes across its rows.
    """

    dtype: DataType
    ndim: int
    element_shape: Shape
    fixed_sizes: Shape
    contiguous: bool
    huge: bool
    overlaps: bool

    def params(self, array: NDArray[Any]) -> list[int]:
        """The values of `ArrayArgument.params`."""
        sizes = list(array.shape[: array.ndim - len(self.fixed_sizes)])
        return sizes if self.contiguous else sizes + [step // array.itemsize for step in array.strides]


@dataclass(frozen=True)
class ArrayType:
    """`ti.types.ndarray`. With a vector or matrix `dtype`, the last axes hold one element.

    `ndim` leaves those axes out. `boundary="clamp"` moves an index out of range to the nearest element.
    """

    dtype: Any = None
    ndim: int | None = None
    needs_grad: bool | None = None
    boundary: str = "unsafe"

    def __post_init__(self) -> None:
        if self.dtype is not None and not isinstance(self.dtype, MatrixType):
            dtypes.resolve(self.dtype)
        if self.needs_grad:
            raise UnavailableError("labkit does not have automatic differentiation yet")
        if self.boundary not in ("unsafe", "clamp"):
            raise ValueError(f"`boundary` is 'unsafe' or 'clamp', not {self.boundary!r}")

    def form_of(self, name: str, array: Any, overlaps: bool) -> ArrayForm:
        if not isinstance(array, np.ndarray):
            raise TaichiRuntimeTypeError(f"`{name}` takes a NumPy array, not `{type(array).__name__}`")
        dtype, flags = FROM_NUMPY.get(array.dtype), array.flags
        if dtype is None:
            hint = "convert it with `astype` to booleans, integers or floats in this machine's byte order"
            raise TaichiRuntimeTypeError(hinted(f"`{name}` cannot take an array of {array.dtype.str}", hint))
        if not flags.aligned:
            raise ValueError(
                hinted(f"the array for `{name}` is not aligned to its type", "pass `array.copy()`")
            )
        sizes: tuple[int | None, ...] = ()
        scalar = self.dtype
        if isinstance(scalar, MatrixType):
            sizes, scalar = scalar.sizes, scalar.scalar
        if scalar is not None and dtypes.resolve(scalar) is not dtype:
            raise ValueError(f"`{name}` takes an array of {dtypes.resolve(scalar)}, not of {dtype}")
        shape, ndim = array.shape, array.ndim - len(sizes)
        fits = ndim >= 0 and all(size in (None, n) for size, n in zip(sizes, shape[ndim:], strict=True))
        if not fits or self.ndim not in (None, ndim):
            wanted = ", ".join([*(["..."] if self.ndim is None else "_" * self.ndim), *map(str, sizes)])
            raise ValueError(f"`{name}` takes an array of shape ({wanted}), not {shape}")
        huge = max(shape, default=0) > i32.max
        overlaps = overlaps or (not flags.c_contiguous and _overlaps_itself(array))
        free = ndim
        while free > 1 and 0 < shape[free - 1] <= _SHORT_AXIS:
            free -= 1
        return ArrayForm(dtype, ndim, shape[ndim:], shape[free:], flags.c_contiguous, huge, overlaps)


def _overlaps_itself(array: NDArray[Any]) -> bool:
    """Whether two indices may name one element, as in a broadcast array or a sliding window."""
    reach = array.itemsize
    for step, size in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if size > 1 and step < reach:
            return True
        reach += step * max(size - 1, 0)
    return False


def overlap(array: Any, position: int, arrays: Sequence[Any]) -> bool:
    """Whether the array at this position may share memory with another."""
    return isinstance(array, np.ndarray) and any(
        at != position and isinstance(other, np.ndarray) and np.may_share_memory(array, other)
        for at, other in enumerate(arrays)
    )


class ArrayArgument:
    """An array as a kernel sees it."""

    def __init__(self, name: str, form: ArrayForm, *, clamps: bool) -> None:
        b = tracing.current().b
        size_type = i64 if form.huge else i32
        known = Facts(0, size_type.max)
        free = form.ndim + len(form.element_shape) - len(form.fixed_sizes)
        sizes = [Param(i64, name=f"{name}.shape[{axis}]", facts=known) for axis in range(free)]
        whole: list[Op] = [*sizes, *(b.const(n, i64) for n in form.fixed_sizes)]
        steps = (
            [] if form.contiguous else [Param(i64, name=f"{name}.strides[{a}]") for a in range(len(whole))]
        )
        self.params = sizes + steps
        self.place = ArrayPlace(
            name, Buffer(name, "array"), form.dtype, tuple(whole), tuple(steps) or None, form.overlaps
        )
        self.dtype, self.element_shape, self.clamps = form.dtype, form.element_shape, clamps
        self.shape = tuple(Expr(b.cast(size, size_type)) for size in whole[: form.ndim])

    def __repr__(self) -> str:
        return f"<array `{self.place.name}`>"
