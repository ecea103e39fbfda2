"""Records the launches of a `ti.fused` block, and runs them together."""
