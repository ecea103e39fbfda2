"""Guards: checks, before each call of a kernel, that the Python values it was compiled with are unchanged."""
