"""The Python functions that labkit compiles: their source and signatures, and `ti.func`."""
