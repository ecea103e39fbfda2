"""The GPU, through CuPy. Everything runs on CUDA's legacy default stream."""

import importlib
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

from numpy.typing import NDArray

from labkit.compiler.cuda import nvrtc
from labkit.compiler.cuda.nvrtc import INSTALL_HINT, Cubin, CudaUnavailableError
from labkit.compiler.schedule.gpu_target import GpuTarget
from labkit.runtime.cuda.device import Allocation, Launcher

_STREAM = 0
_MAX_DYNAMIC_SHARED_BYTES = 8  # The attribute of a function, as CUDA's driver numbers it.
_OUT_OF_MEMORY, _NO_DRIVER = 2, 35  # As numbered by CUDA's runtime, and the first by its driver too.
_STACK_SIZE = 0  # cudaLimitStackSize


def open_gpu() -> "CupyDevice":
    """CuPy's current device."""
    try:
        cupy = importlib.import_module("cupy")
    except ImportError as error:
        raise CudaUnavailableError(f"CuPy is missing: {INSTALL_HINT}") from error
    try:
        device = CupyDevice(cupy)
    except cupy.cuda.runtime.CUDARuntimeError as error:
        driver = f"NVIDIA driver for CUDA {nvrtc.version().partition('.')[0]}"
        missing = driver if error.status == _NO_DRIVER else "usable NVIDIA GPU"
        raise CudaUnavailableError(f"there is no {missing} ({error})") from None
    if device.target.architecture not in nvrtc.architectures():
        gpu = f"the {device.name}, an sm_{device.target.architecture}"
        raise CudaUnavailableError(f"NVRTC {nvrtc.version()} cannot compile for {gpu}")
    return device


class CupyDevice:
    def __init__(self, cupy: Any) -> None:
        self._cupy, self._runtime, self._driver = cupy, cupy.cuda.runtime, cupy.cuda.driver
        self.ordinal: int = self._runtime.getDevice()
        self._enter()
        properties = self._runtime.getDeviceProperties(self.ordinal)
        self.name: str = properties["name"].decode()
        self.target = GpuTarget(
            10 * properties["major"] + properties["minor"], properties["multiProcessorCount"]
        )
        self._capacity = properties["totalGlobalMem"]
        self._start, self._end = cupy.cuda.Event(), cupy.cuda.Event()

    def _enter(self) -> None:
        """Bind the device's context to this thread, which the driver's calls need."""
        self._runtime.setDevice(self.ordinal)

    def allocate(self, nbytes: int) -> Allocation:
        """Not from CuPy's pool, which would keep a dropped field's memory from other libraries."""
        self._enter()
        for _ in range(2 if nbytes <= self._capacity else 0):
            try:
                memory: Allocation = self._cupy.cuda.Memory(nbytes)
                return memory
            except self._runtime.CUDARuntimeError as error:
                if error.status != _OUT_OF_MEMORY:
                    raise
                self._cupy.get_default_memory_pool().free_all_blocks()
        free, total = self._runtime.memGetInfo()
        raise MemoryError(
            f"cannot allocate {nbytes / 2**30:,.1f} GiB: the {self.name} has {total / 2**30:.1f} GiB,"
            f" of which {free / 2**30:.1f} GiB are free"
        )

    def free_bytes(self) -> int:
        self._enter()
        return int(self._runtime.memGetInfo()[0])

    def new_array(self, shape: tuple[int, ...], dtype: Any) -> Any:
        self._enter()
        return self._cupy.empty(shape, dtype)

    def holds(self, address: int) -> bool:
        return bool(self._runtime.pointerGetAttributes(address).device == self.ordinal)

    def zero(self, address: int, nbytes: int) -> None:
        self._enter()
        self._runtime.memsetAsync(address, 0, nbytes, _STREAM)

    def copy(self, target: int, source: int, nbytes: int) -> None:
        self._enter()
        self._runtime.memcpyAsync(target, source, nbytes, self._runtime.memcpyDeviceToDevice, _STREAM)

    def upload(self, address: int, source: NDArray[Any]) -> None:
        self._enter()
        self._runtime.memcpy(address, source.ctypes.data, source.nbytes, self._runtime.memcpyHostToDevice)

    def download(self, address: int, target: NDArray[Any]) -> None:
        self._enter()
        self._runtime.memcpy(target.ctypes.data, address, target.nbytes, self._runtime.memcpyDeviceToHost)

    def load(self, cubin: Cubin) -> Callable[[str], Any]:
        self._enter()
        module = self._driver.moduleLoadData(cubin.image)

        def function(name: str) -> Any:
            self._enter()
            return self._driver.moduleGetFunction(module, name)

        weakref.finalize(function, self._unload, module).atexit = False
        return function

    def _unload(self, module: int) -> None:
        self.wait()  # One of its functions may still be queued.
        self._driver.moduleUnload(module)

    def reserve_stack(self, nbytes: int) -> None:
        self._enter()
        try:
            if self._runtime.deviceGetLimit(_STACK_SIZE) < nbytes:
                self._runtime.deviceSetLimit(_STACK_SIZE, nbytes)
        except self._runtime.CUDARuntimeError:
            raise MemoryError(
                f"the {self.name} has no room for the {nbytes:,} bytes of stack that this kernel's recursion"
                " may take in each thread; put large vectors and matrices in fields, or use a loop"
            ) from None

    def launch(
        self,
        function: Any,
        blocks: int,
        threads: int,
        parameters: int,
        shared: int = 0,
        stream: int = _STREAM,
    ) -> None:
        self._enter()
        try:
            if shared:
                self._driver.funcSetAttribute(function, _MAX_DYNAMIC_SHARED_BYTES, shared)
            self._driver.launchKernel(function, blocks, 1, 1, threads, 1, 1, shared, stream, parameters, 0)
        except self._driver.CUDADriverError as error:
            if error.status != _OUT_OF_MEMORY:
                raise
            raise MemoryError(
                f"the {self.name} has no room for this kernel's locals, which it keeps for all the threads"
                " that it can hold; put large vectors and matrices in fields"
            ) from None

    def graph(self, capture: Callable[[Launcher], None]) -> Callable[[], None]:
        """CUDA cannot capture the default stream, nor let it work while a blocking stream is captured."""
        self._enter()
        runtime = self._runtime
        with ExitStack() as stack:
            stream = runtime.streamCreateWithFlags(runtime.streamNonBlocking)
            stack.callback(runtime.streamDestroy, stream)
            # Relaxed, so that a finalizer may free memory meanwhile.
            runtime.streamBeginCapture(stream, runtime.streamCaptureModeRelaxed)
            try:
                capture(partial(self.launch, stream=stream))
            finally:
                stack.callback(runtime.graphDestroy, graph := runtime.streamEndCapture(stream))
            instance = runtime.graphInstantiate(graph)

        def replay() -> None:
            self._enter()
            runtime.graphLaunch(instance, _STREAM)

        weakref.finalize(replay, runtime.graphExecDestroy, instance).atexit = False
        return replay

    def wait(self, stream: int = _STREAM) -> None:
        self._enter()
        self._runtime.streamSynchronize(stream)

    def wait_for_other_streams(self) -> None:
        self._enter()
        if self._cupy.cuda.get_current_stream().ptr != _STREAM:
            self._runtime.deviceSynchronize()

    def time(self, enqueue: Callable[[], object]) -> float:
        self._enter()
        self._start.record(self._cupy.cuda.Stream.null)
        enqueue()
        self._end.record(self._cupy.cuda.Stream.null)
        self._end.synchronize()
        return float(self._cupy.cuda.get_elapsed_time(self._start, self._end)) / 1e3
