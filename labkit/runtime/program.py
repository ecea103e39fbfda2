"""A kernel that is compiled and bound to the memory of its fields, and one launch of it."""

import copy
import operator
import time
import weakref
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from types import MappingProxyType
from typing import Any

from numpy.typing import NDArray

from labkit.base.errors import TaichiRuntimeError
from labkit.base.locks import in_forked_child
from labkit.base.nesting import room_for_nesting
from labkit.base.scalars import Number
from labkit.base.span import Span
from labkit.compiler.ir import ops
from labkit.compiler.ir.ops import Kernel
from labkit.compiler.ir.places import Buffer, is_sparse
from labkit.compiler.passes.define.random import uses_random
from labkit.runtime import launch_log, pending, workspace
from labkit.runtime.backends import BACKENDS, Binding
from labkit.runtime.config import Config
from labkit.runtime.cpu.executable import CpuExecutable
from labkit.runtime.cuda.arrays import Array
from labkit.runtime.gc_pause import collection_paused
from labkit.runtime.storage.memory import Copies, Storage
from labkit.runtime.storage.resident import ResidentArray

Memory = Storage | Array
"""What a kernel can read and write: a tree, or an array of the user's."""

_MOST_RANDOM_KEYS = 1 << 14


def _written_buffers(kernel: Kernel) -> set[Buffer]:
    """The buffers that a kernel writes. A loop over a sparse field may write its lists of blocks."""
    written = set()
    for op in kernel.body.walk():
        if isinstance(op, ops.Access | ops.TreeOp) and op.effects().writes:
            written.add(op.place.buffer)
        elif isinstance(op, ops.Parallel) and is_sparse(op.follows):
            written.add(op.follows.buffer)
    return written


class Program:
    """A compiled kernel. `kernel.buffers` lists the trees, which `storages` binds, and then the arrays.

    A program does not keep its fields alive. When one is freed, `on_release` is called, so that the
    owner can drop the program. `front_end_seconds` is what building the IR took. The launches of an
    `internal` program reach neither the hook nor the kernel profiler.
    """

    recordable: Any = None
    """What a `ti.fused` block has found out about it."""
    _parts: tuple["Program", ...] = ()
    _names: Mapping[Span | None, str] = MappingProxyType({})

    def __init__(
        self,
        kernel: Kernel,
        storages: Mapping[Buffer, Storage],
        config: Config,
        *,
        source: str = "",
        front_end_seconds: float = 0.0,
        on_release: Callable[[], None] = lambda: None,
        internal: bool = False,
    ) -> None:
        started = time.perf_counter()
        self.name, self.source, self.kernel, self.config = kernel.name, source, kernel, config
        self.backend = BACKENDS[config.backend]
        trees = [buffer for buffer in kernel.buffers if buffer.kind == "tree"]
        arrays, written = kernel.buffers[len(trees) :], _written_buffers(kernel)
        self._copies = [weakref.ref(storages[tree].allocation, lambda _: on_release()) for tree in trees]
        self._storages = [weakref.ref(storages[tree]) for tree in trees]
        self._written_trees = [weakref.ref(storages[tree]) for tree in trees if tree in written]
        self.written_arrays = [position for position, array in enumerate(arrays) if array in written]
        self._draws_random, self._profiled = uses_random(kernel), config.kernel_profiler
        self._internal, self.launches = internal, 0
        self.random_keys: OrderedDict[tuple[Number, ...], int] = OrderedDict()
        """The key of the last launch with each tuple of parameters, which `kernel.grad` uses again."""
        with collection_paused(), room_for_nesting():
            self.executable = self.backend.compile(kernel, config)
        self.binding = Binding(self.executable, [tree in written for tree in trees], self.written_arrays)
        if any(tree.heap for tree in self.written_trees()):
            _sparse_writers.add(self)
        self.compile_seconds = front_end_seconds + time.perf_counter() - started
        launch_log.compilations.append((self.name, front_end_seconds, self.compile_seconds))

    def variant(self, kernel: Kernel, config: Config, parts: Sequence["Program"]) -> "Program":
        """Another kernel that stands for launches of the `parts`, on their fields, and writes no others."""
        twin, started = copy.copy(self), time.perf_counter()
        references, written = dict[Copies, Any](), set[Copies]()
        for part in parts:
            trees = part.trees()
            references |= zip(trees, zip(part._copies, part._storages, strict=True), strict=True)
            written.update(compress(trees, part.binding.writes_tree))
        writes = [tree in written for tree in references]
        twin._copies, twin._storages = ([pair[at] for pair in references.values()] for at in range(2))
        twin._written_trees, twin._parts = [*compress(twin._storages, writes)], tuple(parts)
        twin._names = {op.span: part.name for part in reversed(parts) for op in part.kernel.body.walk()}
        with collection_paused(), room_for_nesting():
            twin.kernel, twin.config, twin.executable = kernel, config, self.backend.compile(kernel, config)
        twin.binding = Binding(twin.executable, writes, [])
        twin.recordable, twin.compile_seconds = None, time.perf_counter() - started
        return twin

    @property
    def parts(self) -> tuple["Program", ...]:
        """The programs whose launches it stands for, in order. Unless it is a variant, that is itself."""
        return self._parts or (self,)

    def name_at(self, span: Span | None) -> str:
        """That of the kernel whose code this is. In a variant, it may be any of the parts."""
        return self._names.get(span, self.name)

    def trees(self) -> list[Any]:
        """The `Copies` of each tree, or None if it has been freed."""
        return [*map(operator.call, self._copies)]

    def storages(self) -> list[Storage]:
        """The trees that the kernel uses and that still exist."""
        return list(filter(None, map(operator.call, self._storages)))

    def written_trees(self) -> list[Storage]:
        return list(filter(None, map(operator.call, self._written_trees)))

    def prefetch(self) -> None:
        """Move the fields to where the kernel runs, so that the next launch does not have to."""
        for reference, writes in zip(self._copies, self.binding.writes_tree, strict=True):
            if tree := reference():
                self.backend.allocate(tree, writes)

    def launch(self, params: Sequence[Number] = (), arrays: Sequence[Any] = ()) -> tuple[Number, ...]:
        """Run the kernel and return its results. On a GPU it may only be queued.

        Each of `params` must fit its type. `arrays` has NumPy arrays, `ResidentArray`s, and on a GPU also
        `DeviceArray`s. Those in `written_arrays` must be writable.
        """
        trees: list[Any] = [*map(operator.call, self._copies)]  # Held, since another thread may free one.
        if None in trees:
            raise TaichiRuntimeError(f"kernel `{self.name}` uses a field whose memory has been freed")
        if self._draws_random:
            self.remember_key(tuple(params), key := workspace.current().random.next_key())
            params = (*params, key)
        self.launches += 1
        space = workspace.current()
        hook = space.hook
        is_unseen = ((hook is None or self in hook.ignored) and not self._profiled) or self._internal
        if space.fused_block:
            may_wait = not self._internal if hook and hook.plans_for else is_unseen
            if may_wait and space.fused_block.record(self, params, trees):
                return ()
        if pending.launches:
            pending.run()
        if is_unseen:
            return self.backend.launch(self.binding, params, trees, arrays)
        launch = Launch(self, params, trees, arrays)
        return hook.launch(launch) if hook is not None else launch.run()

    def remember_key(self, params: tuple[Number, ...], key: int) -> None:
        self.random_keys[params] = key
        if len(self.random_keys) > _MOST_RANDOM_KEYS:
            self.random_keys.popitem(last=False)


