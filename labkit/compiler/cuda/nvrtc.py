"""Compiles CUDA C to a cubin with NVRTC, which needs no GPU."""

import functools
import importlib
import re
from importlib.resources import files
from typing import Any, NamedTuple

from labkit.base.errors import InternalError, TaichiRuntimeError
from labkit.compiler.native_lock import native_lock

HEADER_NAME = "labkit.cuh"
INSTALL_HINT = "install labkit with its `cuda` extra, or with `cuda12` for CUDA 12"
_FIRST_WITH_CACHE = 12, 9


class CudaUnavailableError(TaichiRuntimeError):
    """CUDA cannot be used. The message names what is missing."""


class Resources(NamedTuple):
    """What a task's function takes, by the report of ptxas."""

    registers: int
    shared_bytes: int
    spilled_bytes: int

    def __str__(self) -> str:
        return (
            f"{self.registers} registers, {self.shared_bytes} bytes of shared memory,"
            f" {self.spilled_bytes} bytes spilled"
        )


class Cubin(NamedTuple):
    source: str
    image: bytes
    resources: dict[str, Resources]
    report: str = ""


@functools.cache
def header() -> str:
    return files(__package__).joinpath(HEADER_NAME).read_text(encoding="utf-8")


@functools.cache
def _library() -> Any:
    """CuPy's binding, which loads the NVRTC of the CUDA version that will run the code."""
    try:
        nvrtc = importlib.import_module("cupy.cuda").nvrtc
        nvrtc.getVersion()  # Loads the shared library.
    except (ImportError, RuntimeError) as error:
        raise CudaUnavailableError(f"NVRTC is missing: {INSTALL_HINT}") from error
    return nvrtc


def _call(name: str, *args: object) -> Any:
    with native_lock:
        return getattr(_library(), name)(*args)


def version() -> str:
    return ".".join(map(str, _call("getVersion")))


def architectures() -> list[int]:
    return list(_call("getSupportedArchs"))


def _image(program: object) -> bytes:
    return bytes(_call("getCUBIN", program)) + b"\0"  # CuPy drops the last byte, as if it ended a string.


def compile_cubin(source: str, architecture: int, *flags: str) -> Cubin:
    """Compile CUDA C. Division, square roots and subnormals follow IEEE 754, unless `flags` differ."""
    options = [f"-arch=sm_{architecture}", "-std=c++17", "-lineinfo", "--ptxas-options=-v", *flags]
    if _call("getVersion") >= _FIRST_WITH_CACHE:
        # That cache would start the driver, which does not survive `fork`, and could skip ptxas's report.
        options.append("--no-cache")
    program = _call("createProgram", source, "kernel.cu", [header().encode()], [HEADER_NAME.encode()])
    try:
        _call("compileProgram", program, options)
        log = _call("getProgramLog", program)
        return Cubin(source, _image(program), _resources(log), log)
    except _library().NVRTCError as error:
        log = _call("getProgramLog", program)
        raise InternalError(f"NVRTC rejects the generated code: {error}\n{log}\n{source}") from None
    finally:
        _call("destroyProgram", program)


def _resources(log: str) -> dict[str, Resources]:
    def figure(unit: str, report: str) -> int:
        found = re.search(rf"(\d+) {unit}", report)
        return int(found[1]) if found else 0

    _, *parts = re.split(r"Compiling entry function '(\w+)'", log)
    return {
        name: Resources(*(figure(unit, report) for unit in ("registers", "bytes smem", "bytes spill stores")))
        for name, report in zip(parts[::2], parts[1::2], strict=True)
    }
