"""Links object code into the running process."""

import functools
import weakref
from collections.abc import Iterable, Mapping
from typing import Any

import llvmlite.binding as llvm

from labkit.compiler.cpu.machine_code import new_machine
from labkit.compiler.cpu.target import host

_linking_machine = functools.cache(new_machine)


def _unload(library: Any, linker: Any) -> None:
    library.close()
    linker.close()


class LoadedCode:
    """The code stays in memory for as long as this object does. The C library's symbols are found anyway."""

    def __init__(self, object_code: bytes, imports: Mapping[str, int], exports: Iterable[str]) -> None:
        # A linker never forgets a library, so each has one of its own.
        linker = llvm.create_lljit_compiler(_linking_machine(host()), use_jit_link=True)
        builder = llvm.JITLibraryBuilder().add_object_img(object_code).add_current_process()
        for name, address in imports.items():
            builder.import_symbol(name, address)
        for name in exports:
            builder.export_symbol(name)
        self._library = builder.link(linker, "code")
        weakref.finalize(self, _unload, self._library, linker).atexit = False  # Workers may be inside then.

    def address(self, symbol: str) -> int:
        return int(self._library[symbol])
