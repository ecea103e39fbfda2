"""What the generated code knows of the GPU."""

from dataclasses import dataclass

WARP = 32
MAX_BLOCK_THREADS = 1024
MAX_PARAMETER_BYTES = 4096

# The KiB of shared memory, the threads and the blocks that a multiprocessor holds, by architecture.
_RESIDENT = {75: (64, 1024, 16), 80: (164, 2048, 32), 90: (228, 2048, 32), 100: (228, 2048, 32)}
_RESIDENT_ELSEWHERE = (100, 1536, 16)
_RESERVED_BYTES = 1024  # CUDA takes this much of each block's shared memory.
_REDUCTION_BYTES = 1024
MAX_STATIC_SHARED_BYTES = 48 * 1024 - _REDUCTION_BYTES
"""A function declares its shared arrays if they take no more. Larger ones are asked for at each launch."""


@dataclass(frozen=True)
class GpuTarget:
    """`architecture` is the compute capability, as in sm_90. The default is an H100."""

    architecture: int = 90
    multiprocessors: int = 132

    @property
    def most_shared_bytes(self) -> int:
        """The most that the shared arrays of one block can take, beside what its reductions need."""
        kib, _, _ = _RESIDENT.get(self.architecture, _RESIDENT_ELSEWHERE)
        return kib * 1024 - _RESERVED_BYTES - _REDUCTION_BYTES

    def resident_blocks(self, threads: int) -> int:
        """The most blocks of so many threads that a multiprocessor holds."""
        _, most_threads, most_blocks = _RESIDENT.get(self.architecture, _RESIDENT_ELSEWHERE)
        return min(max(most_threads // threads, 1), most_blocks)

    def free_shared_bytes(self, threads: int) -> int:
        """The shared memory that a block of so many threads can take without lowering the occupancy."""
        kib, _, _ = _RESIDENT.get(self.architecture, _RESIDENT_ELSEWHERE)
        return kib * 1024 // self.resident_blocks(threads) - _RESERVED_BYTES
