"""The back ends. Each compiles a kernel, allocates the memory that it uses, and launches it."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from labkit.base.scalars import Number
from labkit.compiler import pipeline
from labkit.compiler.ir.interpreter import interpret
from labkit.compiler.ir.ops import Kernel
from labkit.compiler.ir.remarks import Remark
from labkit.compiler.recipes import Recipe
from labkit.compiler.schedule.cpu_target import host
from labkit.runtime import kernel_cache
from labkit.runtime.config import Config
from labkit.runtime.cpu.executable import CpuExecutable
from labkit.runtime.cpu.support import support
from labkit.runtime.cuda import stream
from labkit.runtime.cuda.executable import CudaExecutable
from labkit.runtime.storage import memory
from labkit.runtime.storage.memory import Copies
from labkit.runtime.storage.resident import ResidentArray


class InterpretedExecutable:
    """A kernel for the reference interpreter."""

    remarks: tuple[Remark, ...] = ()
    cached = False

    def __init__(self, kernel: Kernel, config: Config) -> None:
        self.recipe = Recipe(kernel, config.options, host())
        self._kernel = pipeline.for_interpreter(kernel, config.options)

    def run(self, params: Sequence[Number], addresses: Sequence[int]) -> tuple[Number, ...]:
        return interpret(self._kernel, params, dict(zip(self._kernel.buffers, addresses, strict=False)))


Executable = CpuExecutable | CudaExecutable | InterpretedExecutable
"""A compiled kernel. Each has `remarks`, `cached`, a `recipe` and `run`."""

OnTimed = Callable[[float], None]


@dataclass(slots=True)
class Binding:
    """An executable with what its launches need to know about its buffers."""

    executable: Any
    writes_tree: list[bool]
    written_arrays: list[int]
    host_addresses: list[int] = field(default_factory=list)
    """Those of the trees. They are valid while `memory.moves_to_device` still equals `moves_seen`."""
    moves_seen: int = -1


class Backend:
    """The interface, as the CPU implements it."""

    def start(self, config: Config) -> None:
        """Start the threads or open the GPU, so that the first kernel does not wait for that."""
        support().start_threads(config.options.threads)

    def compile(self, kernel: Kernel, config: Config) -> Executable:
        return CpuExecutable(kernel, config)

    def allocate(self, tree: Copies, writes: bool) -> int:
        """The address of an up-to-date copy of the tree, which is made if this back end has none."""
        return tree.on_host(writes=writes).address

    def launch(
        self,
        binding: Binding,
        params: Sequence[Number],
        trees: list[Copies],
        arrays: Sequence[Any],
        on_timed: OnTimed | None = None,
    ) -> tuple[Number, ...]:
        """Returns the kernel's results. `on_timed` gets its seconds, which leave out moving its memory."""
        if binding.moves_seen != memory.moves_to_device:
            moves = memory.moves_to_device
            binding.host_addresses = list(map(self.allocate, trees, binding.writes_tree))
            binding.moves_seen = moves
        addresses = binding.host_addresses
        if arrays:
            arrays = self._with_addresses(arrays, binding.written_arrays)
            addresses = addresses + [each if type(each) is int else each.ctypes.data for each in arrays]
        if on_timed is None:
            return binding.executable.run(params, addresses)  # type: ignore[no-any-return]
        started = time.perf_counter()
        results: tuple[Number, ...] = binding.executable.run(params, addresses)
        on_timed(time.perf_counter() - started)
        return results

    def synchronize(self) -> None:
        """Wait for the queued launches, and raise the error of any."""

    def _with_addresses(self, arrays: Sequence[Any], written: list[int]) -> list[Any]:
        """Replaces each `ResidentArray` by its address."""
        return [
            self.allocate(array.storage.allocation, at in written) if type(array) is ResidentArray else array
            for at, array in enumerate(arrays)
        ]


class _Interpreter(Backend):
    def start(self, config: Config) -> None:
        pass

    def compile(self, kernel: Kernel, config: Config) -> Executable:
        return InterpretedExecutable(kernel, config)


class _Cuda(Backend):
    def start(self, config: Config) -> None:
        stream.current()

    def compile(self, kernel: Kernel, config: Config) -> Executable:
        return CudaExecutable(kernel, config)

    def allocate(self, tree: Copies, writes: bool) -> int:
        return tree.on_device(writes=writes)

    def launch(
        self,
        binding: Binding,
        params: Sequence[Number],
        trees: list[Copies],
        arrays: Sequence[Any],
        on_timed: OnTimed | None = None,
    ) -> tuple[Number, ...]:
        executable: CudaExecutable = binding.executable
        written = binding.written_arrays
        with executable.stream.lock:
            for at in executable.changed_trees:
                trees[at].make_room_on_device()
            addresses = [tree.on_device(writes=w) for tree, w in zip(trees, binding.writes_tree, strict=True)]
            if arrays:
                arrays = self._with_addresses(arrays, written)
                written = [at for at in written if type(arrays[at]) is not int]
            return executable.run(params, addresses, arrays, written, on_timed)

    def synchronize(self) -> None:
        stream.synchronize()


BACKENDS = {"cpu": Backend(), "cuda": _Cuda(), "interpreter": _Interpreter()}


def prepare(config: Config) -> None:
    """Do the slow first-time work of a back end now, and not in the first kernel's call."""
    BACKENDS[config.backend].start(config)
    kernel_cache.compiler_digest()
