"""Links object code into the running process."""

import functools
import itertools
import weakref
from collections.abc import Iterable, Mapping
from typing import Any

import llvmlite.binding as llvm

from labkit.compiler.cpu.llvm.machine_code import new_machine
from labkit.compiler.schedule.cpu_target import host

LIBRARIES_PER_LINKER = 16
"""A linker is slow to make, but never quite forgets a library. It goes when its last library has."""

_linking_machine = functools.cache(new_machine)
_library_numbers = itertools.count()


@functools.lru_cache(maxsize=1)
def _linker(generation: int) -> Any:
    # llvmlite has no JITLink on Windows, where LLVM's older linker serves.
    return llvm.create_lljit_compiler(_linking_machine(host()), use_jit_link=not host().is_windows)


def _unload(library: Any, linker: Any) -> None:
    """The linker is an argument so that it outlives the library."""
    library.close()


class LoadedCode:
    """The code stays in memory for as long as this object does. The C library's symbols are found anyway."""

    def __init__(self, object_code: bytes, imports: Mapping[str, int], exports: Iterable[str]) -> None:
        number = next(_library_numbers)
        linker = _linker(number // LIBRARIES_PER_LINKER)
        builder = llvm.JITLibraryBuilder().add_object_img(object_code).add_current_process()
        for name, address in imports.items():
            builder.import_symbol(name, address)
        for name in exports:
            builder.export_symbol(name)
        self._library = builder.link(linker, f"code{number}")
        weakref.finalize(self, _unload, self._library, linker).atexit = False  # Workers may be inside then.

    def address(self, symbol: str) -> int:
        return int(self._library[symbol])
