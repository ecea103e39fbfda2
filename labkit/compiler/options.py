"""What decides the code that a kernel compiles to, beside its IR."""

from dataclasses import dataclass, replace
from typing import Any, Literal, Self

from labkit.compiler.ir.loop_plan import OPEN, VALUES, LoopPlan


@dataclass(frozen=True)
class Options:
    """`threads` is the size of the pool. `plan` overrides the `ti.loop_config` of every loop.

    `without` has the names of optimizations that are switched off, from `pipeline.OPTIMIZATIONS`.
    `bls` ignores `ti.block_local`, honours it, or also caches the other fields that a block reuses.
    `gpu_call_depth` is how deep a recursion may go on a GPU, which keeps a stack for every thread.
    `gpu_approximates` makes a GPU divide and take roots of f32 to within 2 ulp. `labkit diagnose` times that.
    `gpu_loads_scalars` makes a task load its step and parameters, which a CUDA graph would otherwise fix.
    """

    threads: int = 1
    debug: bool = False
    fast_math: bool = True
    plan: LoopPlan = OPEN
    without: frozenset[str] = frozenset()
    bls: Literal["off", "on", "auto"] = "on"
    gpu_call_depth: int = 100
    gpu_approximates: bool = False
    gpu_loads_scalars: bool = False

    def changed(self, **changes: Any) -> Self:
        """A copy with other values for some options, or for choices of the plan."""
        choices = {name: changes.pop(name) for name in VALUES if name in changes and name != "threads"}
        return replace(self, **{"plan": self.plan._replace(**choices), **changes})

    def uses(self, optimization: str) -> bool:
        return optimization not in self.without

    def key(self) -> str:
        return repr({**vars(self), "without": sorted(self.without)})
