"""Linux's `perf_event_open` system call."""

import ctypes
import errno
import os
import platform
import struct
import sys
from typing import NamedTuple

from labkit.profiling.counters.counts import CountersUnavailableError

SOFTWARE = 1
_SYSTEM_CALL = {"x86_64": 298, "aarch64": 241, "riscv64": 241, "ppc64le": 319}
_DISABLED, _EXCLUDE_KERNEL, _EXCLUDE_HYPERVISOR = 1, 1 << 5, 1 << 6
_WITH_TIMES, _CLOSE_ON_EXEC = 3, 8
_NO_SUCH_EVENT = (errno.ENOENT, errno.EOPNOTSUPP, errno.EINVAL, errno.ENODEV)


class Event(NamedTuple):
    kind: int
    config: int


def open_event(event: Event, thread: int, period: int = 0) -> int | None:
    """A counter of one thread outside the system, or None if there is no such event.

    It starts stopped. With a `period`, it runs at once, and samples the instruction pointer that often.
    """
    if sys.platform != "linux" or platform.machine() not in _SYSTEM_CALL:
        raise CountersUnavailableError(
            f"the CPU's counters are read on Linux only, on {', '.join(_SYSTEM_CALL)}"
        )
    flags = _DISABLED * (not period) | _EXCLUDE_KERNEL | _EXCLUDE_HYPERVISOR
    attributes = struct.pack(
        "IIQQQQQ16x", event.kind, 64, event.config, period, bool(period), _WITH_TIMES, flags
    )
    numbers = map(ctypes.c_long, (thread, -1, -1, _CLOSE_ON_EXEC))
    call = ctypes.CDLL(None, use_errno=True).syscall
    descriptor: int = call(ctypes.c_long(_SYSTEM_CALL[platform.machine()]), attributes, *numbers)
    if descriptor >= 0:
        return descriptor
    if (code := ctypes.get_errno()) in _NO_SUCH_EVENT:
        return None
    raise CountersUnavailableError(explain(code))


def explain(code: int) -> str:
    reason = f"perf_event_open failed: {os.strerror(code)}"
    if code in (errno.EACCES, errno.EPERM):
        return f"{reason}; it needs kernel.perf_event_paranoid of 2 or less, and in a container CAP_PERFMON"
    return f"{reason}; raise `ulimit -n`" if code == errno.EMFILE else reason
