"""Describes the machine that a measurement was taken on."""

import platform
from importlib.metadata import version
from typing import Any

import llvmlite.binding
import psutil

from labkit.profiling.processor import data_caches, processor_name
from labkit.runtime.config import available_cores
from labkit.runtime.cuda import stream


def describe_machine() -> dict[str, Any]:
    """The machine, its caches and the versions, as plain data. The GPU is None unless it is in use."""
    return {
        "machine": {
            "cpu": f"{processor_name()} ({llvmlite.binding.get_host_cpu_name()})",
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
