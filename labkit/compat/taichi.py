"""Stands in for the `taichi` package. `labkit run` puts this folder on the path."""

from labkit.base.taichi_alias import install

install()
