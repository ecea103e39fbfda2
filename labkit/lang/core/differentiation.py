"""The hooks through which kernels and fields notify an open `Tape`, `FwdMode` or `kernel.grad`."""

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
    """The memory that a kernel uses. `keys` has the `Leaf` of each field and the position of each array.

    `stopped` has what `ti.stop_grad` names anywhere in it. `cache` is for the listeners' analyses.
    """

    keys: dict[Place, Any]
    stopped: set[Place]
    cache: dict[object, Any]


class Call(NamedTuple):
    """One kernel call. `given` has the arrays as the caller passed them, and `plain` the usual program."""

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
        """Return the result of an `Arith` on this number as a traced number."""
        raise NotImplementedError


def plain(number: Any) -> Any:
    """The value of a possibly traced number. It does not count as an escape."""
    return number.value if isinstance(number, Traced) else number


class Listener:
    """An observer of launches and of Python's accesses. Only a `Mode` changes how kernels compile.

    An `index` names one cell, or with None all.
    """

    variant: object = None
    """What a `Mode` compiles in a kernel's place. Equal variants share compiled code."""

    def read(self, field: Any, index: tuple[int, ...] | None, value: Any) -> Any:
        """Python has read a value. Returns what Python gets in its place."""
        return value

    def converted(self, number: Any, result: float) -> None:
        """labkit has made a Python float of a number of another type."""

    def writing(self, field: Any, index: tuple[int, ...] | None, values: Any) -> None:
        """Python is about to write a list of a number for each component, or an array."""

    def deactivating(self, tree: Storage, deactivate: Callable[[], None]) -> None:
        """Python is about to deactivate cells of a tree."""

    def copied(self, target: Any, source: Any) -> bool:
        """Python calls `copy_from`. Returns True if the listener has made the copy itself."""
        return False

    def launch(self, program: Any, call: Call) -> tuple[Number, ...]:
        """Run a kernel's `Program`, or what a `Mode` has compiled in its place."""
        return program.launch(call.params, call.arrays)  # type: ignore[no-any-return]


active: ContextVar[Listener | None] = ContextVar("labkit_differentiation", default=None)

open_modes: dict[int, Any] = {}
"""The tapes and forward modes that are open in any thread, by their numbers."""

fallback_listener: Listener | None = None
"""Listens where none is `active`, while there are `open_modes`."""


def listener() -> Listener | None:
    return active.get() or fallback_listener


def under(mode: Listener | None) -> AbstractContextManager[None]:
    return setting(active, mode)


def untracked(function: Callable[Parameters, Value]) -> Callable[Parameters, Value]:
    """Decorate a function that reads fields only for display, so that its reads are no escapes."""

    @functools.wraps(function)
    def quietly(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Value:
        with under(None):
            return function(*args, **kwargs)

    return quietly


def notify_read(field: Any, index: tuple[int, ...] | None, value: Value) -> Value:
    current = active.get() or fallback_listener
    return value if current is None else current.read(field, index, value)


def notify_computed(kind: str, result: Value, operands: Sequence[Any]) -> Value:
    """Return `result`, traced if an operand is. It was computed from the operands' `plain` values."""
    for operand in operands:
        if isinstance(operand, Traced):
            return operand.derive(kind, result, operands)  # type: ignore[no-any-return]
    if kind == "cast" and isinstance(result, float) and (current := active.get()) is not None:
        current.converted(operands[0], result)
    return result
