"""The interface through which autodiff compiles something else in a kernel's place."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from labkit.compiler.ir.ops import Kernel
from labkit.lang.core.differentiation import Listener
from labkit.lang.frontend.compilation import Compilation
from labkit.runtime.config import Config
from labkit.runtime.program import Program

ProgramOf = Callable[[Kernel, Config], Program]
"""Compiles IR for the trees of the kernel that is being differentiated."""


class Mode(Listener, ABC):
    """A listener that transforms the kernels that run under it. Its `variant` is not None."""

    @abstractmethod
    def compile(self, compilation: Compilation, kernel: Kernel, program_of: ProgramOf) -> Any:
        """The object that `launch` will get. Like a `Program` it has `written_arrays`.

        Its `is_current` is a test of whether it is still valid, or None.
        """
