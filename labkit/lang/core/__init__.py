"""What all layers of the language share: the kernel that is compiling, autodiff hooks, and error helpers."""
