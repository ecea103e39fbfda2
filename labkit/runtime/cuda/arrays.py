"""Array arguments on the GPU. A device array is used in place; a NumPy array is copied there and back."""

import itertools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from labkit.runtime import tensors
from labkit.runtime.cuda import dlpack
from labkit.runtime.cuda.stream import Stream, aligned

_ORDERED_STREAMS = (None, 0, 1, 2)
"""In an array interface: no work is queued, or it is on a default stream, which CUDA orders with labkit's."""


class Flags(NamedTuple):
    c_contiguous: bool
    aligned: bool
    writeable: bool


@dataclass(frozen=True, eq=False)
class DeviceArray:
    """Another library's array on the GPU, described under NumPy's names. It keeps `owner` alive.

    One that came by DLPack has a `capsule`. If its library may go on to use it on another stream than
    labkit's, a launch `must_wait` until it has finished. `stream` is the handle of a stream on which
    work on it may still be queued.
    """

    owner: Any
    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype[Any]
    flags: Flags
    capsule: object = None
    must_wait: bool = False
    stream: int | None = None

    @classmethod
    def of(cls, owner: Any) -> "DeviceArray":
        """Raises `BufferError` if the array cannot be shared."""
        if tensors.is_tensor(owner):
            capsule, interface = dlpack.borrow(owner.detach())
            must_wait = not tensors.is_on_default_stream(owner)
        elif _has_cuda_interface(owner):
            capsule, interface, must_wait = None, owner.__cuda_array_interface__, False
        else:
            (capsule, interface), must_wait = dlpack.borrow(owner), True
        if interface.get("mask") is not None:
            raise BufferError("it has a mask")
        stream = None if interface.get("stream") in _ORDERED_STREAMS else int(interface["stream"])
        shape, dtype = tuple(interface["shape"]), np.dtype(interface["typestr"])
        address, read_only = interface["data"]
        packed = tuple(dtype.itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        strides = tuple(interface.get("strides") or packed)
        is_aligned = math.gcd(address, *strides) % dtype.itemsize == 0
        flags = Flags(strides == packed, is_aligned, not read_only)
        return cls(
            owner, address, shape, strides, dtype, flags, capsule, must_wait or stream is not None, stream
        )

    def components(self, ndim: int) -> list["DeviceArray"]:
        """A view of the first `ndim` axes for each index of the others, row by row."""
        whole = replace(self, shape=self.shape[:ndim], strides=self.strides[:ndim])
        return [
            replace(whole, address=self.address + sum(map(operator.mul, index, self.strides[ndim:])))
            for index in itertools.product(*map(range, self.shape[ndim:]))
        ]

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize


Array = NDArray[Any] | DeviceArray


def is_on_device(value: Any) -> bool:
    """Whether this is an array on a CUDA device."""
    if tensors.is_tensor(value):
        return bool(value.is_cuda)
    return _has_cuda_interface(value) or (
        hasattr(type(value), "__dlpack_device__")
        and value.__dlpack_device__()[0] in (dlpack.CUDA, dlpack.CUDA_MANAGED)
    )


def _has_cuda_interface(value: object) -> bool:
    """The type is asked first, since an object may fake any attribute."""
    return hasattr(type(value), "__cuda_array_interface__") and hasattr(value, "__cuda_array_interface__")


def address_of(array: Array) -> int:
    return array.address if isinstance(array, DeviceArray) else array.ctypes.data


def byte_range(array: Array) -> range:
    """The addresses from the lowest that the array covers to the highest."""
    if 0 in array.shape:
        return range(0)
    reaches = [step * (size - 1) for step, size in zip(array.strides, array.shape, strict=True)]
    start = address_of(array) + sum(reach for reach in reaches if reach < 0)
    return range(start, start + sum(map(abs, reaches)) + array.itemsize)


def _wait_for_producers(stream: Stream, arrays: Sequence[DeviceArray]) -> None:
    for handle in {array.stream for array in arrays if array.stream}:
        stream.device.wait(handle)
    stream.device.wait_for_other_streams()


def download(stream: Stream, array: DeviceArray) -> NDArray[np.uint8]:
    """All of `byte_range`, gaps included."""
    covered = byte_range(array)
    _wait_for_producers(stream, [array])
    stream.read(covered.start, copy := np.empty(len(covered), np.uint8))
    return copy


def view_like(array: Array, covered: NDArray[np.uint8]) -> NDArray[Any]:
    """The elements of an array, in a copy of its `byte_range`."""
    offset = address_of(array) - byte_range(array).start if covered.size else 0
    return np.ndarray(array.shape, array.dtype, covered, offset, array.strides)


def _bytes_of(array: NDArray[Any]) -> NDArray[np.uint8]:
    """A view of all of `byte_range`."""
    backwards = tuple(axis for axis, step in enumerate(array.strides) if step < 0)
    forwards = np.flip(array, backwards) if backwards else array
    first = np.lib.stride_tricks.as_strided(forwards, (1,), (array.itemsize,)).view(np.uint8)
    return np.lib.stride_tricks.as_strided(first, (len(byte_range(array)),), (1,))


class Staged:
    """The arrays of one launch at `addresses` on the device. Copies overlap just as their originals do.

    An array in labkit's own memory comes as its address.
    """

    def __init__(self, stream: Stream, arrays: Sequence[Array | int]) -> None:
        self._stream = stream
        self._in_place = [
            array for array in arrays if isinstance(array, DeviceArray) and 0 not in array.shape
        ]
        if not all(stream.device.holds(array.address) for array in self._in_place):
            raise ValueError(f"an array is on another GPU than labkit's, the {stream.device.name}")
        self.addresses = [
            array if isinstance(array, int) else array.address if isinstance(array, DeviceArray) else 0
            for array in arrays
        ]
        self._copied = {at: a for at, a in enumerate(arrays) if isinstance(a, np.ndarray) and a.size}
        ranges = {at: byte_range(array) for at, array in self._copied.items()}
        starts, used, reached, shift = {}, 0, 0, 0
        for at in sorted(ranges, key=lambda at: ranges[at].start):
            if ranges[at].start >= reached:
                shift = used - ranges[at].start // 8 * 8  # Every element stays aligned.
            reached = max(reached, ranges[at].stop)
            starts[at], used = ranges[at].start + shift, aligned(reached + shift)
        self._memory = stream.staging(used) if used else None
        self._starts = {at: self._memory.ptr + start for at, start in starts.items() if self._memory}
        for at, array in self._copied.items():
            stream.write(self._starts[at], _bytes_of(array))
            self.addresses[at] = self._starts[at] + array.ctypes.data - ranges[at].start
        if self._in_place:
            _wait_for_producers(stream, self._in_place)

    def finish(self, written: Sequence[int]) -> None:
        """After the launch is queued: bring back what it writes, and touch none of the gaps."""
        device = self._stream.device
        if self._in_place:
            device.wait_for_other_streams()
            if any(array.must_wait for array in self._in_place):
                device.wait()
        for at in written:
            if (array := self._copied.get(at)) is None:
                continue
            if array.flags.forc:
                device.download(self._starts[at], _bytes_of(array))
            else:
                copy = np.empty(len(byte_range(array)), np.uint8)
                device.download(self._starts[at], copy)
                array[...] = view_like(array, copy)
