"""What decides the code that a kernel compiles to, beside its IR."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Options:
    """`block_dim` overrides the kernel's own hints. `vector_width` is chosen per loop unless given.

    `without` has the names of optimizations that are switched off, from `pipeline.OPTIMIZATIONS`.
    `bls` ignores `ti.block_local`, honours it, or also caches the other fields that a block reuses.
    """

    threads: int = 1
    debug: bool = False
    fast_math: bool = True
    block_dim: int | None = None
    vector_width: int | None = None
    without: frozenset[str] = frozenset()
    bls: Literal["off", "on", "auto"] = "on"

    def uses(self, optimization: str) -> bool:
        return optimization not in self.without

    def key(self) -> str:
        return repr({**vars(self), "without": sorted(self.without)})
