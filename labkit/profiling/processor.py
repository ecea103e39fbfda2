"""Asks the operating system for the processor's name and its data caches."""

import contextlib
import ctypes
import platform
import struct
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

_SYSFS = Path("/sys/devices/system/cpu/cpu0/cache")
# SYSTEM_LOGICAL_PROCESSOR_INFORMATION: the cores, the subject, and a cache's level, ways, line, size, type.
_WINDOWS_RECORD = struct.Struct("<QI4xBBHII4x")
_ABOUT_A_CACHE, _UNIFIED, _DATA, _FULLY_ASSOCIATIVE = 2, 0, 2, 0xFF


class Cache(NamedTuple):
    """A number that the system does not tell is 0."""

    level: int
    nbytes: int
    line_bytes: int
    ways: int


def processor_name() -> str:
    name = ""
    with contextlib.suppress(OSError):
        if sys.platform == "win32":
            import winreg

            path = r"HARDWARE\DESCRIPTION\System\CentralProcessor\0"
            with winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, path) as key:
                name = winreg.QueryValueEx(key, "ProcessorNameString")[0]
        elif sys.platform == "darwin":
            name = _sysctl("machdep.cpu.brand_string").rstrip(b"\0").decode()
        else:
            lines = Path("/proc/cpuinfo").read_text().splitlines()
            name = next((line.partition(":")[2] for line in lines if line.startswith("model name")), "")
    return name.strip() or platform.machine()


def data_caches() -> dict[str, dict[str, int]]:
    """Those of the first core, or on a Mac of the fastest, from L1 on."""
    if sys.platform == "win32":
        caches = windows_caches(_processor_records())
    elif sys.platform == "darwin":
        caches = macos_caches(_sysctl)
    else:
        caches = linux_caches(_SYSFS)
    return {
        f"L{level}": {"bytes": nbytes, "line_bytes": line_bytes, "ways": ways}
        for level, nbytes, line_bytes, ways in sorted(caches)
    }


def linux_caches(folder: Path) -> Iterator[Cache]:
    for size in folder.glob("index*/size"):
        kind, level, line, ways = (
            size.with_name(name).read_text().strip() if size.with_name(name).exists() else "0"
            for name in ("type", "level", "coherency_line_size", "ways_of_associativity")
        )
        if kind != "Instruction":
            kibibytes = int(size.read_text().strip().removesuffix("K"))
            yield Cache(int(level), kibibytes * 1024, int(line), int(ways))


def windows_caches(records: bytes) -> Iterator[Cache]:
    """From what `GetLogicalProcessorInformation` gives."""
    for cores, subject, level, ways, line_bytes, nbytes, kind in _WINDOWS_RECORD.iter_unpack(records):
        if subject == _ABOUT_A_CACHE and cores & 1 and kind in (_UNIFIED, _DATA):
            yield Cache(level, nbytes, line_bytes, 0 if ways == _FULLY_ASSOCIATIVE else ways)


def macos_caches(sysctl: Callable[[str], bytes]) -> Iterator[Cache]:
    """On Apple's processors, the plain names describe the efficiency cores. macOS does not tell the ways."""
    line_bytes = int.from_bytes(sysctl("hw.cachelinesize"), "little")
    for level, name in enumerate(("l1dcachesize", "l2cachesize", "l3cachesize"), 1):
        if nbytes := int.from_bytes(sysctl(f"hw.perflevel0.{name}") or sysctl(f"hw.{name}"), "little"):
            yield Cache(level, nbytes, line_bytes, 0)


def _sysctl(name: str) -> bytes:
    """Empty if macOS has no such value."""
    value = ctypes.create_string_buffer(256)
    size = ctypes.c_size_t(len(value))
    failed = ctypes.CDLL(None).sysctlbyname(
        name.encode(), value, ctypes.byref(size), None, ctypes.c_size_t(0)
    )
    return b"" if failed else value.raw[: size.value]


if sys.platform == "win32":

    def _processor_records() -> bytes:
        ask, size = ctypes.windll.kernel32.GetLogicalProcessorInformation, ctypes.c_uint32(0)
        ask(None, ctypes.byref(size))
        records = ctypes.create_string_buffer(size.value)
        return records.raw[: size.value] if ask(records, ctypes.byref(size)) else b""
