"""The sizes of the caches that the model simulates."""

import operator
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from labkit.profiling.processor import data_caches

MOST_LEVELS = 4
MOST_WAYS = 1024
MOST_LINES = 1 << 26
_UNITS = {"G": 1 << 30, "M": 1 << 20, "K": 1 << 10, "": 1}
_USUAL_WAYS = 8


class Level(NamedTuple):
    nbytes: int
    ways: int


@dataclass(frozen=True, init=False)
class Caches:
    """`levels` has (bytes, ways) from the first on. All threads share the last of several levels."""

    line_bytes: int
    levels: tuple[Level, ...]

    def __init__(self, line_bytes: int, levels: Iterable[tuple[int, int]]) -> None:
        line_bytes = operator.index(line_bytes)
        checked = tuple(Level(operator.index(nbytes), operator.index(ways)) for nbytes, ways in levels)
        if not 8 <= line_bytes <= 4096 or line_bytes.bit_count() != 1:
            raise ValueError(f"a line has a power of two of bytes, from 8 to 4096, not {line_bytes}")
        if not 1 <= len(checked) <= MOST_LEVELS:
            raise ValueError(f"caches have 1 to {MOST_LEVELS} levels, not {len(checked)}")
        for nbytes, ways in checked:
            if not 1 <= ways <= MOST_WAYS:
                raise ValueError(f"a level has 1 to {MOST_WAYS} ways, not {ways}")
            if nbytes <= 0 or nbytes % (ways * line_bytes):
                raise ValueError(
                    f"{nbytes} bytes are not a whole number of sets of {ways} x {line_bytes} bytes"
                )
            if nbytes // line_bytes > MOST_LINES:
                raise ValueError(f"a level holds at most {MOST_LINES:,} lines, not {nbytes // line_bytes:,}")
        vars(self).update(line_bytes=line_bytes, levels=checked)

    @property
    def sets(self) -> tuple[int, ...]:
        return tuple(nbytes // (ways * self.line_bytes) for nbytes, ways in self.levels)

    @property
    def private_levels(self) -> int:
        return max(len(self.levels) - 1, 1)

    def __str__(self) -> str:
        """The form that `parse_caches` reads."""
        return f"{self.line_bytes}/" + ",".join(f"{_show(nbytes)}:{ways}" for nbytes, ways in self.levels)


TOY = Caches(16, [(128, 2)])
"""Eight lines of four f32, in four sets: small enough to follow by hand."""

TYPICAL = Caches(64, [(32 << 10, 8), (1 << 20, 16), (16 << 20, 16)])


def machine_caches() -> Caches:
    """This machine's, or `TYPICAL` where the system does not tell."""
    known = list(data_caches().values())[:MOST_LEVELS]
    if not known or not all(level["bytes"] for level in known):
        return TYPICAL
    line_bytes = known[0]["line_bytes"] or TYPICAL.line_bytes
    levels = [(level["bytes"], level["ways"] or _USUAL_WAYS) for level in known]
    return Caches(line_bytes, [(nbytes - nbytes % (ways * line_bytes), ways) for nbytes, ways in levels])


def parse_caches(value: Caches | str) -> Caches:
    """From `machine`, `toy`, or the line and then each level's size and ways, as in `64/32K:8,1M:16`."""
    if isinstance(value, Caches):
        return value
    if value in ("machine", "toy"):
        return TOY if value == "toy" else machine_caches()
    level = r"(\d{1,12})([KMG]?):(\d{1,12})"
    if not isinstance(value, str) or not re.fullmatch(rf"\d{{1,12}}/{level}(,{level})*", value):
        raise ValueError(f"{value!r} is not machine, toy, or LINE/SIZE:WAYS,... as in 64/32K:8,1M:16")
    levels = [(int(size) * _UNITS[unit], int(ways)) for size, unit, ways in re.findall(level, value)]
    return Caches(int(value.partition("/")[0]), levels)


def _show(nbytes: int) -> str:
    return next(f"{nbytes // size}{unit}" for unit, size in _UNITS.items() if nbytes % size == 0)
