"""The CUDA back end: from tasks to CUDA C, and from there to a cubin."""
