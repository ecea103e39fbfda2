"""Links object code into the running process."""

import functools
import itertools
from collections.abc import Iterable, Mapping
from typing import Any

import llvmlite.binding as llvm

from labkit.compiler.cpu.machine_code import new_machine
from labkit.compiler.cpu.target import host

_libraries = itertools.count()


@functools.cache
def _linker() -> Any:
    return llvm.create_lljit_compiler(new_machine(host()), use_jit_link=True)


class LoadedCode:
    """The code stays in memory for as long as this object does. The C library's symbols are found anyway."""

    def __init__(self, object_code: bytes, imports: Mapping[str, int], exports: Iterable[str]) -> None:
        builder = llvm.JITLibraryBuilder().add_object_img(object_code).add_current_process()
        for name, address in imports.items():
            builder.import_symbol(name, address)
        for name in exports:
            builder.export_symbol(name)
        self._library = builder.link(_linker(), f"library{next(_libraries)}")

    def address(self, symbol: str) -> int:
        return int(self._library[symbol])
