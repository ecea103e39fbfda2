"""Clears derivatives, and keeps the tapes of several threads out of each other's way.

A gradient or a dual belongs to the thread that declared it or last differentiated its field.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from labkit.base.errors import TaichiRuntimeError
from labkit.base.locks import in_forked_child, new_lock
from labkit.base.scalars import Number
from labkit.lang.ad.breaks import Breaks, GradientBreak
from labkit.lang.ad.cells import Index
from labkit.lang.ad.derivatives import footprint_of
from labkit.lang.ad.escapes import Escapes
from labkit.lang.ad.keys import Key, field_of, has_derivative, keys_of, quoted
from labkit.lang.core import differentiation, tracing
from labkit.lang.core.diagnostics import hinted
from labkit.lang.core.differentiation import Call, open_modes
from labkit.lang.fields.component import DerivativeKind, this_thread
from labkit.lang.fields.field import Field, ScalarField
from labkit.runtime import config, workspace
from labkit.runtime.program import Program
from labkit.runtime.storage.memory import Storage

_lock = new_lock()


class ModeState:
    """What a `Tape` or a `FwdMode` knows about memory, which other threads may add to.

    `time` counts its launches, and `changed` has the time of the last write to each field or array.
    """

    kind: DerivativeKind
    clear_gradients: bool
    thread: int
    mode_id: int

    def release(self) -> None:
        """Forget the `with` block. Python may keep the mode, but that must keep no field alive."""
        self.changed: dict[Key, int] = {}
        self.written_elsewhere: set[Key] = set()
        self.time, self.breaks, self.escapes = 0, Breaks(self.kind), Escapes()

    def writing_elsewhere(self, keys: list[Key]) -> None:
        """Another thread, which calls this, is about to write this memory."""
        self.written_elsewhere.update(keys)
        self.changed.update(dict.fromkeys(keys, self.time))

    def is_elsewhere(self) -> bool:
        """Whether it was opened by another thread than the caller's."""
        return self.thread != this_thread()

    def carries_derivative(self, key: Key) -> bool:
        return key in self.breaks.broken or has_derivative(field_of(key), self.kind)


def clear_all_gradients() -> None:
    """Set the `grad` of every field and ndarray to zero, except those that another thread's tape is using."""
    tracing.require_python_scope("clearing the gradients")
    _clear("grad", lambda each: each.thread == this_thread() or each.mode_id not in open_modes)


def _clear(kind: DerivativeKind, is_chosen: Callable[[ScalarField], bool]) -> None:
    trees: defaultdict[Storage, list[ScalarField]] = defaultdict(list)
    with _lock, differentiation.under(None):
        for each in workspace.current().gradients:
            if each.role == kind and is_chosen(each) and not each.is_open and each.storage.alive:
                trees[each.storage].append(each)
        for storage, members in trees.items():
            is_all = len(members) == len(members[0].tree_layout.placements) and not storage.heap
            if is_all and not config.current().on_gpu:
                storage.announce_write().on_host(writes=True).bytes.fill(0)
            else:
                for member in members:
                    member.fill(0)


@contextmanager
def opened(mode: ModeState) -> Iterator[None]:
    """Clears the derivatives of the mode's thread. Inside, other threads tell the mode what they do."""
    if mode.clear_gradients:
        _clear(mode.kind, lambda each: each.thread == mode.thread)
    with _lock:
        open_modes[mode.mode_id], differentiation.fallback_listener = mode, _FallbackListener()
    try:
        yield
    finally:
        with _lock:
            del open_modes[mode.mode_id]
            if not open_modes:
                differentiation.fallback_listener = None


def _close_blocks_of_lost_threads() -> None:
    for mode_id, mode in list(open_modes.items()):
        if mode.is_elsewhere():
            del open_modes[mode_id]
    if not open_modes:
        differentiation.fallback_listener = None


in_forked_child(_close_blocks_of_lost_threads)


def claim(field: ScalarField, mode: ModeState) -> None:
    """Give the field's derivative to the mode's thread, and clear it if another thread had it."""
    derivative = field.derivative_fields[mode.kind]
    with _lock:
        if derivative.thread != mode.thread:
            if derivative.mode_id in open_modes:
                problem = f"another thread is differentiating {quoted(field)}"
                raise TaichiRuntimeError(
                    hinted(problem, "let the threads take turns, or give each its own fields")
                )
            if mode.clear_gradients:
                with differentiation.under(None):
                    derivative.fill(0)
        derivative.thread, derivative.mode_id = mode.thread, mode.mode_id


def _modes_elsewhere() -> list[ModeState]:
    return [mode for mode in list(open_modes.values()) if mode.is_elsewhere()]


class _FallbackListener(differentiation.Listener):
    """The listener of threads that have no open mode while another thread has one."""

    def read(self, field: Field, index: Index, value: Any) -> Any:
        for mode in _modes_elsewhere():
            paired = (each for each in field.scalar_fields() if has_derivative(each, mode.kind))
            if any(each.derivative_fields[mode.kind].thread == mode.thread for each in paired):
                mode.escapes.note()
        return value

    def writing(self, field: Field, index: Index, values: Any) -> None:
        leaves = [scalar.leaf for scalar in field.scalar_fields()]
        _tell_of_writes(leaves)
        for mode in _modes_elsewhere():
            if mode.escapes.first and field.dtype.is_float:
                mode.breaks.add(leaves, GradientBreak("", refusal=mode.escapes.refusal("write")))

    def copied(self, target: Field, source: Field) -> bool:
        self.writing(target, None, None)
        return False

    def launch(self, program: Program, call: Call) -> tuple[Number, ...]:
        for mode in _modes_elsewhere():
            footprint = footprint_of(program, call)
            _tell_of_writes([key for write in footprint.writes for key in keys_of(write.key, call.given)])
            flows = [*footprint.flows, *((read, None) for reads in footprint.results for read in reads)]
            for read, write in flows:
                if not mode.carries_derivative(keys_of(read.key, call.given)[0]):
                    continue
                if write is None or isinstance(write.key, int):  # A result, or an array.
                    mode.escapes.note()
                else:
                    how = f"another thread writes what depends on `{read.name}` to `{write.name}`"
                    mode.breaks.add([write.key], GradientBreak(how))
        return super().launch(program, call)


def _tell_of_writes(keys: list[Any]) -> None:
    for mode in _modes_elsewhere():
        mode.writing_elsewhere(keys)
