"""What kernels and fields must tell a `Tape`, a `FwdMode` or a `kernel.grad` that is open in this thread."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple

from labkit.compiler.autodiff.prepare import overwritten
from labkit.compiler.ir import ops
from labkit.compiler.ir.ops import Kernel
from labkit.compiler.ir.places import Place
from labkit.runtime.config import Config
from labkit.runtime.memory import Storage
from labkit.runtime.program import Program
from labkit.types.scalars import Number

if TYPE_CHECKING:
    from labkit.lang.ad.derivatives import Derivative
    from labkit.lang.fields.field import Field, ScalarField
    from labkit.lang.frontend.compilation import Compilation

ProgramOf = Callable[[Kernel, Config], Program]
"""Compiles IR for the trees of the kernel that is being differentiated."""


class Call(NamedTuple):
    """`given` are the array arguments as the caller passed them. `plain` is the kernel's usual program."""

    params: Sequence[Number]
    arrays: Sequence[Any]
    given: Sequence[Any]
    plain: Program | None


class Accesses(NamedTuple):
    """The memory of a kernel, as the `Leaf` of a scalar field or the position of an array argument."""

    reads: list[Any]
    writes: list[Any]
    overwritten: list[Any]

    @classmethod
    def of(cls, compilation: "Compilation", kernel: Kernel) -> "Accesses":
        keys: dict[Place, Any] = {place: leaf for leaf, place in compilation.places.items()}
        keys |= {array.place: position for position, array in enumerate(compilation.arrays)}
        accesses = [op for op in kernel.body.walk() if isinstance(op, ops.Access)]
        reads = {op.place for op in accesses if isinstance(op, ops.Load)}
        writes = {op.place for op in accesses if isinstance(op, ops.Store | ops.Atomic)}
        groups = (reads, writes, overwritten(kernel))
        return cls(*([keys[place] for place in group if place in keys] for group in groups))


class Listener(ABC):
    """Kernels run as usual under it, unless it is a `Mode`."""

    @abstractmethod
    def read(self, field: "ScalarField", index: tuple[int, ...] | None) -> None:
        """Python has read one cell of a field, or all."""

    @abstractmethod
    def written(self, field: "ScalarField", index: tuple[int, ...] | None) -> None:
        """Python has written one cell of a field, or all."""

    def launched(self, accesses: Accesses, given: Sequence[Any]) -> None:  # noqa: B027
        """A kernel has run as usual."""

    def deactivated(self, tree: Storage) -> None:  # noqa: B027
        """Python is about to deactivate cells of a tree."""

    def copied(self, target: "Field", source: "Field") -> bool:
        """Whether it has done this `copy_from` itself."""
        return False


class Mode(Listener):
    """Modes with equal `variant`s share what they compile."""

    variant: object

    @abstractmethod
    def compile(self, compilation: "Compilation", kernel: Kernel, program_of: ProgramOf) -> "Derivative":
        """What stands for the kernel's program."""

    @abstractmethod
    def launch(self, derivative: Any, call: Call) -> tuple[Number, ...]:
        pass


active: ContextVar[Listener | None] = ContextVar("labkit_differentiation", default=None)


@contextmanager
def under(mode: Listener | None) -> Iterator[None]:
    token = active.set(mode)
    try:
        yield
    finally:
        active.reset(token)


def tell_read(field: "ScalarField", index: tuple[int, ...] | None = None) -> None:
    if (mode := active.get()) is not None:
        mode.read(field, index)


def tell_written(field: "ScalarField", index: tuple[int, ...] | None = None) -> None:
    if (mode := active.get()) is not None:
        mode.written(field, index)
