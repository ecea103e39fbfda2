"""LLVM instructions for the processor's mode in which subnormal results become zero.

Arithmetic that makes a subnormal number can take a hundred times as long. The mode belongs to a thread, so
a task sets it at its start and restores it at its end, and Python never runs in it.
"""

from labkit.compiler.cpu.llvm.text import FunctionText, Reg

_X86_FLUSH, _ARM_FLUSH = 1 << 15, 1 << 24


def set_flushing(text: FunctionText, *, flush: bool) -> Reg:
    """Switch the mode on or off, and give the control register's old value."""
    if text.target.is_x86:
        slot, bit = text.slot("i32"), _X86_FLUSH
        text.call("void", "llvm.x86.sse.stmxcsr", slot)
        old = text.let("i32", f"load i32, {slot}")
    else:
        old, bit = text.call("i64", "llvm.aarch64.get.fpcr"), _ARM_FLUSH
    restore(text, text.binary("or" if flush else "and", old, Reg(old.type, str(bit if flush else ~bit))))
    return old


def restore(text: FunctionText, register: Reg) -> None:
    if text.target.is_x86:
        slot = text.slot("i32")
        text.do(f"store {register}, {slot}")
        text.call("void", "llvm.x86.sse.ldmxcsr", slot)
    else:
        text.call("void", "llvm.aarch64.set.fpcr", register)
