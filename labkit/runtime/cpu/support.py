"""Loads `support.ll`, and keeps its pool of threads and its log."""

import ctypes
import functools
import re
import sys
from collections.abc import Sequence
from ctypes import POINTER, c_int64, c_void_p, py_object
from importlib.resources import files

from labkit.base.errors import TaichiRuntimeError
from labkit.base.locks import in_forked_child, new_lock
from labkit.compiler.cpu.llvm import float_mode, machine_code
from labkit.compiler.cpu.llvm.text import FunctionText
from labkit.compiler.ir.loop_plan import MAX_THREADS
from labkit.compiler.ir.messages import Site
from labkit.compiler.schedule.cpu_target import Target, host
from labkit.runtime.cpu.loader import LoadedCode
from labkit.runtime.slots import read_record

_launching = new_lock()

_RELAX_ON_X86 = """
declare void @llvm.x86.sse2.pause()
define internal void @relax() {
  call void @llvm.x86.sse2.pause()
  ret void
}"""
# `yield` does nothing on most Arm cores, while `isb` idles for about as long as x86's `pause`.
_RELAX_ON_ARM = """
declare void @llvm.aarch64.isb(i32)
define internal void @relax() {
  call void @llvm.aarch64.isb(i32 15)
  ret void
}"""

# `time.perf_counter_ns`, which needs no GIL.
_CLOCK = """
declare i32 @PyTime_PerfCounterRaw(ptr)
define internal i64 @read_clock() {
  %time = alloca i64
  call i32 @PyTime_PerfCounterRaw(ptr %time)
  %now = load i64, ptr %time
  ret i64 %now
}"""
_OLDER_CLOCK = """
declare i64 @_PyTime_GetPerfCounter()
define internal i64 @read_clock() {
  %now = call i64 @_PyTime_GetPerfCounter()
  ret i64 %now
}"""


def module_text(target: Target) -> str:
    return "\n".join(
        [
            f'target triple = "{target.triple}"',
            files(__package__).joinpath("support.ll").read_text(encoding="utf-8"),
            files(__package__).joinpath("cold_calls.ll").read_text(encoding="utf-8"),
            files(__package__).joinpath("batch.ll").read_text(encoding="utf-8"),
            _without_flushing(target),
            f"@workers = internal global [{MAX_THREADS} x %Worker] zeroinitializer, align 128",
            _RELAX_ON_X86 if target.is_x86 else _RELAX_ON_ARM,
            _CLOCK if sys.version_info >= (3, 13) else _OLDER_CLOCK,
        ]
    )


def _without_flushing(target: Target) -> str:
    """A function that calls another with subnormal numbers in their usual mode."""
    text = FunctionText(target, {}, fast_math=False)
    mode = float_mode.set_flushing(text, flush=False)
    text.do("call void %function()")
    float_mode.restore(text, mode)
    head = "define internal void @without_flushing(ptr %function) {"
    return "\n".join([head, *text.entry, *text.lines, "  ret void", "}", *text.declarations.values()])


def _python_function(name: str) -> int:
    return ctypes.cast(getattr(ctypes.pythonapi, name), c_void_p).value or 0


class Support:
    """Hold `lock` during a launch. Launches take turns, as on a GPU's stream, so each has all the cores."""

    def __init__(self) -> None:
        self.lock = _launching
        text = module_text(host())
        python = {name: _python_function(name) for name in re.findall(r"@(_?Py\w+)", text)}
        exports = set(re.findall(r"@(labkit_\w+)", text))
        self._code = LoadedCode(machine_code.object_code(text, host()), python, exports)
        self.addresses = addresses = {name: self._code.address(name) for name in exports}
        self.launch = ctypes.CFUNCTYPE(c_int64, c_void_p, c_void_p)(addresses["labkit_launch"])
        self.run_batch = ctypes.CFUNCTYPE(c_void_p, c_void_p, c_int64, POINTER(c_int64))(
            addresses["labkit_run_batch"]
        )
        self._raise = ctypes.PYFUNCTYPE(None)(addresses["labkit_raise"])
        self._take_log = ctypes.PYFUNCTYPE(py_object)(addresses["labkit_take_log"])
        self._start_worker = ctypes.PYFUNCTYPE(c_int64, c_int64)(addresses["labkit_start_worker"])
        self._forget_workers = ctypes.PYFUNCTYPE(None)(addresses["labkit_forget_workers"])
        held_lock = ctypes.PYFUNCTYPE(c_void_p)(addresses["labkit_held_lock"])
        c_void_p.from_address(addresses["labkit_nap_lock"]).value = held_lock()
        self.times_tasks = ctypes.c_bool.from_address(addresses["labkit_times_tasks"])
        self._on_poll = self._read_log
        c_void_p.from_address(addresses["labkit_on_poll"]).value = id(self._on_poll)
        self._reset()
        in_forked_child(self._reset)

    def _reset(self) -> None:
        self._forget_workers()
        self.threads = 1
        self.sites: Sequence[Site] | None = None  # Those of the kernel that is running.
        self.failure: Exception | None = None

    def start_threads(self, threads: int) -> None:
        with self.lock:
            while self.threads < threads:
                if self._start_worker(self.threads) == -1:
                    raise TaichiRuntimeError(f"the system refuses to start more than {self.threads} threads")
                self.threads += 1

    def _read_log(self) -> None:
        log, position, printed = self._take_log(), 0, []
        while self.sites and position < len(log):
            site, values = read_record(self.sites, log, position)
            position += 8 + 8 * len(values)
            if site.error is Exception:
                printed.append(site.text(values))
            else:
                self.failure = site.exception(values)
        if printed:
            print("".join(printed), end="")

    def report(self) -> None:
        """Show what the launch printed, and raise what stopped it."""
        try:
            self._raise()
        finally:
            self._read_log()
        if self.failure:
            raise self.failure


_creation = new_lock()
_create = functools.cache(Support)


def support() -> Support:
    with _creation:
        return _create()
