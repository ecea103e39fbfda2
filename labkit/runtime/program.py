"""A kernel that is compiled and bound to the memory of its fields."""

import time
import weakref
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from labkit.base.errors import TaichiRuntimeError
from labkit.base.locks import in_forked_child
from labkit.base.scalars import Number
from labkit.compiler import pipeline
from labkit.compiler.ir import ops
from labkit.compiler.ir.interpreter import interpret
from labkit.compiler.ir.nesting import room_for_nesting
from labkit.compiler.ir.ops import Kernel
from labkit.compiler.ir.places import Buffer, is_sparse
from labkit.compiler.ir.remarks import Remark
from labkit.compiler.passes.define.random import uses_random
from labkit.compiler.recipes import Recipe
from labkit.compiler.schedule.cpu_target import host
from labkit.runtime import kernel_cache, launch_log, observer, random_stream, stand_ins
from labkit.runtime.collector import collection_paused
from labkit.runtime.config import Config
from labkit.runtime.cpu.executable import CpuExecutable
from labkit.runtime.cpu.support import support
from labkit.runtime.cuda import stream
from labkit.runtime.cuda.executable import CudaExecutable
from labkit.runtime.storage import memory
from labkit.runtime.storage.memory import Copies, Storage
from labkit.runtime.storage.resident import ResidentArray

_MOST_KEYS = 1 << 14


class Interpreted:
    remarks: tuple[Remark, ...] = ()
    cached = False

    def __init__(self, kernel: Kernel, config: Config) -> None:
        self.recipe = Recipe(kernel, config.options, host())
        self._kernel = pipeline.for_interpreter(kernel, config.options)

    def run(self, params: Sequence[Number], addresses: Sequence[int]) -> tuple[Number, ...]:
        return interpret(self._kernel, params, dict(zip(self._kernel.buffers, addresses, strict=False)))


Executable = CpuExecutable | CudaExecutable | Interpreted
"""What a back end makes of a kernel. Each has `notes`, `cached`, a `recipe` and `run`."""

_BACK_ENDS: dict[str, type[Executable]] = {
    "cpu": CpuExecutable,
    "cuda": CudaExecutable,
    "interpreter": Interpreted,
}


def prepare(config: Config) -> None:
    """Start the threads or open the GPU, so that the first kernel does not wait for that."""
    if config.backend == "cpu":
        support().start_threads(config.options.threads)
    elif config.backend == "cuda":
        stream.current()
    kernel_cache.compiler_digest()


