"""All that labkit asks of a GPU. CuPy is behind it, and in the tests an emulator."""

from collections.abc import Callable
from typing import Any, Protocol

from numpy.typing import NDArray

from labkit.compiler.cuda.nvrtc import Cubin
from labkit.compiler.schedule.gpu_target import GpuTarget

ALIGNMENT = 256

Launcher = Callable[[Any, int, int, int, int], None]
"""Takes what `Device.launch` does."""


class Allocation(Protocol):
    """Device memory at a multiple of `ALIGNMENT`. It is freed with this object, after the queued work."""

    @property
    def ptr(self) -> int: ...


class Device(Protocol):
    """Work is queued and runs in order. Host arrays are C-contiguous, and no size is zero."""

    name: str
    ordinal: int
    """CUDA's number for the device."""
    target: GpuTarget

    def allocate(self, nbytes: int) -> Allocation:
        """The contents are unknown. Raises `MemoryError`."""

    def free_bytes(self) -> int:
        """The memory that no process has allocated."""

    def new_array(self, shape: tuple[int, ...], dtype: Any) -> Any:
        """An array for the user, with a `__cuda_array_interface__`."""

    def holds(self, address: int) -> bool:
        """Whether this is the device's own memory."""

    def zero(self, address: int, nbytes: int) -> None: ...

    def copy(self, target: int, source: int, nbytes: int) -> None:
        """Copy within the device."""

    def upload(self, address: int, source: NDArray[Any]) -> None:
        """Copy to the device. `source` may be changed as soon as this returns."""

    def download(self, address: int, target: NDArray[Any]) -> None:
        """Wait for the queued work, and copy to the host."""

    def load(self, cubin: Cubin) -> Callable[[str], Any]:
        """Gives a function's handle by its name. Handles are valid for as long as that look-up is kept."""

    def reserve_stack(self, nbytes: int) -> None:
        """Give every thread at least so much stack from now on. Raises `MemoryError`."""

    def launch(self, function: Any, blocks: int, threads: int, parameters: int, shared: int = 0) -> None:
        """`parameters` is the host address of a pointer to each argument. They are read at once.

        Each block gets `shared` bytes of dynamic shared memory.
        Raises `MemoryError` if there is no room for the threads' locals.
        """

    def graph(self, capture: Callable[[Launcher], None]) -> Callable[[], None]:
        """Runs nothing, and gives a function that queues all that `capture` has launched, in one call."""

    def wait(self, stream: int = 0) -> None:
        """Return when the queued work is done: labkit's, or that on the stream with this handle."""

    def wait_for_other_streams(self) -> None:
        """Order our work and the user's own, if the user is working on a stream of their own."""

    def time(self, enqueue: Callable[[], object]) -> float:
        """Wait for the work that `enqueue` queues, and give the seconds that it took on the device."""
