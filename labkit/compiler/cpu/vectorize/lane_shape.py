"""Which iterations of a loop nest the lanes of one strip take."""

import itertools
import math
from dataclasses import dataclass


@dataclass(frozen=True)
class LaneShape:
    """Lanes take `share` values of counter `split`, and all values of the later ones, which have `inner`."""

    split: int
    share: int
    inner: tuple[int, ...]

    @property
    def lanes(self) -> int:
        return self.share * math.prod(self.inner)

    @property
    def spans_first_counter(self) -> bool:
        return self.split == 0 and self.share > 1

    @classmethod
    def fitting(cls, extents: list[int | None], width: int) -> "LaneShape":
        split = len(extents) - 1
        inner: list[int] = []
        while split and (whole := extents[split]) and whole <= width:
            split, width = split - 1, width // whole
            inner.insert(0, whole)
        return cls(split, min(width, extents[split] or width), tuple(inner))

    def offsets(self) -> list[tuple[int, ...]]:
        """For each counter, how far each lane is from the strip's first iteration."""
        ranges = [range(1)] * self.split + [range(n) for n in (self.share, *self.inner)]
        return list(zip(*itertools.product(*ranges), strict=True))

    def has_tail(self, extents: list[int | None]) -> bool:
        """Whether the last strip of a row may be partly empty."""
        return bool((extents[self.split] or 1) % self.share)

    def unrolled(self, extents: list[int | None], most_vectors: int) -> "LaneShape":
        """A strip of several vectors in one sparse block, where choices between neighbours fold away."""
        for vectors in range(most_vectors, 1, -1):
            wider = self.fitting(extents, vectors * self.lanes)
            if wider.lanes == vectors * self.lanes and not (
                wider.has_tail(extents) or wider.spans_first_counter
            ):
                return wider
        return self
