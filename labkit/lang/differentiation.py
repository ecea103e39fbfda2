"""What kernels and fields must tell a `Tape`, a `FwdMode` or a `kernel.grad` that is open in this thread."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple

from labkit.compiler.ir.ops import Kernel
from labkit.runtime.config import Config
from labkit.runtime.memory import Storage
from labkit.runtime.program import Program
from labkit.types.scalars import Number

if TYPE_CHECKING:
    from labkit.lang.ad.derivatives import Derivative
    from labkit.lang.field import Field, ScalarField
    from labkit.lang.frontend.compilation import Compilation

ProgramOf = Callable[[Kernel, Config], Program]
"""Compiles IR for the trees of the kernel that is being differentiated."""


class Call(NamedTuple):
    """`given` are the array arguments as the caller passed them. `plain` is the kernel's usual program."""

    params: Sequence[Number]
    arrays: Sequence[Any]
    given: Sequence[Any]
    plain: Program | None


class Mode(ABC):
    """Modes with equal `variant`s share what they compile."""

    variant: object

    @abstractmethod
    def compile(self, compilation: "Compilation", kernel: Kernel, program_of: ProgramOf) -> "Derivative":
        """What stands for the kernel's program."""

    @abstractmethod
    def launch(self, derivative: Any, call: Call) -> tuple[Number, ...]:
        pass

    @abstractmethod
    def written(self, field: "ScalarField", index: tuple[int, ...] | None) -> None:
        """Python has written one cell of a field, or all."""

    @abstractmethod
    def deactivated(self, tree: Storage) -> None:
        """Python is about to deactivate cells of a tree."""

    @abstractmethod
    def copied(self, target: "Field", source: "Field") -> bool:
        """Whether the mode has done this `copy_from` itself."""


active: ContextVar[Mode | None] = ContextVar("labkit_differentiation", default=None)


@contextmanager
def under(mode: Mode | None) -> Iterator[None]:
    token = active.set(mode)
    try:
        yield
    finally:
        active.reset(token)


def tell_written(field: "ScalarField", index: tuple[int, ...] | None = None) -> None:
    if (mode := active.get()) is not None:
        mode.written(field, index)
