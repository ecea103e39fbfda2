"""The names of Taichi's back ends, and which of labkit's serves each."""

import enum
import sys
from typing import Any, Literal

from labkit.compiler.cuda.nvrtc import CudaUnavailableError
from labkit.lang.core.diagnostics import UnavailableError, hinted
from labkit.runtime.cuda import stream


class Arch(enum.Enum):
    cpu = x64 = x86_64 = arm64 = 1
    cuda, metal, vulkan, opengl, dx11, dx12, gles, amdgpu = range(2, 10)


cpu = x64 = x86_64 = arm64 = Arch.cpu
gpu = list(Arch)[1:]
cuda, metal, vulkan, opengl, dx11, dx12, gles, amdgpu = gpu

extension = enum.Enum("extension", "sparse quant mesh quant_basic data64 adstack bls assertion extfunc")


def _why_not_cuda() -> str | None:
    try:
        stream.current()
    except CudaUnavailableError as error:
        return str(error)
    return None


def is_arch_supported(arch: Arch) -> bool:
    return arch is cpu or (arch is cuda and _why_not_cuda() is None)


def is_extension_supported(arch: Arch, ext: extension) -> bool:
    """Both back ends have the whole language."""
    return arch in (cpu, cuda)


def choose_back_end(arch: Any, fallback: bool = True) -> Literal["cpu", "cuda"]:
    """The first of a list that works. If none does, the `fallback` is CUDA, and then the CPU."""
    choices = arch if isinstance(arch, list | tuple) else [cpu if arch is None else arch]
    if not choices or not all(isinstance(choice, Arch) for choice in choices):
        raise TypeError(f"`arch` is a back end such as `ti.cpu` or `ti.gpu`, not {arch!r}")
    if choices[0] is cpu:
        return "cpu"
    first = next((choice for choice in choices if choice in (cpu, cuda)), None)
    absent, hint = f"labkit has no {choices[0].name} back end", "use `ti.cpu`, or allow `enable_fallback`"
    if first is None and not fallback:
        raise UnavailableError(hinted(absent, hint))
    reason = absent if first is cpu else _why_not_cuda()
    if reason is None:
        if first is None:
            print(f"labkit: kernels run on CUDA, because {absent}", file=sys.stderr)
        return "cuda"
    if not fallback and cpu not in choices:
        raise CudaUnavailableError(hinted(f"CUDA cannot be used: {reason}", hint))
    reason = f"{absent}, and {reason}" if first is None else reason
    print(f"labkit: kernels run on the CPU, because {reason}", file=sys.stderr)
    return "cpu"
