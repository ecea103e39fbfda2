"""Tracks the data flow through a function whose kernels are not differentiated."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from labkit.base.scalars import Number
from labkit.compiler.autodiff.footprint import Footprint
from labkit.lang.ad.cells import Index
from labkit.lang.ad.derivatives import footprint_of
from labkit.lang.ad.keys import Key, is_foreign_floats, keys_of, keys_of_array
from labkit.lang.ad.mode import ADMode
from labkit.lang.core import differentiation
from labkit.lang.core.differentiation import Call
from labkit.lang.fields.field import Field, ScalarField
from labkit.runtime.program import Program
from labkit.runtime.storage.memory import Storage

Sources = frozenset[Key]
"""The memory on whose contents from before the function a value depends."""

_NONE: Sources = frozenset()


class FlowTracker(differentiation.Listener):
    """`sources` maps the memory that the function wrote to what it depends on. `reads` is all that it read.

    Python gets plain values here, so any float that it writes may depend on all that it has read, which is
    `in_python`. `mode` is the one that is open around the function.
    """

    def __init__(self, mode: ADMode) -> None:
        self.mode, self.check = mode, mode.check
        self.sources: dict[Key, Sources] = {}
        self.reads: set[Key] = set()
        self.arrays: dict[Key, Any] = {}  # Kept alive, because their ids are keys.
        self.in_python = self.passed = _NONE  # The latter are those of the numbers of the present launch.
        self._is_constant = False

    @contextmanager
    def constant(self) -> Iterator[None]:
        """Inside the block, reads and writes create no dependencies."""
        before, self._is_constant = (self._is_constant, self.in_python), True
        try:
            yield
        finally:
            self._is_constant, self.in_python = before

    def sources_of(self, keys: Iterable[Key]) -> Sources:
        return _NONE.union(*(self.sources.get(key, (key,)) for key in keys))

    def _flow(self, sources: Sources, keys: Iterable[Key]) -> bool:
        """Returns True if the sources of any of the `keys` grew."""
        has_grown = False
        for key in keys:
            known = self.sources.setdefault(key, frozenset({key}))
            if not (self._is_constant or sources <= known):
                self.sources[key], has_grown = known | sources, True
        return has_grown

    def finish(self) -> None:
        self.mode.changed |= dict.fromkeys(self.sources, self.mode.time)

    # Launches

    def launch(self, program: Program, call: Call) -> tuple[Number, ...]:
        footprint = footprint_of(program, call)

        def keys(own: Iterable[Key]) -> list[Key]:
            return [key for each in own for key in keys_of(each, call.given)]

        foreign = {keys_of_array(array)[0]: array for array in call.given if is_foreign_floats(array)}
        self.arrays |= foreign
        if self.in_python:
            self._flow(self.in_python, foreign)
        self.sources |= dict.fromkeys(footprint.renewed, _NONE)
        self.passed = self.in_python if float in map(type, call.params) else _NONE
        self._flow(self.passed, keys(write.key for write in footprint.writes))
        flows = [(keys(reads), keys([write])) for write, reads in footprint.inflows.items()]
        while sum(self._flow(self.sources_of(reads), writes) for reads, writes in flows):
            pass
        if self.check:  # It calls the function again.
            self.check.keep_for(program, call.arrays)
        self.mode.before_unrecorded(footprint, call)
        numbers = self.run(program, footprint, call)
        self.reads.update(keys(read.key for read in footprint.reads))
        returned = keys(read.key for reads in footprint.results for read in reads)
        self.in_python |= self.sources_of([*returned, *(foreign.keys() & self.sources.keys())])
        return numbers

    def run(self, program: Program, footprint: Footprint, call: Call) -> tuple[Number, ...]:
        return program.launch(call.params, call.arrays)

    # Python

    def read(self, field: Field, index: Index, value: Any) -> Any:
        self.in_python |= self.reading(field, index)
        return value

    def reading(self, field: Field, index: Index) -> Sources:
        leaves = [scalar.leaf for scalar in field.scalar_fields() if scalar.dtype.is_float]
        self.reads.update(leaves)
        return self.sources_of(leaves)

    def writing(self, field: Field, index: Index, values: Any) -> None:
        for at, scalar in enumerate(field.scalar_fields()):
            is_float = (
                isinstance(values[at], float) if isinstance(values, list) else is_foreign_floats(values)
            )
            self.assigning(scalar, index, self.in_python if is_float and field.dtype.is_float else _NONE)

    def assigning(self, field: ScalarField, index: Index, sources: Sources) -> None:
        self._keep([field.storage])
        self.mode.before_assigning(field, index)
        if not index:
            self.sources[field.leaf] = _NONE
        self._flow(sources, [field.leaf])

    def copied(self, target: Field, source: Field) -> bool:
        sources = self.reading(source, None)
        for scalar in target.scalar_fields():
            self.assigning(scalar, None, sources)
        with differentiation.under(None):
            target.copy_from(source)
        return True

    def deactivating(self, tree: Storage, deactivate: Callable[[], None]) -> None:
        self._keep([tree])

    def _keep(self, trees: list[Storage]) -> None:
        if self.check:
            self.check.keep(trees)
