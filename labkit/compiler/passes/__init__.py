"""Passes that all back ends share. Each is a function from kernel to kernel."""
