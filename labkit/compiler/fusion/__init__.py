"""Analysis and scheduling across the launches of a `ti.fused` block."""
