"""Compiles CUDA C to a cubin with NVRTC, which needs no GPU."""

import functools
import importlib
import re
from importlib.resources import files
from typing import Any, NamedTuple

from labkit.base.errors import InternalError, TaichiRuntimeError
from labkit.compiler.native_lock import native_lock

HEADER_NAME = "labkit.cuh"
INSTALL_HINT = "install labkit with its `cuda` extra"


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
    try:
        nvrtc = importlib.import_module("cuda.bindings.nvrtc")
        nvrtc.nvrtcVersion()  # Loads the shared library.
    except (ImportError, RuntimeError) as error:
        raise CudaUnavailableError(f"NVRTC is missing: {INSTALL_HINT}") from error
    return nvrtc


def _call(name: str, *args: object) -> list[Any]:
    with native_lock:
        status, *results = getattr(_library(), name)(*args)
    if status:
        raise InternalError(f"{name} gave {status!r}")
    return list(results)


def version() -> str:
    return ".".join(map(str, _call("nvrtcVersion")))


def architectures() -> list[int]:
    return list(_call("nvrtcGetSupportedArchs")[0])


def _output(program: object, name: str) -> bytes:
    output = bytearray(_call(f"nvrtcGet{name}Size", program)[0])
    _call(f"nvrtcGet{name}", program, output)
    return bytes(output)


def compile_cubin(source: str, architecture: int) -> Cubin:
    """Compile CUDA C. Division, square roots and subnormals follow IEEE 754, as is NVRTC's default."""
    headers = 1, [header().encode()], [HEADER_NAME.encode()]
    (program,) = _call("nvrtcCreateProgram", source.encode(), b"kernel.cu", *headers)
    # NVRTC's own cache would start the driver, which does not survive `fork`, and could skip ptxas's report.
    options = [f"-arch=sm_{architecture}", "-std=c++17", "-lineinfo", "--no-cache", "--ptxas-options=-v"]
    try:
        with native_lock:
            (status,) = _library().nvrtcCompileProgram(program, len(options), [o.encode() for o in options])
        log = _output(program, "ProgramLog").decode(errors="replace").rstrip("\0")
        if status:
            raise InternalError(f"NVRTC rejects the generated code:\n{log}\n{source}")
        return Cubin(source, _output(program, "CUBIN"), _resources(log), log)
    finally:
        _call("nvrtcDestroyProgram", program)


def _resources(log: str) -> dict[str, Resources]:
    def figure(unit: str, report: str) -> int:
        found = re.search(rf"(\d+) {unit}", report)
        return int(found[1]) if found else 0

    _, *parts = re.split(r"Compiling entry function '(\w+)'", log)
    return {
        name: Resources(*(figure(unit, report) for unit in ("registers", "bytes smem", "bytes spill stores")))
        for name, report in zip(parts[::2], parts[1::2], strict=True)
    }
