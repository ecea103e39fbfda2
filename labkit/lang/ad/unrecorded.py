"""Hears what a function with a custom gradient, or with none, does to the fields."""

from collections.abc import Callable, Sequence
from typing import Any

from labkit.compiler.autodiff.prepare import overwritten
from labkit.compiler.ir import ops
from labkit.lang import differentiation
from labkit.lang.ad.derivatives import Key
from labkit.lang.ad.watching import Watching, keys_of
from labkit.lang.differentiation import Listener
from labkit.lang.fields import companions
from labkit.lang.fields.field import Field, ScalarField


def run(mode: Watching, function: Callable[[], Any], *, has_gradient: bool) -> Any:
    heard = _Unrecorded()
    with differentiation.under(heard):
        result = function()
    heard.report(mode, has_gradient=has_gradient)
    return result


class _Unrecorded(Listener):
    """A cell or a whole field counts as replaced if it is overwritten before the field is read."""

    def __init__(self) -> None:
        self._reads: set[Key] = set()
        self._writes: set[Key] = set()
        self._replaced: dict[tuple[ScalarField, tuple[int, ...] | None], None] = {}

    def launch(self, program: Any, call: Any) -> Any:
        keys, every = call.names.keys, list(program.kernel.body.walk())
        reads = [keys.get(op.place) for op in every if isinstance(op, ops.Load)]
        writes = [keys.get(op.place) for op in every if isinstance(op, ops.Store | ops.Atomic)]
        self.launched((reads, writes, [keys[place] for place in overwritten(program.kernel)]), call.given)
        return program.launch(call.params, call.arrays)

    def launched(self, accesses: Any, given: Sequence[Any]) -> None:
        reads, writes, whole = accesses
        self._reads.update(key for each in reads for key in keys_of(each, given))
        self._writes.update(key for each in writes for key in keys_of(each, given))
        for leaf in whole:
            if (field := companions.placed.get(leaf)) is not None:
                self.written(field, None)

    def read(self, field: Field, index: tuple[int, ...] | None, value: Any = None) -> Any:
        self._reads.update(each.leaf for each in field.scalar_fields())
        return value

    def written(self, field: ScalarField, index: tuple[int, ...] | None) -> None:
        self._writes.add(field.leaf)
        if field.leaf not in self._reads:
            self._replaced[field, index] = None

    def report(self, mode: Watching, *, has_gradient: bool) -> None:
        """Without a gradient, what replaces a value is a constant."""
        mode.seen.clear()
        if has_gradient:
            mode.inputs |= self._reads
            mode.outputs |= self._writes
        for field, index in self._replaced:
            if not has_gradient:
                mode.written(field, index)
            elif not index:
                mode.lost.pop(field.leaf, None)
