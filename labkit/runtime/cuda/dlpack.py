"""DLPack capsules of CUDA memory. NumPy reads and writes those of host memory, but refuses these."""

import ctypes
from typing import Any, NamedTuple

import numpy as np

CPU, CUDA, CUDA_MANAGED = 1, 2, 13
"""DLPack's numbers for kinds of device."""
DEFAULT_STREAM, NO_STREAM = 1, -1
"""The values of `stream` for CUDA's legacy default stream, which labkit uses, and for no ordering."""

_KINDS = {0: "i", 1: "u", 2: "f", 5: "c", 6: "b"}
_READ_ONLY = 1

_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _DLManagedTensorVersioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _DLTensor),
    )


class Borrowed(NamedTuple):
    """Another library's memory, which stays valid for as long as `capsule` lives."""

    capsule: object
    interface: dict[str, Any]
    """As a `__cuda_array_interface__`."""


def _opened(capsule: object) -> tuple[_DLTensor, int]:
    """The tensor in a capsule, and its flags."""
    name = _name_of(capsule)
    if name == b"dltensor":
        return _DLTensor.from_address(_pointer_of(capsule, name)), 0
    if name == b"dltensor_versioned":
        managed = _DLManagedTensorVersioned.from_address(_pointer_of(capsule, name))
        if managed.major == 1:
            return managed.tensor, managed.flags
    raise BufferError("its capsule has been used before, or is of a DLPack version after 1")


def borrow(array: Any) -> Borrowed:
    """Describe a CUDA array. Its library makes labkit's stream wait for the work that it has queued."""
    try:
        capsule = array.__dlpack__(stream=DEFAULT_STREAM, max_version=(1, 0))
    except TypeError:  # A library from before DLPack 1.0.
        capsule = array.__dlpack__(stream=DEFAULT_STREAM)
    tensor, flags = _opened(capsule)
    if tensor.code not in _KINDS or tensor.lanes != 1 or tensor.bits % 8:
        raise BufferError(f"its elements, of {getattr(array, 'dtype', 'a special type')}, have no match here")
    size = tensor.bits // 8
    interface = {
        "shape": tuple(tensor.shape[: tensor.ndim]),
        "strides": tuple(size * step for step in tensor.strides[: tensor.ndim]) if tensor.strides else None,
        "typestr": f"{_KINDS[tensor.code]}{size}",
        "data": ((tensor.data or 0) + tensor.byte_offset, bool(flags & _READ_ONLY)),
    }
    return Borrowed(capsule, interface)


class _Memory:
    """Lets a NumPy array describe memory that it must never read, and keep its `owner` alive."""

    def __init__(self, owner: object, interface: dict[str, Any]) -> None:
        self.owner, self.__array_interface__ = owner, interface


def lend(owner: object, interface: dict[str, Any], device_id: int, **options: Any) -> object:
    """A capsule of device memory. NumPy makes it, so that the consumer can free it without Python code."""
    capsule = np.asarray(_Memory(owner, interface)).__dlpack__(**options)
    tensor, _ = _opened(capsule)
    tensor.device_type, tensor.device_id = CUDA, device_id
    return capsule
