"""Hears what a function does whose kernels are not differentiated: what comes to depend on what."""

import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from labkit.compiler.autodiff.dependence import Dependence
from labkit.lang.ad.cells import Index
from labkit.lang.ad.followed import Link, Term, plain
from labkit.lang.ad.footprint import Footprint
from labkit.lang.ad.hearing import Hearing
from labkit.lang.ad.keys import Key, keys_of, keys_of_array
from labkit.lang.ad.watching import Watching
from labkit.lang.differentiation import Call
from labkit.lang.fields.field import Field, ScalarField
from labkit.runtime.memory import Storage
from labkit.runtime.program import Program
from labkit.types.scalars import Number

Sources = frozenset[Key]
"""The memory on whose contents from before the function a value depends."""

_NONE: Sources = frozenset()
_footprints: "weakref.WeakKeyDictionary[Program, Footprint]" = weakref.WeakKeyDictionary()


@dataclass(eq=False)
class Origin:
    """The trace of values in Python. If they differ from a `read` by a constant at most, it says which."""

    owner: object
    sources: Sources
    size: int
    read: object = None


class Unrecorded(Hearing):
    """`sources` has those of the memory that the function has written, and `reads` all that it has read.

    `mode` is the one that is open around it.
    """

    def __init__(self, mode: Watching) -> None:
        super().__init__([mode.nudging] if mode.nudging else [])
        self.mode = mode
        self.sources: dict[Key, Sources] = {}
        self.reads: set[Key] = set()
        self.read_by_python: Sources = frozenset()
        self.arrays: dict[Key, Any] = {}  # Kept alive, because their ids are keys.
        self.passed: Sources = frozenset()  # To the kernel being launched, as numbers.
        self._is_constant = False

    @contextmanager
    def constant(self) -> Iterator[None]:
        """What is written inside depends on nothing."""
        before, self._is_constant = self._is_constant, True
        try:
            yield
        finally:
            self._is_constant = before

    def sources_of(self, keys: Iterable[Key]) -> Sources:
        return _NONE.union(*(self.sources.get(key, (key,)) for key in keys))

    def _flow(self, sources: Sources, keys: Iterable[Key]) -> bool:
        """Gives whether that is news."""
        is_news = False
        for key in keys:
            known = self.sources.setdefault(key, frozenset({key}))
            if not (self._is_constant or sources <= known):
                self.sources[key], is_news = known | sources, True
        return is_news

    def keep(self, tree: Storage) -> None:
        for journal in self.mode.journals:  # A check of the gradient calls the function again.
            journal.keep([tree])

    # Launches

    def launch(self, program: Program, call: Call) -> tuple[Number, ...]:
        if (footprint := _footprints.get(program)) is None:
            kernel, (keys, stopped) = program.kernel, call.names
            footprint = _footprints[program] = Footprint(kernel, Dependence(kernel), keys, stopped=stopped)
        self._follow(footprint, call)
        call = call._replace(params=plain(tuple(call.params)), arrays=plain(list(call.arrays)))
        for journal in self.mode.journals:
            journal.keep_for(program, call.arrays)
        for journal in self.journals:
            journal.add_launch(program, call.arrays, partial(program.launch, call.params, call.arrays))
        numbers = self.run(program, footprint, call)
        self.reads.update(key for read in footprint.reads for key in keys_of(read.key, call.given))
        results = (
            self.sources_of(key for read in reads for key in keys_of(read.key, call.given))
            for reads in footprint.results
        )
        return tuple(
            self.hand_out(number, Origin(self.owner, sources, 1)) if sources else number
            for number, sources in zip(numbers, results, strict=True)
        )

    def run(self, program: Program, footprint: Footprint, call: Call) -> tuple[Number, ...]:
        return program.launch(call.params, call.arrays)

    def _follow(self, footprint: Footprint, call: Call) -> None:
        for array in call.given:
            self.arrays[keys_of_array(array)[0]] = array
            if link := super().link_of(array):
                self._flow(link.trace.sources, keys_of_array(array))
        self.sources |= dict.fromkeys(footprint.renewed, frozenset())
        self.passed = self._sources_in(call.params)
        for write in footprint.writes:
            self._flow(self.passed, keys_of(write.key, call.given))
        flows = [
            ([key for read in reads for key in keys_of(read, call.given)], keys_of(write, call.given))
            for write, reads in footprint.inflows.items()
        ]
        while sum(self._flow(self.sources_of(reads), writes) for reads, writes in flows):
            pass

    def _sources_in(self, values: Sequence[Any]) -> Sources:
        return _NONE.union(*(link.trace.sources for value in values if (link := self.link_of(value))))

    # Values in Python

    def trace_of_read(self, field: Field, index: Index, value: Any) -> Origin | None:
        leaves = [scalar.leaf for scalar in field.scalar_fields() if scalar.dtype.is_float]
        sources = self.sources_of(leaves)
        self.reads.update(leaves)
        self.read_by_python |= sources
        return Origin(self.owner, sources, np.size(value)) if any(map(self.matters, sources)) else None

    def matters(self, key: Key) -> bool:
        """Whether it is worth following what depends on this."""
        return False

    def derive(self, terms: list[Term], size: int, name: str) -> Origin:
        traces = [link.trace for link, _ in terms]
        derived = Origin(self.owner, _NONE.union(*(trace.sources for trace in traces)), size)
        (link, slope), *others = terms
        if not others and slope is not None and np.all(slope == 1) and is_all_of(link):
            derived.read = link.trace.read
        return derived

    def link_of(self, value: Any) -> Link | None:
        if type(value) is np.ndarray and (key := keys_of_array(value)[0]) in self.sources:
            return Link(Origin(self.owner, self.sources[key], 1), np.zeros(value.shape, np.intp))
        return super().link_of(value)

    def assigning(self, field: ScalarField, index: Index, link: Link | None, number: Any) -> None:
        if not index:
            self.sources[field.leaf] = frozenset()
        self._flow(link.trace.sources if link else self.unfollowed(number), [field.leaf])

    def unfollowed(self, number: Any) -> Sources:
        """Those of a plain number, or with None of a plain array."""
        return frozenset()

    def assigned(self, field: ScalarField, index: Index, link: Link | None) -> None:
        self._flow(frozenset(), [field.leaf])

    def finish(self) -> None:
        self.mode.seen.clear()
        self.mode.changed |= dict.fromkeys(self.sources, self.mode.time)


def is_all_of(link: Link, start: int = 0, step: int = 1) -> bool:
    """Whether it names each `step`th element of its trace, in order."""
    wanted = np.arange(start, link.trace.size, step)
    return link.positions is not None and np.array_equal(np.ravel(link.positions), wanted)
