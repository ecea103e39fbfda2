import ctypes

from labkit.compiler.cpu.llvm import machine_code
from labkit.compiler.schedule.cpu_target import host
from labkit.runtime.cpu.loader import LIBRARIES_PER_LINKER, LoadedCode


def load(number):
    text = f'target triple = "{host().triple}"\ndefine i32 @answer() {{\n  ret i32 {number}\n}}'
    return LoadedCode(machine_code.object_code(text, host()), {}, ["answer"])


def test_code_outlives_the_other_libraries_of_its_linker():
    loaded = {number: load(number) for number in range(3 * LIBRARIES_PER_LINKER)}
    loaded = {number: code for number, code in loaded.items() if number % 7 == 0}
    for number, code in loaded.items():
        assert ctypes.CFUNCTYPE(ctypes.c_int32)(code.address("answer"))() == number
