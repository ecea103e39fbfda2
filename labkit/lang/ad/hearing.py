"""Turns the reads and writes of Python into links, and tells the journals of them."""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from labkit.lang import differentiation
from labkit.lang.ad.cells import Index
from labkit.lang.ad.followed import Follower, Link, plain
from labkit.lang.ad.journal import Journal
from labkit.lang.fields.field import Field, ScalarField
from labkit.runtime.memory import Storage


class Hearing(Follower):
    """Each of its traces has its `owner`. `pending` has the number and link of each write under way."""

    def __init__(self, journals: list[Journal]) -> None:
        super().__init__()
        self.journals, self.owner = journals, object()
        self.pending: dict[tuple[ScalarField, Index], tuple[Any, Link | None]] = {}

    @abstractmethod
    def trace_of_read(self, field: Field, index: Index, value: Any) -> Any:
        """None if the value is a constant."""

    def assigning(self, field: ScalarField, index: Index, link: Link | None, number: Any) -> None:
        """Before a write from Python. `number` is None for an array."""

    @abstractmethod
    def assigned(self, field: ScalarField, index: Index, link: Link | None) -> None:
        """After a write from Python."""

    def adopt(self, link: Link) -> Link | None:
        return link if link.trace.owner is self.owner else None

    def read(self, field: Field, index: Index, value: Any) -> Any:
        is_on_host = isinstance(value, float | int | np.ndarray)
        trace = self.trace_of_read(field, index, value if is_on_host else np.zeros(0))
        return self.hand_out(value, trace) if trace and is_on_host else value

    def writing(self, field: Field, index: Index, values: Any) -> None:
        scalars = field.scalar_fields()
        if isinstance(values, list):
            numbers, links = plain(values), [self.link_of(value) for value in values]
        else:
            numbers, links = [None] * len(scalars), [None] * len(scalars)
            if link := self.link_of(values):
                columns = np.reshape(link.positions, (-1, len(scalars))).T
                links = [Link(link.trace, positions) for positions in columns]
        self._announce(scalars, index, numbers, links)

    def _announce(self, scalars: Any, index: Index, numbers: list[Any], links: list[Link | None]) -> None:
        for scalar, number, link in zip(scalars, numbers, links, strict=True):
            self.keep(scalar.storage)
            self.assigning(scalar, index, link, number)
            self.pending[scalar, index] = number, link

    def written(self, field: ScalarField, index: Index) -> None:
        number, link = self.pending.pop((field, index), (None, None))
        if self.journals:
            with differentiation.under(None):
                again = _repetition(field, index, number)
            for journal in self.journals:
                journal.add(again)
        self.assigned(field, index, link)

    def keep(self, tree: Storage) -> None:
        for journal in self.journals:
            journal.keep([tree])

    def deactivating(self, tree: Storage, deactivate: Callable[[], None]) -> None:
        self.keep(tree)
        for journal in self.journals:
            journal.add(deactivate)

    def copied(self, target: Field, source: Field) -> bool:
        scalars = target.scalar_fields()
        trace = self.trace_of_read(source, None, np.zeros(0))
        self._announce(scalars, None, [None] * len(scalars), [trace and Link(trace, None)] * len(scalars))
        with differentiation.under(None):
            target.copy_from(source)
        for scalar in scalars:
            self.written(scalar, None)
        return True


def _repetition(field: ScalarField, index: Index, number: Any) -> Callable[[], None]:
    if index is not None:
        return partial(field.__setitem__, index, field.read(index))
    return partial(field.from_numpy, field.to_numpy()) if number is None else partial(field.fill, number)
