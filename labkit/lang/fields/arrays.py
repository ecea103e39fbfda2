"""Ndarrays, and the arrays of NumPy, PyTorch and other libraries, as the arguments of kernels."""

import copy
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from labkit.base.errors import TaichiRuntimeTypeError
from labkit.base.scalars import FROM_NUMPY, DataType, i32, i64
from labkit.compiler.ir.ops import IntInfo, Op, Param
from labkit.compiler.ir.places import ArrayPlace, Buffer
from labkit.lang.core import tracing
from labkit.lang.core.diagnostics import hinted
from labkit.lang.fields.ndarray import Ndarray
from labkit.lang.values import dtypes
from labkit.lang.values.arithmetic import Expr
from labkit.lang.values.components import Shape, describe_shape
from labkit.lang.values.matrix_type import MatrixType
from labkit.runtime import tensors
from labkit.runtime.cuda.arrays import Array, DeviceArray, address_of, byte_range, is_on_device
from labkit.runtime.storage.resident import ResidentArray


class ArrayMismatchError(TaichiRuntimeTypeError, ValueError):
    """An argument is not the array that its annotation asks for. Taichi raises either class."""


class ArrayForm(NamedTuple):
    """What a kernel is specialized on. A `huge` array has an axis that is too long for i32.

    The array has `ndim` axes and then the element's. Its shape ends in `fixed_sizes`, which holds the
    element and any short axes before it, so that an (n, 3) array vectorizes across its rows.
    `overlaps` and `view` are those of `ArrayPlace`. `grad` is the form of the array's gradient.
    """

    dtype: DataType
    ndim: int
    element_shape: Shape
    fixed_sizes: Shape
    contiguous: bool
    huge: bool
    overlaps: bool
    view: int | None
    grad: "ArrayForm | None" = None


@dataclass(frozen=True, eq=False)
class ArrayType:
    """`ti.types.ndarray`. With a vector or matrix `dtype`, the last axes hold one element.

    `ndim` leaves those axes out. `boundary="clamp"` moves an index out of range to the nearest element.
    """

    dtype: Any = None
    ndim: int | None = None
    needs_grad: bool | None = None
    boundary: str = "unsafe"
    element_dim: int | None = None
    element_shape: Shape | None = None
    field_dim: None = None
    short_axis: ClassVar[int] = 4  # The sizes of last axes up to this long are compiled in.

    def __post_init__(self) -> None:
        if self.field_dim is not None:
            raise ValueError("`field_dim` is now called `ndim`")
        if sizes := self.element_shape or (None,) * (self.element_dim or 0):  # Taichi's older spelling.
            object.__setattr__(
                self, "dtype", MatrixType(tuple(sizes), getattr(self.dtype, "scalar", self.dtype))
            )
        if self.dtype is not None and not isinstance(self.dtype, MatrixType):
            dtypes.resolve(self.dtype)
        if self.boundary not in ("unsafe", "clamp"):
            raise ValueError(f"`boundary` is 'unsafe' or 'clamp', not {self.boundary!r}")


def as_launch_array(name: str, argument: Any, on_gpu: bool) -> Array | ResidentArray:
    """Convert an array argument to the form that a launch takes, without a copy."""
    if isinstance(argument, Ndarray):
        return argument.resident
    try:
        if tensors.is_tensor(argument) and not argument.is_cuda:
            return tensors.host_view(argument)
        if isinstance(argument, ResidentArray | np.ndarray):
            return argument
        if is_on_device(argument):
            if on_gpu:
                return DeviceArray.of(argument)
            problem = f"the array for `{name}` is on the GPU, but kernels run on the CPU"
            hint = "call `ti.init(arch=ti.cuda)`, or pass a copy on the CPU"
            raise TaichiRuntimeTypeError(hinted(problem, hint))
        if hasattr(type(argument), "__dlpack__"):
            return _host_view(argument)
    except BufferError as error:
        hint = "pass a dense array of booleans, integers, f16, f32 or f64, on the CPU or a CUDA device"
        raise ArrayMismatchError(hinted(f"`{name}` cannot take this array: {error}", hint)) from None
    kinds = "a `ti.ndarray`, a NumPy array, a tensor or another DLPack array"
    raise ArrayMismatchError(f"`{name}` takes {kinds}, not `{type(argument).__name__}`")


