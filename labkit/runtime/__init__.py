"""Configuration, memory, threads, launching and the kernel cache."""
