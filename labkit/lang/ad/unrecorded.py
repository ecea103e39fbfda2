"""Hears what a function with a custom gradient, or with none, does to the fields."""

from collections.abc import Callable, Sequence
from typing import Any

from labkit.lang import differentiation
from labkit.lang.ad.derivatives import Key
from labkit.lang.ad.watching import Watching, keys_of
from labkit.lang.differentiation import Accesses, Listener
from labkit.lang.fields import companions
from labkit.lang.fields.field import ScalarField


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

    def launched(self, accesses: Accesses, given: Sequence[Any]) -> None:
        self._reads.update(key for each in accesses.reads for key in keys_of(each, given))
        self._writes.update(key for each in accesses.writes for key in keys_of(each, given))
        for leaf in accesses.overwritten:
            if (field := companions.placed.get(leaf)) is not None:
                self.written(field, None)

    def read(self, field: ScalarField, index: tuple[int, ...] | None) -> None:
        self._reads.add(field.leaf)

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
