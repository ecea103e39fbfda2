"""Tells a tape when a write may reach cells that its launches have read without taking checksums.

For each field it keeps one range of indices, on the axis that stands for time, which covers all those reads.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from labkit.compiler.autodiff.checks.sections import Section
from labkit.lang.ad.checksums import Checksums
from labkit.lang.ad.derivatives import TapedKernel
from labkit.lang.ad.keys import Key

Sections = Mapping[Key, Sequence[Section]]


@dataclass(eq=False, slots=True)
class ReadRange:
    """The indices from `low` to `high` on one `axis` of some fields, such as the components of a vector.

    The tape's entries before `settled` that read these fields have their checksums.
    """

    axis: int
    keys: set[Key] = field(default_factory=set)
    low: float = math.inf
    high: float = -math.inf
    settled: int = 0


_Span = tuple[ReadRange, Any, float, float]
"""Indices on a range's axis: the position of a parameter or None, and the least and most that is added."""


class _Spans(NamedTuple):
    """What each launch of a kernel must add to the ranges, and compare with them."""

    reads: list[_Span]
    writes: list[_Span]


class ReadRanges:
    """A write that meets a range makes the launches that it covers take their `checksums`, and empties it."""

    def __init__(self, checksums: Checksums) -> None:
        self._checksums = checksums
        self._ranges: dict[Key, ReadRange] = {}
        self._spans: dict[TapedKernel, _Spans] = {}

    def admit(self, kernel: TapedKernel, params: Sequence[Any]) -> bool:
        """Account for a launch that is about to run. Returns whether it may go without checksums."""
        reads, writes = self._spans.get(kernel) or self._bind(kernel)
        for read, at, low, high in reads:
            index = params[at]
            if index + low < read.low:
                read.low = index + low
            if index + high > read.high:
                read.high = index + high
        defers = kernel.defers
        for read, at, low, high in writes:
            index = 0 if at is None else params[at]
            if index + low <= read.high and index + high >= read.low and read.low <= read.high:
                self._empty(read)
                defers = defers and read.keys.isdisjoint(kernel.audited)
        return defers

    def before_write(self, sections: Sections, params: Sequence[Any] = ()) -> None:
        """Account for a write that the tape does not record."""
        for read, at, low, high in self._spans_of(sections):
            index = 0 if at is None else params[at]
            if max(index + low, read.low) <= min(index + high, read.high):
                self._empty(read)

    def _empty(self, read: ReadRange) -> None:
        read.settled = self._checksums.take(read.settled, read.keys)
        read.low, read.high = math.inf, -math.inf
        self._spans.clear()  # Reads that no parameter moves must be added again.

    def _bind(self, kernel: TapedKernel) -> _Spans:
        made: dict[object, ReadRange] = {}
        names = {read.key: read.name for read in kernel.reads}
        for key, sections in kernel.deferred_reads.items():
            if key not in self._ranges:
                read = made.setdefault((names.get(key), *sections), ReadRange(_time_axis(sections)))
                read.keys.add(key)
                self._ranges[key] = read
                self._spans.clear()  # Other kernels may write this field.
        moving = []
        for read, at, low, high in self._spans_of(kernel.deferred_reads):
            if at is None:
                read.low, read.high = min(read.low, low), max(read.high, high)
            else:
                moving.append((read, at, low, high))
        spans = self._spans[kernel] = _Spans(moving, self._spans_of(kernel.written_sections))
        return spans

    def _spans_of(self, accessed: Sections) -> list[_Span]:
        offsets: dict[tuple[ReadRange, int | None], list[float]] = {}
        for key, sections in accessed.items():
            if (read := self._ranges.get(key)) is None:
                continue
            for section in sections:
                if read.axis < len(section) and (index := section[read.axis]):
                    offsets.setdefault((read, index.param), []).append(index.offset)
                else:
                    offsets.setdefault((read, None), []).extend((-math.inf, math.inf))
        return [(read, at, min(found), max(found)) for (read, at), found in offsets.items()]


def _time_axis(sections: Iterable[Section]) -> int:
    """The first axis that a parameter indexes, or else the first that a constant does."""
    known = [(at.param is None, axis) for section in sections for axis, at in enumerate(section) if at]
    return min(known, default=(True, 0))[1]
