"""A kernel as machine code, ready to launch."""

import ctypes
import struct
from collections.abc import Sequence

from labkit.base.errors import TaichiRuntimeError
from labkit.base.scalars import Number, u64
from labkit.compiler.cpu.llvm.module import TASK_TABLE
from labkit.compiler.ir.ops import Kernel
from labkit.compiler.passes.define.random import uses_random
from labkit.compiler.recipes import Recipe
from labkit.compiler.schedule.cpu_target import host
from labkit.runtime import kernel_cache
from labkit.runtime.config import Config
from labkit.runtime.cpu.loader import LoadedCode
from labkit.runtime.cpu.support import support
from labkit.runtime.slots import slot_format
from labkit.runtime.storage.memory import host_scratch


class CpuExecutable:
    def __init__(self, kernel: Kernel, config: Config) -> None:
        self._support, self._threads = support(), config.options.threads
        self.recipe = Recipe(kernel, config.options, host())
        code, self.cached = kernel_cache.fetch(self.recipe.description(), config, self.recipe.compile)
        self.remarks, self._sites = code.remarks, list(code.sites)
        self._code = LoadedCode(code.object_code, self._support.addresses, [TASK_TABLE])
        self._offsets, self._scratch_origin = code.scratch, 0
        self._need = host_scratch.register(self, code.scratch, code.zeroed_bytes) if code.scratch else None
        params = [param.dtype for param in kernel.params] + [u64] * uses_random(kernel)
        arguments = struct.Struct(slot_format(params + [u64] * len(kernel.buffers)))
        results = struct.Struct(slot_format(kernel.results))
        self._pack, self._unpack = arguments.pack_into, results.unpack_from
        self._scratch_at, self._results_at = arguments.size, arguments.size + 8 * len(code.scratch)
        slots = (ctypes.c_int64 * (code.tasks + (self._results_at + results.size) // 8))()
        self._slots, self._tasks, self.object_code = slots, code.tasks, code.object_code
        self._frame = (ctypes.c_char * (self._results_at + results.size)).from_buffer(slots, 8 * code.tasks)
        self._call = (
            ctypes.c_void_p(self._code.address(TASK_TABLE)),
            ctypes.c_void_p(ctypes.addressof(self._frame)),
        )
        tasks = ctypes.cast(self._call[0], ctypes.POINTER(ctypes.c_void_p))
        self.address: int = tasks[0] or 0
        """That of the first task's code."""
        self._cleanups = (ctypes.c_void_p * (len(code.cleanups) + 1))(*(tasks[at] for at in code.cleanups))

    @property
    def reports(self) -> bool:
        """Whether its code has a print or a check."""
        return bool(self._sites)

    @property
    def can_only_lack_memory(self) -> bool:
        """Whether a full sparse tree is all that can stop it, and then nothing needs cleaning up."""
        is_clean = len(self._cleanups) == 1 and not (self._need and self._need.above)
        return is_clean and all(site.error is MemoryError for site in self._sites)

    def raise_failure(self) -> None:
        """After a batch has stopped at one of its launches. Hold the lock."""
        native = self._support
        try:
            native.sites = self._sites
            native.report()
        finally:
            native.sites = native.failure = None

    @property
    def tasks_address(self) -> int:
        return self._call[0].value or 0

    @property
    def scratch_bytes(self) -> int:
        return sum(self._need or ())

    def scratch_addresses(self, start: int) -> list[int]:
        """Those of its scratch buffers, in zeroed memory of its own."""
        return [start + self._need.below + offset for offset in self._offsets] if self._need else []

    @property
    def is_running(self) -> bool:
        return self._support.sites is self._sites

    @property
    def task_seconds(self) -> list[float]:
        """The time in each task so far, while `Support.times_tasks` was set."""
        return [1e-9 * each for each in reversed(self._slots[: self._tasks])]

    def run(self, params: Sequence[Number], addresses: Sequence[int]) -> tuple[Number, ...]:
        native = self._support
        with native.lock:
            if native.sites is not None:
                raise TaichiRuntimeError("a kernel cannot be called from a signal handler while another runs")
            if native.threads < self._threads:
                native.start_threads(self._threads)
            self._pack(self._frame, 0, *params, *addresses)
            area = self._need and host_scratch.take(self._need)
            if area and area.origin != self._scratch_origin:
                self._point_at(area.origin)
            try:
                native.sites = self._sites
                if native.launch(*self._call):
                    native.report()
                if area:
                    host_scratch.give_back(area)
            except BaseException:
                native.launch(self._cleanups, self._call[1])
                raise
            finally:
                del area  # A traceback would keep it alive.
                native.sites = native.failure = None
            return self._unpack(self._frame, self._results_at)

    def _point_at(self, origin: int) -> None:
        addresses = [origin + offset for offset in self._offsets]
        struct.pack_into(f"{len(addresses)}Q", self._frame, self._scratch_at, *addresses)
        self._scratch_origin = origin
