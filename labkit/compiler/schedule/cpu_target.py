"""The processor that code is generated for."""

import functools
from dataclasses import dataclass

import llvmlite.binding as llvm


@dataclass(frozen=True)
class Target:
    """An LLVM triple, processor name and feature list, and what threads cost there, in units of work."""

    triple: str
    cpu: str
    features: str
    wake_work: int = 100_000  # Less work than this is done before another thread could be woken.
    chunk_work: int = 30_000  # The least that repays claiming a chunk.
    merged_cells_per_atomic: int = 8  # Merging this many cells of a copy costs about as much as one atomic.

    def has(self, feature: str) -> bool:
        return f"+{feature}," in f"{self.features},"

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def can_flush(self) -> bool:
        """Whether subnormal results can become zero. Arm's mode would read subnormal operands as zero too."""
        return self.is_x86

    @property
    def is_windows(self) -> bool:
        return "windows" in self.triple

    @functools.cached_property
    def vector_bytes(self) -> int:
        return 64 if self.has("avx512f") else 32 if self.has("avx2") else 16

    @functools.cached_property
    def has_mask_registers(self) -> bool:
        return self.has("avx512f")

    @functools.cached_property
    def has_fast_bit_deposit(self) -> bool:
        return self.has("bmi2") and self.cpu not in ("znver1", "znver2", "bdver4")


@functools.cache
def host() -> Target:
    triple = llvm.get_process_triple()
    if "windows" in triple:
        triple += "-elf"  # llvmlite's linker mishandles Windows' own object format.
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # The system does not tell, so the processor's name has to imply them.
        features = ""
    return Target(triple, llvm.get_host_cpu_name(), features)
