"""What kernels and fields must tell a `Tape`, a `FwdMode` or a `kernel.grad` that is open."""

import functools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any, NamedTuple, ParamSpec, TypeVar

from labkit.base.scalars import Number
from labkit.compiler.ir.places import Place
from labkit.runtime.context import setting
from labkit.runtime.program import Program
from labkit.runtime.storage.memory import Storage

Value = TypeVar("Value")
Parameters = ParamSpec("Parameters")


class KernelInfo(NamedTuple):
    """Of a kernel's memory. `keys` has the `Leaf` of each scalar field and the position of each array.

    `stopped` has what `ti.stop_grad` names anywhere in it. `cache` keeps what listeners work out about it.
    """

    keys: dict[Place, Any]
    stopped: set[Place]
    cache: dict[object, Any]


class Call(NamedTuple):
    """`given` are the array arguments as the caller passed them. `plain` is the kernel's usual program."""

    params: Sequence[Number]
    arrays: Sequence[Any]
    given: Sequence[Any]
    plain: Program | None
    info: KernelInfo


class Traced:
    """A float whose derivative a mode follows through Python. Converting it to `float` gives that up."""

    __slots__ = ("value",)
    value: Any

    def derive(self, kind: str, result: Any, operands: Sequence[Any]) -> Any:
        """What Python gets for the result of an `Arith` of this number."""
        raise NotImplementedError


def plain(number: Any) -> Any:
    """Without its derivative, and unheard."""
    return number.value if isinstance(number, Traced) else number


class Listener:
    """Kernels are compiled as usual under it, unless it is a `Mode`.

    An `index` names one cell, or with None all.
    """

    def read(self, field: Any, index: tuple[int, ...] | None, value: Any) -> Any:
        """What Python gets for a value that it has read."""
        return value

    def converted(self, number: Any, result: float) -> None:
        """labkit has made a Python float of a number of another type."""

    def writing(self, field: Any, index: tuple[int, ...] | None, values: Any) -> None:
        """Python is about to write a list of a number for each component, or an array."""

    def deactivating(self, tree: Storage, deactivate: Callable[[], None]) -> None:
        """Python is about to deactivate cells of a tree."""

    def copied(self, target: Any, source: Any) -> bool:
        """Whether it has done this `copy_from` itself."""
        return False

    def launch(self, program: Any, call: Call) -> tuple[Number, ...]:
        """Run a kernel's `Program`, or what a `Mode` has compiled in its place."""
        return program.launch(call.params, call.arrays)  # type: ignore[no-any-return]


active: ContextVar[Listener | None] = ContextVar("labkit_differentiation", default=None)

open_modes: dict[int, Any] = {}
"""The tapes and forward modes that are open in any thread, by their numbers."""

bystander: Listener | None = None
"""Listens where none is `active`, while there are `open_modes`."""


def listener() -> Listener | None:
    return active.get() or bystander


def under(mode: Listener | None) -> AbstractContextManager[None]:
    return setting(active, mode)


def unheard(function: Callable[Parameters, Value]) -> Callable[Parameters, Value]:
    """For what labkit reads only to show it, which is then no escape from a tape."""

    @functools.wraps(function)
    def quietly(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Value:
        with under(None):
            return function(*args, **kwargs)

    return quietly


def tell_read(field: Any, index: tuple[int, ...] | None, value: Value) -> Value:
    return value if (heard := listener()) is None else heard.read(field, index, value)


def tell_computed(kind: str, result: Value, operands: Sequence[Any]) -> Value:
    """`result` was computed from the `plain` operands."""
    for operand in operands:
        if isinstance(operand, Traced):
            return operand.derive(kind, result, operands)  # type: ignore[no-any-return]
    if kind == "cast" and isinstance(result, float) and (heard := active.get()) is not None:
        heard.converted(operands[0], result)
    return result
