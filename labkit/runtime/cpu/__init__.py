"""Running kernels on the CPU: linking, the pool of threads, and traced runs."""
