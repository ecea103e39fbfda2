"""`ti.kernel`: checks the arguments of a call, compiles a specialization for them, and launches it."""