def _host_view(array: Any) -> Array:
    try:
        return np.from_dlpack(array)
    except RuntimeError as error:  # NumPy's class for a type or a device that it does not know.
        raise BufferError(str(error)) from None


def launch_gradient(name: str, argument: Any, on_gpu: bool) -> Array | ResidentArray | None:
    """The gradient of an array argument as a launch takes it, if it has one."""
    if isinstance(argument, Ndarray):
        return None if argument.grad is None else argument.grad.resident
    if not tensors.is_tensor(argument) or (gradient := tensors.writable_gradient(argument)) is None:
        return None
    return as_launch_array(f"{name}.grad", gradient, on_gpu)


def may_overlap(a: Array, b: Array | ResidentArray) -> bool:
    if isinstance(b, ResidentArray):
        return False
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        return np.may_share_memory(a, b)
    first, second = byte_range(a), byte_range(b)
    return first.start < second.stop and second.start < first.stop


def _is_same_view(a: Array, b: Array | ResidentArray) -> bool:
    if isinstance(b, ResidentArray):
        return False
    return (address_of(a), a.shape, a.strides, a.dtype) == (address_of(b), b.shape, b.strides, b.dtype)


def examine(
    name: str,
    annotation: ArrayType,
    position: int,
    arrays: Sequence[Array | ResidentArray],
    gradient_at: int | None,
) -> tuple[ArrayForm, list[int]]:
    """The form of one of a call's arrays, and the values of its `ArrayArgument.params`.

    If it has a gradient, that is `arrays[gradient_at]`.
    """
    form, numbers = _examine_one(name, annotation, position, arrays)
    if gradient_at is None:
        if annotation.needs_grad:
            hint = "make it with `ti.ndarray(..., needs_grad=True)`, or a tensor with `requires_grad=True`"
            raise ArrayMismatchError(hinted(f"`{name}` takes an array with a gradient", hint))
        return form, numbers
    array, gradient = arrays[position], arrays[gradient_at]
    if gradient.shape != array.shape or gradient.dtype != array.dtype:
        found, wanted = (f"{each.dtype} of shape {each.shape}" for each in (gradient, array))
        raise ArrayMismatchError(f"`{name}.grad` must be {wanted}, as `{name}` is, and not {found}")
    grad, its = _examine_one(f"{name}.grad", annotation, gradient_at, arrays)
    return _with_grad(form, grad), numbers if grad.contiguous else numbers + its[-len(array.shape) :]


@functools.lru_cache(maxsize=1024)
def _with_grad(form: ArrayForm, grad: ArrayForm) -> ArrayForm:
    return form._replace(grad=grad)


def _examine_one(
    name: str, annotation: ArrayType, position: int, arrays: Sequence[Array | ResidentArray]
) -> tuple[ArrayForm, list[int]]:
    array, view = arrays[position], None
    scalar = annotation.dtype.scalar if isinstance(annotation.dtype, MatrixType) else annotation.dtype
    wanted = None if scalar is None else dtypes.resolve(scalar)
    if isinstance(array, ResidentArray):
        same = [at for at, other in enumerate(arrays) if other is array]
        view = same[0] if same[1:] else None
        return _examined(name, annotation, wanted, array.dtype, array.shape, None, view, array.element_shape)
    if isinstance(annotation.dtype, MatrixType):
        wanted = None  # As in Taichi, the array's own scalar type counts.
    flags = array.flags
    if not flags.aligned:
        raise ValueError(hinted(f"the array for `{name}` is not aligned to its type", "pass `array.copy()`"))
    for at, other in enumerate(arrays):
        if at != position and may_overlap(array, other):
            view = next(at for at, other in enumerate(arrays) if _is_same_view(array, other))
    strides = None if flags.c_contiguous else array.strides
    return _examined(name, annotation, wanted, array.dtype, array.shape, strides, view)


