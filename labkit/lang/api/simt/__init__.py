"""`ti.simt`: the iterations of a parallel loop cooperate as the threads of a GPU do, on every back end."""

from labkit.lang.api.simt import block, grid, subgroup, warp

__all__ = ["block", "grid", "subgroup", "warp"]
