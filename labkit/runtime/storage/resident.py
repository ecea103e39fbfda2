"""Arrays whose memory is labkit's own. Like a field's, it stays where kernels last used it."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labkit.runtime import config
from labkit.runtime.cuda import dlpack, stream
from labkit.runtime.storage.memory import Storage


@dataclass(frozen=True, eq=False)
class ResidentArray:
    """C-contiguous, from the start of `storage`. `shape` ends in `element_shape`."""

    storage: Storage
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    element_shape: tuple[int, ...]

    @classmethod
    def zeros(cls, shape: tuple[int, ...], dtype: Any) -> "ResidentArray":
        """An array of scalars that belongs to no field."""
        return cls(Storage(np.dtype(dtype).itemsize * math.prod(shape)), np.dtype(dtype), shape, ())

    def read(self, start: int, stop: int) -> NDArray[Any]:
        """A copy on the host of a range of the flattened array."""
        size = self.dtype.itemsize
        return self.storage.copies.read(slice(size * start, size * stop)).view(self.dtype).copy()

    def on_host(self, *, writes: bool) -> NDArray[Any]:
        memory = self.storage.copies.on_host(writes=writes).bytes
        return memory.view(self.dtype)[: math.prod(self.shape)].reshape(self.shape)

    def dlpack_device(self) -> tuple[int, int]:
        """Where kernels now run, as DLPack names it."""
        return (dlpack.CUDA, stream.current().device.ordinal) if config.current().on_gpu else (dlpack.CPU, 0)

    def dlpack_capsule(self, device: tuple[int, int], consumer: int | None, **options: Any) -> object:
        """Lend the memory on `dlpack_device`, or a copy on the CPU. `consumer` is the borrower's stream."""
        own, copy = self.dlpack_device(), options.pop("copy", None)
        if device == own == (dlpack.CPU, 0):
            self.storage.announce_write()
            array = self.on_host(writes=True)
            return (array.copy() if copy else array).__dlpack__(**options)
        if device == (dlpack.CPU, 0) and copy is not False:
            return self.on_host(writes=False).copy().__dlpack__(**options)
        if device != own:
            raise BufferError(f"this array is on the DLPack device {own}, and cannot be shared on {device}")
        storage = Storage(self.storage.nbytes) if copy else self.storage
        if copy:
            storage.restore(self.storage.contents())
        owner, address = storage.announce_write().lend_on_device()
        if consumer not in (None, dlpack.DEFAULT_STREAM, dlpack.NO_STREAM):
            stream.current().device.wait()
        stream.current().settle()
        interface = {"shape": self.shape, "typestr": self.dtype.str, "data": (address, False)}
        return dlpack.lend(owner, interface, own[1], **options)
