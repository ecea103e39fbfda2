"""Pictures of layouts, accesses and results, and the panel."""

from labkit.viz.accesses import access_paths, hits_and_misses
from labkit.viz.comparing import machines
from labkit.viz.lines import cache_lines
from labkit.viz.meshes import patches, poses
from labkit.viz.orders import access_order, memory_order
from labkit.viz.plots import curves, gallery, roofline, side_by_side
from labkit.viz.sparsity import active_blocks
from labkit.viz.trees import tree
from labkit.viz.words import bit_layout

__all__ = [
    "access_order",
    "access_paths",
    "active_blocks",
    "bit_layout",
    "cache_lines",
    "curves",
    "gallery",
    "hits_and_misses",
    "machines",
    "memory_order",
    "patches",
    "poses",
    "roofline",
    "side_by_side",
    "tree",
]
