"""Kernels that draw. They run on the CPU and leave no trace in tapes, profiles and experiments."""

import functools
from pathlib import Path
from typing import Any

from labkit.base.scalars import DataType
from labkit.compiler.options import Options
from labkit.lang.core import differentiation
from labkit.lang.fields.arrays import ArrayType
from labkit.lang.kernels.kernel import Kernel
from labkit.lang.values.matrix_type import MatrixType
from labkit.runtime import config

_DEAF = differentiation.Listener()  # With no listener at all, an open tape would still hear of a launch.


class DrawingKernel(Kernel):
    """Of the program's settings, only the number of threads and the cache apply to it."""

    internal = True

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        given = config.current()
        settings = _settings(given.options.threads, given.offline_cache, given.cache_folder)
        with config.using(settings), differentiation.under(_DEAF):
            return super().__call__(*args, **kwargs)


@functools.cache
def _settings(threads: int, offline_cache: bool, cache_folder: Path | None) -> config.Config:
    """Kernels are looked up by the identity of their settings."""
    options = Options(threads=threads)
    return config.Config(options=options, offline_cache=offline_cache, cache_folder=cache_folder)


def array_of(dtype: DataType, *element: int | None) -> Any:
    """The annotation of an array whose last axes hold one vector or matrix. None is any size."""
    return ArrayType(MatrixType(element, dtype) if element else dtype)
