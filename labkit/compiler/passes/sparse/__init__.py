"""The lowering of sparse nodes, for every back end, to plain reads, writes and atomics."""
