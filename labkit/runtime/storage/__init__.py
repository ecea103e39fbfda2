"""The memory of trees, arrays and scratch buffers, on the host and on the GPU."""
