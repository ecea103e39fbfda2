"""A kernel that is compiled and bound to the memory of its fields."""

import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

from numpy.typing import NDArray

from labkit.compiler import pipeline
from labkit.compiler.cpu.target import host
from labkit.compiler.ir import ops
from labkit.compiler.ir.interpreter import interpret
from labkit.compiler.ir.ops import Kernel, Note
from labkit.compiler.ir.places import Buffer
from labkit.compiler.passes.random import uses_random
from labkit.runtime import kernel_cache, observer, random_stream
from labkit.runtime.config import Config
from labkit.runtime.cpu_executable import CpuExecutable
from labkit.runtime.memory import Storage
from labkit.runtime.support import support
from labkit.types.errors import TaichiRuntimeError
from labkit.types.scalars import Number


class Executable(Protocol):
    """What a back end makes of a kernel."""

    notes: tuple[Note, ...]
    cached: bool
    recipe: pipeline.Recipe

    def run(self, params: Sequence[Number], addresses: Sequence[int]) -> tuple[Number, ...]:
        """`addresses` has one entry for each buffer that the front end listed."""


class Interpreted:
    notes: tuple[Note, ...] = ()
    cached = False

    def __init__(self, kernel: Kernel, config: Config) -> None:
        self.recipe = pipeline.Recipe(kernel, config.options, host())
        self._kernel = pipeline.define(kernel, config.options)

    def run(self, params: Sequence[Number], addresses: Sequence[int]) -> tuple[Number, ...]:
        return interpret(self._kernel, params, dict(zip(self._kernel.buffers, addresses, strict=True)))


def prepare(config: Config) -> None:
    """Load the run-time support and start the threads, so that the first kernel does not wait for them."""
    if config.backend == "cpu":
        support().start_threads(config.options.threads)
        kernel_cache.compiler_digest()


class Program:
    """`kernel.buffers` lists the trees, which `storages` binds, and after them the arrays.

    A program does not keep its fields alive. When one is freed, `on_release` is called, so that the
    owner can drop the program. `front_end_seconds` is what building the IR took.
    """

    def __init__(
        self,
        kernel: Kernel,
        storages: Mapping[Buffer, Storage],
        config: Config,
        *,
        source: str = "",
        front_end_seconds: float = 0.0,
        on_release: Callable[[], None] = lambda: None,
    ) -> None:
        started = time.perf_counter()
        self.name, self.source, self.kernel, self.config = kernel.name, source, kernel, config
        trees = [buffer for buffer in kernel.buffers if buffer.kind == "tree"]
        arrays = kernel.buffers[len(trees) :]
        blocks = [storages[tree].block for tree in trees]
        self._blocks = [weakref.ref(block, lambda _: on_release()) for block in blocks]
        self._addresses = [block.address for block in blocks]
        self._storages = [weakref.ref(storages[tree]) for tree in trees]
        written = {op.place.buffer for op in kernel.body.walk() if isinstance(op, ops.Writing | ops.Updating)}
        self._written_trees = [position for position, tree in enumerate(trees) if tree in written]
        self.written_arrays = [position for position, array in enumerate(arrays) if array in written]
        self._draws_random = uses_random(kernel)
        self.executable: Executable = (CpuExecutable if config.backend == "cpu" else Interpreted)(
            kernel, config
        )
        self.compile_seconds = front_end_seconds + time.perf_counter() - started

    def storages(self) -> list[Storage]:
        """The trees that the kernel uses and that still exist."""
        return [storage for reference in self._storages if (storage := reference()) is not None]

    def launch(
        self, params: Sequence[Number] = (), arrays: Sequence[NDArray[Any]] = ()
    ) -> tuple[Number, ...]:
        """Run to the end. Each of `params` must fit its type, and `written_arrays` must be writable."""
        blocks = [reference() for reference in self._blocks]  # Held, in case another thread frees one.
        if None in blocks:
            raise TaichiRuntimeError(f"kernel `{self.name}` uses a field whose memory has been freed")
        addresses = self._addresses
        if arrays:
            addresses = addresses + [array.ctypes.data for array in arrays]
        if self._draws_random:
            params = (*params, random_stream.next_key())
        watcher = observer.active.get()
        if watcher is None:
            return self.executable.run(params, addresses)
        for position in self._written_trees:
            if storage := self._storages[position]():
                watcher.before_write(storage)
        for position in self.written_arrays:
            watcher.before_write(arrays[position])
        started = time.perf_counter()
        results = self.executable.run(params, addresses)
        watcher.launched(self, time.perf_counter() - started)
        return results
