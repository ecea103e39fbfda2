"""Measures on the workers of a Dask cluster. Only this package needs the `dask` extra."""
