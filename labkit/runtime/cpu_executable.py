"""A kernel as machine code, ready to launch."""

import ctypes
import struct
from collections.abc import Sequence

from labkit.compiler.cpu.llvm_module import TASK_TABLE
from labkit.compiler.cpu.target import host
from labkit.compiler.ir.ops import Kernel
from labkit.compiler.passes.random import uses_random
from labkit.compiler.recipes import Recipe
from labkit.runtime import kernel_cache
from labkit.runtime.config import Config
from labkit.runtime.loader import LoadedCode
from labkit.runtime.memory import Block
from labkit.runtime.support import slot_format, support
from labkit.types.errors import TaichiRuntimeError
from labkit.types.scalars import Number, u64


class CpuExecutable:
    def __init__(self, kernel: Kernel, config: Config) -> None:
        self._support, self._threads = support(), config.options.threads
        self.recipe = Recipe(kernel, config.options, host())
        code, self.cached = kernel_cache.fetch(self.recipe.description(), config, self.recipe.compile)
        self.notes, self._sites = code.notes, list(code.sites)
        self._code = LoadedCode(code.object_code, self._support.addresses, [TASK_TABLE])
        self._scratch = [Block(nbytes) for nbytes in code.scratch]
        params = [param.dtype for param in kernel.params] + [u64] * uses_random(kernel)
        arguments = struct.Struct(slot_format(params + [u64] * len(kernel.buffers)))
        results = struct.Struct(slot_format(kernel.results))
        self._pack, self._unpack = arguments.pack_into, results.unpack_from
        self._results_at = arguments.size + 8 * len(self._scratch)
        self._frame = ctypes.create_string_buffer(self._results_at + results.size)
        struct.pack_into(
            f"{len(self._scratch)}Q", self._frame, arguments.size, *(b.address for b in self._scratch)
        )
        self._call = (
            ctypes.c_void_p(self._code.address(TASK_TABLE)),
            ctypes.c_void_p(ctypes.addressof(self._frame)),
        )
        self._scratch_is_clean = True

    @property
    def is_running(self) -> bool:
        return self._support.sites is self._sites

    def run(self, params: Sequence[Number], addresses: Sequence[int]) -> tuple[Number, ...]:
        native = self._support
        with native.lock:
            if native.sites is not None:
                raise TaichiRuntimeError("a kernel cannot be called from a signal handler while another runs")
            if native.threads < self._threads:
                native.start_threads(self._threads)
            if not self._scratch_is_clean:
                for block in self._scratch:
                    block.bytes.fill(0)
            self._pack(self._frame, 0, *params, *addresses)
            self._scratch_is_clean = False
            try:
                native.sites = self._sites
                if native.launch(*self._call):
                    native.report()
            finally:
                native.sites = native.failure = None
            self._scratch_is_clean = True
            return self._unpack(self._frame, self._results_at)
