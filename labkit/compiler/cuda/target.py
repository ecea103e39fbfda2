"""What the generated code knows of the GPU."""

from dataclasses import dataclass

WARP = 32
MAX_BLOCK_THREADS = 1024
MAX_PARAMETER_BYTES = 4096


@dataclass(frozen=True)
class GpuTarget:
    """`architecture` is the compute capability, as in sm_90. The default is an H100."""

    architecture: int = 90
    multiprocessors: int = 132