@functools.lru_cache(maxsize=1024)
def _examined(
    name: str,
    annotation: ArrayType,
    wanted: DataType | None,
    given: np.dtype[Any],
    shape: Shape,
    strides: Shape | None,
    view: int | None,
    element: Shape | None = None,
) -> tuple[ArrayForm, list[int]]:
    """The cached part of `examine`. Only an ndarray has an `element`, and a possible overlap a `view`."""
    dtype = FROM_NUMPY.get(given)
    if dtype is None:
        hint = "convert it with `astype` to booleans, integers or floats in this machine's byte order"
        raise TaichiRuntimeTypeError(hinted(f"`{name}` cannot take an array of {given.str}", hint))
    if wanted not in (None, dtype):
        raise ArrayMismatchError(f"`{name}` takes an array of {wanted}, not of {dtype}")
    sizes = annotation.dtype.sizes if isinstance(annotation.dtype, MatrixType) else ()
    if element is not None and annotation.dtype is None:
        sizes = element
    elif element is not None and len(element) != len(sizes):
        problem = (
            f"`{name}` takes an array of {annotation.dtype}, but each element is {describe_shape(element)}"
        )
        raise ArrayMismatchError(problem)
    free = ndim = len(shape) - len(sizes)
    fits = ndim >= 0 and all(size in (None, n) for size, n in zip(sizes, shape[ndim:], strict=True))
    if not fits or annotation.ndim not in (None, ndim):
        axes = ["..."] if annotation.ndim is None else ["_"] * annotation.ndim
        raise ValueError(
            f"`{name}` takes an array of shape ({', '.join([*axes, *map(str, sizes)])}), not {shape}"
        )
    while free > 1 and 0 < shape[free - 1] <= annotation.short_axis:
        free -= 1
    steps = [stride // dtype.nbytes for stride in strides or ()]
    overlaps = view is not None
    if strides is not None and _overlaps_itself(shape, steps):
        overlaps, view = True, None
    huge = max(shape, default=0) > i32.max
    form = ArrayForm(dtype, ndim, shape[ndim:], shape[free:], not steps, huge, overlaps, view)
    return form, [*shape[:free], *steps]


def _overlaps_itself(shape: Shape, steps: list[int]) -> bool:
    """Whether two indices may name one element, as in a broadcast array or a sliding window."""
    reach = 1
    for step, size in sorted(zip(map(abs, steps), shape, strict=True)):
        if size > 1 and step < reach:
            return True
        reach += step * max(size - 1, 0)
    return False


class ArrayArgument:
    """An array as a kernel sees it."""

    def __init__(self, name: str, form: ArrayForm, *, clamps: bool) -> None:
        b = tracing.current().b
        size_type = i64 if form.huge else i32
        known = IntInfo(0, size_type.max)
        free = form.ndim + len(form.element_shape) - len(form.fixed_sizes)
        sizes = [Param(i64, name=f"{name}.shape[{axis}]", info=known) for axis in range(free)]
        whole: list[Op] = [*sizes, *(b.const(n, i64) for n in form.fixed_sizes)]
        self.params = sizes
        self.place = self._placed(name, form, tuple(whole))
        self.dtype, self.element_shape, self.clamps = form.dtype, form.element_shape, clamps
        self.shape = tuple(Expr(b.cast(size, size_type)) for size in whole[: form.ndim])
        self.grad: ArrayArgument | None = None
        if form.grad:
            self.grad = copy.copy(self)
            self.grad.place = self._placed(f"{name}.grad", form.grad, tuple(whole))

    def _placed(self, name: str, form: ArrayForm, shape: tuple[Op, ...]) -> ArrayPlace:
        """A place of this form. Its strides, if it has any, are added to `params`."""
        axes = () if form.contiguous else range(len(shape))
        steps = tuple(Param(i64, name=f"{name}.strides[{axis}]") for axis in axes)
        self.params += steps
        buffer = Buffer(name, "array")
        return ArrayPlace(name, buffer, form.dtype, shape, steps or None, form.overlaps, form.view)

    def __repr__(self) -> str:
        return f"<array `{self.place.name}`>"
