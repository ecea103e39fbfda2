"""From LLVM text to an object file or to assembly, through llvmlite."""

import functools
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import llvmlite.binding as llvm

from labkit.base.errors import InternalError
from labkit.compiler.cpu.llvm.options import options_for
from labkit.compiler.native_lock import native_lock
from labkit.compiler.schedule.cpu_target import Target

_CONSTANTS = re.compile(r"^\t\.section\t\.rodata.*?(?=^\t\.text$)", re.MULTILINE | re.DOTALL)


@functools.cache
def _initialize() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()


def new_machine(target: Target) -> Any:
    _initialize()
    # The linker for Windows places each section on its own, so that two can be over 2 GiB apart.
    reloc, model = ("static", "large") if target.is_windows else ("pic", "small")
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=target.features, opt=2, reloc=reloc, codemodel=model, jit=True
    )


_shared_machine = functools.cache(new_machine)


@contextmanager
def _optimized(text: str, target: Target) -> Iterator[tuple[Any, Any]]:
    """Our own passes have done the rest, so LLVM only has to put locals in registers and tidy the blocks."""
    # A context keeps every constant and type that it has seen, so each module has its own.
    with native_lock, options_for(text), llvm.create_context() as context:
        machine = _shared_machine(target)
        try:
            module = llvm.parse_assembly(text, context)
            module.verify()
        except RuntimeError as complaint:
            raise InternalError(f"LLVM rejects this module: {complaint}\n{text}") from None
        with (
            module,
            llvm.create_pipeline_tuning_options(speed_level=2) as tuning,
            llvm.create_pass_builder(machine, tuning) as builder,
        ):
            module.data_layout = str(machine.target_data)
            passes = llvm.create_new_module_pass_manager()
            passes.add_sroa_pass()
            passes.add_dead_code_elimination_pass()
            passes.run(module, builder)
            yield machine, module


def object_code(text: str, target: Target) -> bytes:
    with _optimized(text, target) as (machine, module):
        return bytes(machine.emit_object(module))


def assembly(text: str, target: Target) -> str:
    """For reading: the tables of constants, which can fill pages, follow the instructions."""
    with _optimized(text, target) as (machine, module):
        listing = str(machine.emit_assembly(module))
    return _CONSTANTS.sub("", listing) + "".join(_CONSTANTS.findall(listing))


def annotated_assembly(text: str, target: Target) -> str:
    """With a comment that names each block as `text` does."""
    with _optimized(text, target) as (_, module):
        machine = new_machine(target)
        machine.set_asm_verbosity(True)
        return str(machine.emit_assembly(module))
