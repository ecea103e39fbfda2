"""LLVM instructions for x86's mode in which subnormal results become zero.

Arithmetic that makes a subnormal number can take a hundred times as long. The mode belongs to a thread, so
a task sets it at its start and restores it at its end, and Python never runs in it.
"""

from labkit.compiler.cpu.llvm.text import FunctionText, Reg

_FLUSH_TO_ZERO = 1 << 15


def set_flushing(text: FunctionText, *, flush: bool) -> Reg | None:
    """Switch the mode on or off, and give the control register's old value, if the target has the mode."""
    if not text.target.can_flush:
        return None
    slot, mask = text.slot("i32"), _FLUSH_TO_ZERO if flush else ~_FLUSH_TO_ZERO
    text.call("void", "llvm.x86.sse.stmxcsr", slot)
    old = text.let("i32", f"load i32, {slot}")
    restore(text, text.binary("or" if flush else "and", old, Reg(old.type, str(mask))))
    return old


def restore(text: FunctionText, register: Reg | None) -> None:
    if register is not None:
        slot = text.slot("i32")
        text.do(f"store {register}, {slot}")
        text.call("void", "llvm.x86.sse.ldmxcsr", slot)
