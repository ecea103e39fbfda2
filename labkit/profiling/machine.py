"""Describes the machine that a measurement was taken on."""

import platform
from importlib.metadata import version
from pathlib import Path
from typing import Any

import llvmlite.binding
import psutil

from labkit.runtime.config import available_cores
from labkit.runtime.cuda import stream


def describe_machine() -> dict[str, Any]:
    """The machine, its caches and the versions, as plain data. The GPU is None unless it is in use."""
    return {
        "machine": {
            "cpu": _cpu_name(),
            "cores": available_cores(),
            "memory_bytes": psutil.virtual_memory().total,
            "system": f"{platform.system()} {platform.machine()}",
            "gpu": stream.device_name(),
        },
        "caches": data_caches(),
        "versions": {
            "python": platform.python_version(),
            "llvm": ".".join(map(str, llvmlite.binding.llvm_version_info)),
            **{package: version(package) for package in ("labkit", "llvmlite", "numpy")},
        },
    }


def _cpu_name() -> str:
    info, target = Path("/proc/cpuinfo"), llvmlite.binding.get_host_cpu_name()
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return f"{next(names, platform.machine())} ({target})"


def data_caches() -> dict[str, dict[str, int]]:
    """They are known on Linux only."""
    caches = {}
    for size in sorted(Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")):
        kind, level, line, ways = (
            size.with_name(name).read_text().strip() if size.with_name(name).exists() else "0"
            for name in ("type", "level", "coherency_line_size", "ways_of_associativity")
        )
        if kind != "Instruction":
            kibibytes = int(size.read_text().strip().removesuffix("K"))
            caches[f"L{level}"] = {"bytes": kibibytes * 1024, "line_bytes": int(line), "ways": int(ways)}
    return caches
