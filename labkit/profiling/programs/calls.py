"""Records a program's kernel calls and its writes from Python, so that they can be made again without it."""

import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

from labkit.lang.ad.kernel_grad import KernelGradient
from labkit.lang.ad.tape import Tape
from labkit.lang.core import differentiation, tracing
from labkit.lang.fields.field import Field
from labkit.lang.fields.ndarray import Ndarray
from labkit.lang.fields.struct_field import StructField
from labkit.lang.fields.trees import Tree
from labkit.lang.kernels.kernel import Kernel
from labkit.profiling.programs.interception import Function, intercepting

MOST_CALLS = 4000
_WRITES = ("fill", "from_numpy", "copy_from", "__setitem__")
_RECORDED = (
    (Kernel, "__call__"),
    (KernelGradient, "__call__"),
    *((owner, name) for owner in (Field, StructField, Ndarray) for name in _WRITES),
    (Tree, "deactivate_all"),
)
_SAME_COVER = 0.01


class Call(NamedTuple):
    function: Function
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]

    @property
    def kernels(self) -> list[str]:
        """The names of the kernels that it launches."""
        if self.function is _on_tape:
            return [name for call in self.args[1] for name in call.kernels]
        return [each.__name__ for each in self.args[:1] if isinstance(each, Kernel | KernelGradient)]

    @property
    def identity(self) -> object:
        """Equal for calls of one function on the same fields and objects, whatever the numbers."""
        held = (each for each in (*self.args, *self.kwargs.values()) if _is_lasting(each))
        return self.function, *self.kernels[:1], *map(id, held)


def _is_lasting(value: object) -> bool:
    return isinstance(value, Kernel | Field | Ndarray | Tree) or hasattr(type(value), "_data_oriented")


def repeat(calls: Iterable[Call]) -> None:
    for function, args, kwargs in calls:
        function(*args, **kwargs)


def _on_tape(loss: Field, calls: Sequence[Call]) -> None:
    with Tape(loss):
        repeat(calls)


class Recorder:
    """Keeps the `calls` of the thread that made it. It stops by itself after `MOST_CALLS`."""

    def __init__(self) -> None:
        self.calls = list[Call]()
        self.is_whole = True
        self._taped: list[Call] | None = None
        self._wrappers: ExitStack | None = None
        self._thread, self._is_inside, self._room = threading.get_ident(), False, 0

    def start(self) -> None:
        """Starts, or goes on for `MOST_CALLS` more, up to ten times as many in all."""
        self._room = min(MOST_CALLS, 10 * MOST_CALLS - len(self.calls))
        if self._wrappers is None and self._room > 0:
            self._wrappers = ExitStack()
            for owner, name in _RECORDED:
                self._wrappers.enter_context(intercepting(owner, name, self._record))
            self._wrappers.enter_context(intercepting(Tape, "__enter__", self._enter_tape))
            self._wrappers.enter_context(intercepting(Tape, "__exit__", self._exit_tape))

    def stop(self) -> None:
        wrappers, self._wrappers, self._taped = self._wrappers, None, None
        if wrappers:
            wrappers.close()

    def _record(self, function: Function, /, *args: Any, **kwargs: Any) -> Any:
        if not self._is_users_call() or (isinstance(args[0], Kernel) and args[0].internal):
            return function(*args, **kwargs)
        result = self._unrecorded(function, *args, **kwargs)
        self._add(Call(function, tuple(map(differentiation.plain, args)), kwargs))
        return result

    def _enter_tape(self, function: Function, tape: Tape) -> Any:
        if not self._is_users_call():
            return function(tape)
        entered, self._taped = self._unrecorded(function, tape), []
        return entered

    def _exit_tape(self, function: Function, tape: Tape, /, *error: Any) -> Any:
        if not self._is_users_call():
            return function(tape, *error)
        taped, self._taped = self._taped, None
        result = self._unrecorded(function, tape, *error)
        if taped is not None and error[0] is None:
            self._add(Call(_on_tape, (tape.loss, taped), {}))
        return result

    def _is_users_call(self) -> bool:
        is_on = self._wrappers is not None and threading.get_ident() == self._thread
        return is_on and not self._is_inside and tracing.active.get() is None

    def _unrecorded(self, function: Function, /, *args: Any, **kwargs: Any) -> Any:
        self._is_inside = True
        try:
            return function(*args, **kwargs)
        finally:
            self._is_inside = False

    def _add(self, call: Call) -> None:
        if self._taped is not None:
            return self._taped.append(call)
        self.calls.append(call)
        self._room -= 1
        if self._room <= 0:
            self.is_whole = False
            self.stop()


def main_loop(calls: Sequence[Call], kernel_seconds: Mapping[str, float]) -> Sequence[Call]:
    """The shortest run from a call to its repeat whose kernels take most of the time, if any repeats."""

    def cover(run: Sequence[Call]) -> float:
        return sum(kernel_seconds.get(name, 0) for name in {name for call in run for name in call.kernels})

    runs = [run for run in _runs_between_repeats(calls) if any(call.kernels for call in run)]
    covers = list(map(cover, runs))
    least = max(covers, default=0) * (1 - _SAME_COVER)
    return min((run for run, its in zip(runs, covers, strict=True) if its >= least), key=len, default=())


def _runs_between_repeats(calls: Sequence[Call]) -> Iterator[Sequence[Call]]:
    places: dict[object, list[int]] = {}
    for at, call in enumerate(calls):
        places.setdefault(call.identity, []).append(at)
    return (calls[each[-2] : each[-1]] for each in places.values() if len(each) > 1)
