"""How a parallel loop runs, apart from what it computes."""

import operator
import os
from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any, Literal, NamedTuple, get_args

from labkit.base.span import Span

VectorLoop = Literal["outer", "inner"]
Versions = Literal["one", "vector_edges", "scalar_edges"]
MAX_THREADS = 1024

VALUES: dict[str, Sequence[Any]] = {
    "tile": range(1, 1 << 31),
    "threads": range(1, MAX_THREADS + 1),
    "block_dim": range(1, 1 << 31),
    "privatize": (False, True),
    "vector_loop": get_args(VectorLoop),
    "lanes": (1, 2, 4, 8, 16, 32, 64),
    "unroll": range(1, 17),
    "versions": get_args(Versions),
}
"""What each choice may be. A tile has one such value for each axis."""


class LoopPlan(NamedTuple):
    """The schedule of one loop nest. No choice changes a result, apart from the rounding of float sums.

    `ti.loop_config` sets some choices, the lab overrides those, and the cost model makes the ones that are
    still None. A pass that cannot carry a choice out says why. The plan that results is a `PLAN` remark.
    """

    tile: tuple[int, ...] | None = None  # The sizes along the last axes. One size stands for all axes.
    threads: int | None = None  # At most.
    block_dim: int | None = None  # The iterations of a chunk on the CPU; the threads of a block on a GPU.
    privatize: bool | None = None  # Whether each thread adds to its own copy of a field.
    vector_loop: VectorLoop | None = None
    lanes: int | None = None
    unroll: int | None = None  # The vectors of one strip on the CPU; a thread's iterations on a GPU.
    versions: Versions | None = None  # One masked body, or a second one for the edges.
    in_source: bool = False  # Whether the user wrote the loop. The compiler's own are not reported.

    def choices(self) -> dict[str, Any]:
        return {name: value for name in VALUES if (value := getattr(self, name)) is not None}

    def overridden(self, other: "LoopPlan") -> "LoopPlan":
        return self._replace(**other.choices())

    def nested(self, vector_loop: VectorLoop | None = None) -> "LoopPlan":
        """The plan of a loop inside this one that takes its lanes."""
        return self._replace(tile=None, threads=1, block_dim=None, privatize=None, vector_loop=vector_loop)

    def __str__(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in self.choices().items())


OPEN, ONE_THREAD = LoopPlan(), LoopPlan(threads=1)


class LoopOverride(NamedTuple):
    """Choices for the loop on one line, which act as a `ti.loop_config` above it would.

    `file` is the end of the path of the loop's file, or empty for any file.
    """

    file: str
    line: int
    plan: LoopPlan = OPEN
    bls: str = ""

    @property
    def where(self) -> str:
        return f"{self.file}:{self.line}" if self.file else str(self.line)

    def applies_to(self, span: Span | None) -> bool:
        if span is None or span.line != self.line:
            return False
        return self.file in ("", span.file) or span.file.endswith(os.sep + self.file)


def checked_choice(name: str, value: Any) -> Any:
    """The value as a plan holds it. A `ValueError` says what it must be."""
    allowed, is_tile = VALUES[name], name == "tile"
    given = list(value) if is_tile and isinstance(value, Iterable) else [value]
    parts = [operator.index(each) if isinstance(each, Integral) else each for each in given]
    if not parts or not all(type(each) in (int, type(allowed[0])) and each in allowed for each in parts):
        wanted = f"one of {', '.join(map(repr, allowed))}" if isinstance(allowed, tuple) else ""
        wanted = wanted or f"an integer from 1 to {allowed[-1]}" + ", or one for each axis" * is_tile
        raise ValueError(f"must be {wanted}, not {value!r}")
    return tuple(parts) if is_tile else allowed[allowed.index(parts[0])]
