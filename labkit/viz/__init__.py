"""Pictures of layouts and results, and the panel."""

from labkit.viz.layout import access_order, cache_lines, memory_order, tree

__all__ = ["access_order", "cache_lines", "memory_order", "tree"]