def _written_buffers(kernel: Kernel) -> set[Buffer]:
    """A loop over a sparse field counts, because it may have to list the field's blocks."""
    written = set()
    for op in kernel.body.walk():
        if isinstance(op, ops.Access | ops.TreeOp) and op.effects().writes:
            written.add(op.place.buffer)
        elif isinstance(op, ops.Parallel) and is_sparse(op.follows):
            written.add(op.follows.buffer)
    return written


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
        self._copies = [weakref.ref(storages[tree].copies, lambda _: on_release()) for tree in trees]
        self._addresses: list[int] = []
        self._departures = -1  # What `memory.departures` was when the trees were last brought to the host.
        self._storages = [weakref.ref(storages[tree]) for tree in trees]
        written = _written_buffers(kernel)
        self._writes = [tree in written for tree in trees]
        self.written_arrays = [position for position, array in enumerate(arrays) if array in written]
        self._draws_random, self._profiled = uses_random(kernel), config.kernel_profiler
        self.drawn: OrderedDict[tuple[Number, ...], int] = OrderedDict()
        with collection_paused(), room_for_nesting():
            self.executable: Executable = _BACK_ENDS[config.backend](kernel, config)
        if config.backend == "cpu" and self._written_sparse_trees():
            _sparse_writers.add(self)
        self.compile_seconds = front_end_seconds + time.perf_counter() - started
        launch_log.compilations.append((self.name, front_end_seconds, self.compile_seconds))

    def storages(self) -> list[Storage]:
        """The trees that the kernel uses and that still exist."""
        return [storage for reference in self._storages if (storage := reference()) is not None]

    def _written_sparse_trees(self) -> list[Storage]:
        pairs = zip(self._storages, self._writes, strict=True)
        return [tree for reference, writes in pairs if writes and (tree := reference()) and tree.heap]

    def gather(self) -> None:
        """Move the fields to where the kernel runs, so that the next launch does not have to."""
        for reference, writes in zip(self._copies, self._writes, strict=True):
            if tree := reference():
                (tree.on_device if self.config.backend == "cuda" else tree.on_host)(writes=writes)

    def launch(self, params: Sequence[Number] = (), arrays: Sequence[Any] = ()) -> tuple[Number, ...]:
        """Each of `params` must fit its type, and `written_arrays` must be writable.

        On the CPU it runs to the end. On a GPU, which also takes `DeviceArray`s, it may only be queued.
        Both take `ResidentArray`s.
        """
        trees: list[Any] = [reference() for reference in self._copies]  # Held: another thread may free one.
        if None in trees:
            raise TaichiRuntimeError(f"kernel `{self.name}` uses a field whose memory has been freed")
        if self._draws_random:
            self.remember_key(tuple(params), key := random_stream.next_key())
            params = (*params, key)
        executable, watcher = self.executable, observer.active.get()
        timed = watcher is not None or self._profiled
        if watcher is not None:
            self._announce_writes(watcher, arrays)
        if type(executable) is CudaExecutable:
            with executable.stream.lock:
                addresses = [tree.on_device(writes=w) for tree, w in zip(trees, self._writes, strict=True)]
                on_timed = partial(self._report, watcher) if timed else None
                written = self.written_arrays
                if arrays:
                    arrays = [
                        array.on_device(writes=at in written) if type(array) is ResidentArray else array
                        for at, array in enumerate(arrays)
                    ]
                    written = [at for at in written if type(arrays[at]) is not int]
                return executable.run(params, addresses, arrays, written, on_timed)
        if self._departures != memory.departures:
            self._bring_to_host(trees)
        addresses = self._addresses
        if arrays:
            arrays = [
                array.on_host(writes=at in self.written_arrays) if type(array) is ResidentArray else array
                for at, array in enumerate(arrays)
            ]
            addresses = addresses + [array.ctypes.data for array in arrays]
        if not timed:
            return executable.run(params, addresses)
        stand_in, started = stand_ins.active.get(), time.perf_counter()
        if stand_in:
            results = stand_in(stand_ins.Launch(self, params, addresses, arrays))
        else:
            results = executable.run(params, addresses)
        self._report(watcher, time.perf_counter() - started)
        return results

    def remember_key(self, params: tuple[Number, ...], key: int) -> None:
        """`kernel.grad` draws the random numbers of the last launch with the same parameters again."""
        self.drawn[params] = key
        if len(self.drawn) > _MOST_KEYS:
            self.drawn.popitem(last=False)

    def _report(self, watcher: observer.Observer | None, seconds: float) -> None:
        if self._profiled:
            launch_log.record(self.name, seconds)
        if watcher is not None:
            watcher.launched(self, seconds)

    def _bring_to_host(self, trees: list[Copies]) -> None:
        departures = memory.departures
        self._addresses = [
            tree.on_host(writes=w).address for tree, w in zip(trees, self._writes, strict=True)
        ]
        self._departures = departures

    def _announce_writes(self, watcher: observer.Observer, arrays: Sequence[Any]) -> None:
        trees = [each() for each, writes in zip(self._storages, self._writes, strict=True) if writes]
        arrays = [array.storage if type(array) is ResidentArray else array for array in arrays]
        written = [*filter(None, trees), *(arrays[at] for at in self.written_arrays)]
        watcher.before_launch(self, arrays, written)


_sparse_writers: "weakref.WeakSet[Program]" = weakref.WeakSet()


def _free_torn_trees() -> None:
    """A kernel that outlasts a fork's patience stops anywhere in the child, perhaps half way into a block."""
    for program in list(_sparse_writers):
        if type(program.executable) is CpuExecutable and program.executable.is_running:
            for tree in program._written_sparse_trees():
                tree.free(f"this process was forked while `{program.name}` was changing it in another thread")


in_forked_child(_free_torn_trees)  # Before `Support` forgets the launch.