@dataclass(slots=True)
class Launch:
    """One call of a program, as a hook gets it. `params` ends in the random key, if the kernel takes one."""

    program: Program
    params: Sequence[Number]
    trees: list[Copies]
    arrays: Sequence[Any]
    seconds: float = 0.0
    """What `run` measured. On a GPU it is the time between two device events."""
    continues: bool = False
    """Whether it is a further slab of a launch that has begun."""

    def run(self) -> tuple[Number, ...]:
        """Run the kernel to its end, time it, and return its results."""
        program = self.program
        return program.backend.launch(program.binding, self.params, self.trees, self.arrays, self._timed)

    def _timed(self, seconds: float) -> None:
        self.seconds = seconds
        if self.program.config.kernel_profiler:
            workspace.current().launch_log.record(self.program.name, seconds)

    @property
    def array_memory(self) -> list[Memory]:
        """The array arguments, with a `ti.ndarray` as its tree."""
        return [array.storage if type(array) is ResidentArray else array for array in self.arrays]

    @property
    def written(self) -> list[Memory]:
        """The trees and arrays that the kernel may change."""
        written: list[Memory] = [*self.program.written_trees()]
        if self.arrays:
            written += map(self.array_memory.__getitem__, self.program.written_arrays)
        return written

    def host_arrays(self) -> list[NDArray[Any]]:
        written = self.program.written_arrays
        return [
            array.on_host(writes=at in written) if type(array) is ResidentArray else array
            for at, array in enumerate(self.arrays)
        ]

    def host_addresses(self) -> list[int]:
        """The address of each buffer on the host, for a hook that runs the kernel in its own way."""
        trees = map(BACKENDS["cpu"].allocate, self.trees, self.program.binding.writes_tree)
        return [*trees, *(array.ctypes.data for array in self.host_arrays())]


_sparse_writers: "weakref.WeakSet[Program]" = weakref.WeakSet()


def _free_half_written_trees() -> None:
    """If a fork gives up waiting for a kernel, the child's trees may have half an activated block."""
    for program in list(_sparse_writers):
        if type(program.executable) is CpuExecutable and program.executable.is_running:
            why = f"this process was forked while `{program.name}` was changing it in another thread"
            for tree in program.written_trees():
                if tree.heap:
                    tree.free(why)


in_forked_child(_free_half_written_trees)  # Before `Support` forgets the launch.
