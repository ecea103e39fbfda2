"""Arrays whose memory is labkit's own. Like a field's, it stays where kernels last used it."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labkit.runtime.storage.memory import Storage


@dataclass(frozen=True, eq=False)
class ResidentArray:
    """C-contiguous, from the start of `storage`. `shape` ends in `element_shape`."""

    storage: Storage
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    element_shape: tuple[int, ...]

    def on_host(self, *, writes: bool) -> NDArray[Any]:
        memory = self.storage.copies.on_host(writes=writes).bytes
        return memory.view(self.dtype)[: math.prod(self.shape)].reshape(self.shape)
