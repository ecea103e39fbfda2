"""`ti.kernel` and `ti.func`: their source, their signatures and their calls."""
