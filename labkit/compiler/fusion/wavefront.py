"""Tiling in time: runs a row of stages slab by slab, each a few rows behind those that it depends on.

Each thread takes a band of rows, and sends one wavefront down it. Later stages stay further from the band's
ends, so the threads never meet. The triangles that this leaves between the bands run afterwards.

    stage 2      ====    /------\\    ====
    stage 1     ======    /----\\    ======       = first, by one thread for each band
    stage 0    ========    /--\\    ========      - then
"""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from labkit.compiler.fusion.stages import IndivisibleError
from labkit.compiler.schedule import cost_model

Slabs = NDArray[np.int64]
"""A row for each slab, in order: its stage, its first row, its end, and whether it has a fixed row."""


class Footprint(NamedTuple):
    """A `Stage`, with names for its fields that hold across kernels, and the bytes of a row of each."""

    moving: range
    fixed: Sequence[int]
    pinned: Sequence[range]
    reach: Mapping[Hashable, float]
    writes: set[Hashable]
    row_bytes: Mapping[Hashable, int]


@dataclass(frozen=True)
class Wavefront:
    """Stage n runs `lags[n]` rows behind the first. `halo` is the longest reach into what a stage writes."""

    threads: int
    stages: tuple[Footprint, ...] = ()
    lags: tuple[int, ...] = ()
    halo: int = 0
    row_bytes: Mapping[Hashable, int] = field(default_factory=dict)

    def extended(self, stage: Footprint) -> "Wavefront":
        """With one more stage. It raises if the stage cannot join."""
        lag, halo = max(self.lags, default=0), float(self.halo)
        for earlier, its_lag in zip((*self.stages, stage), (*self.lags, None), strict=True):
            for reader, writer in ((stage, earlier), (earlier, stage)):
                for name in writer.writes & reader.reach.keys():
                    if (reach := reader.reach[name]) == math.inf:
                        raise IndivisibleError("it shares a field with another, at no fixed distance")
                    halo, lag = max(halo, reach), lag if its_lag is None else max(lag, its_lag + int(reach))
        stages, rows = (*self.stages, stage), {**self.row_bytes, **stage.row_bytes}
        wider = Wavefront(self.threads, stages, (*self.lags, lag), int(halo), rows)
        wider.require_room()
        return wider

    @property
    def rows(self) -> range:
        ends = [end for each in self.stages if each.moving for end in (each.moving[0], each.moving[-1])]
        ends += [row for each in self.stages for row in each.fixed]
        return range(min(ends, default=0), max(ends, default=0) + 1)

    @property
    def uncut(self) -> tuple[int, int]:
        """No slab ends before the first of these rows or after the second, but at the ends of the grid."""
        rows, pinned = self.rows, [each for stage in self.stages for each in stage.pinned]
        middle = (rows.start + rows.stop) // 2
        head = max((each.stop for each in pinned if each.start < middle), default=rows.start)
        return head, min((each.start for each in pinned if each.start >= middle), default=rows.stop)

    def require_room(self) -> None:
        rows, (head, tail), depth = self.rows, self.uncut, self.lags[-1] + self.halo
        margin = max(head - rows.start, rows.stop - tail, 0)
        if len(self.stages) > 1 and len(rows) // self.threads < 2 * depth + margin + 1:
            raise IndivisibleError("the rows that it depends on lie too far apart for a wavefront")
        is_full = (depth + 1) * sum(self.row_bytes.values()) > cost_model.WAVEFRONT_BYTES
        if len(self.stages) > cost_model.MAX_WAVEFRONT_STAGES or (is_full and self.lags[-1]):
            raise IndivisibleError("more sweeps would not fit the cache together")

    @property
    def pays(self) -> bool:
        """Whether its fields are too large for the caches, and its stages use them again and again."""
        if len(self.stages) < 2:
            return False
        together = len(self.rows) * sum(self.row_bytes.values())
        apart = sum(len(each.moving) * sum(each.row_bytes.values()) for each in self.stages)
        return (
            together >= cost_model.MIN_WAVEFRONT_BYTES and apart >= cost_model.MIN_WAVEFRONT_REUSE * together
        )

    def phases(self) -> list[list[Slabs]]:
        """The lists of one phase may run at the same time, and each phase must wait for the one before."""
        rows, lags = self.rows, np.array(self.lags)
        height = max(cost_model.SLAB_BYTES // max(sum(self.row_bytes.values()), 1), 1)
        height = 1 << height.bit_length() - 1
        borders = [rows.start + len(rows) * band // self.threads for band in range(self.threads + 1)]
        head, tail = self.uncut
        bands = []
        for begin, end in pairwise(borders):
            fronts = np.arange(begin, end + lags[-1] + height, height)[:, None] - lags
            cuts = np.where(fronts < head, rows.start, np.where(fronts > tail, rows.stop, fronts))
            lowest, highest = begin + lags * (begin > rows.start), end - lags * (end < rows.stop)
            bands.append(self._slabs(np.vstack([lowest, cuts.clip(lowest, highest), highest])))
        triangles = [self._slabs(np.array([border - lags, border + lags])) for border in borders[1:-1]]
        return [phase for phase in (bands, triangles) if any(map(len, phase))]

    def _slabs(self, cuts: NDArray[np.int64]) -> Slabs:
        """`cuts` has a column for each stage, with the rows at which its slabs begin and end."""
        first, end = cuts[:-1], cuts[1:]
        moves, has_fixed = np.zeros((2, *first.shape), bool)
        for at, stage in enumerate(self.stages):
            low, high = first[:, at], end[:, at]
            moves[:, at] = np.maximum(low, stage.moving.start) < np.minimum(high, stage.moving.stop)
            has_fixed[:, at] = np.searchsorted(stage.fixed, low) < np.searchsorted(stage.fixed, high)
        numbers = np.broadcast_to(np.arange(len(self.stages)), first.shape)
        slabs: Slabs = np.stack([numbers, first, end, has_fixed], -1, dtype=np.int64)[moves | has_fixed]
        return slabs
