"""Running kernels on a GPU: the device, its stream of launches, and arrays on it."""
