"""Remarks: what the compiler did, or could not do, as data. Users see them as notes.

A client looks at a remark's kind, field and data. The sentence is made for display, and nothing parses it.
"""

from dataclasses import dataclass
from enum import Enum, unique
from typing import Self

from labkit.base.span import Span


@unique
class Kind(Enum):
    """The kinds of remark. Each value is a template for the sentence, over `field` and the remark's data."""

    # Plans
    PLAN = "the loop runs with {plan}"
    NOT_AS_PLANNED = "`{choice}={value}` is not carried out, because {reason}"

    # The front end
    SERIAL_LOOP = "this loop is serial, because a `return`, `break` or `continue` may skip or leave it"
    CONFIG_IGNORED = "`ti.loop_config` has no effect, because this loop is serial"
    HINT_IGNORED = "{hint}: the hint has no effect, because this loop is serial"

    # Memory order
    FOLLOWS_ACROSS_MEMORY = (
        "the loop follows `{follows}`, and runs fastest along axis {axis} of `{field}`, "
        "but its memory along axis {stored}"
    )
    RUNS_ACROSS_MEMORY = (
        "the loop keeps the order written, and runs fastest along axis {axis} of `{field}`, "
        "but its memory along axis {stored}"
    )

    # Dependences
    IN_ORDER = "the loop runs in order, without vectors, because iterations share a cell of `{field}`"
    FEWER_LANES = (
        "the loop takes only {lanes} lanes, because iterations that are further apart may share "
        "a cell of `{field}`"
    )
    CONFLICT_TEST = (
        "iterations may share a cell of `{field}`, so each vector of them is tested, and runs in order "
        "if they do"
    )
    RACE = (
        "the loop runs in order on one thread, because it reads `{field}` and assigns it; "
        "on a GPU that is a race, unlike `+=`"
    )

    # Fusion
    LOOPS_FUSED = (
        "this loop is fused with the one on line {line}, so their fields pass through the caches once"
    )
    RUNS_AT_ONCE = "`{kernel}` runs at once, because {reason}"
    DEAD_STORE = "`{kernel}` does not store `{field}` where a later launch overwrites it unread"
    LAUNCHES_FUSED = "{count} launches, from one of `{kernel}`, run as one kernel, with their loops fused"
    GRAPH = "{count} launches, from one of `{kernel}`, run as a CUDA graph when they are repeated"
    TILED_IN_TIME = "{count} launches, from one of `{kernel}`, run as a wavefront: a few rows of each in turn"
    NOT_TILED = "a wavefront cannot take in a launch of `{kernel}`, because {reason}"

    # Lanes
    NOT_VECTORIZED = "the loop is not vectorized, because {reason}"
    INNER_LANES = "the lanes run along this inner loop, because the outer one {reason}"
    LANES_RUN_AHEAD = "the lanes run ahead in this inner loop, to the iteration that ends it"
    LANES_REFILLED = "lanes that have left this loop go on to their next work, without waiting for the others"
    GATHER = "gather, because {reason}"
    SCATTER = "scatter, because {reason}"

    # Threads and sums
    TOO_SHORT_FOR_THREADS = "the loop is too short for threads, and runs on the calling one"
    FASTER_ALONE = "the loop runs on one thread, without atomics, which would cost more than threads gain"
    ATOMIC = "the update of `{field}` stays atomic"
    PRIVATE_COPY = "each thread adds to its own copy of `{field}`; the copies are merged after the loop"
    WIDE_COPY = "`{field}` is summed in an f64 copy, which is added to it after the loop"
    INTEGER_COPY = "the terms for `{field}` are summed as plain integers, and added after the loop"

    # Quantized types
    COMPARE_AND_SWAP = "the word of `{field}` is changed by compare-and-swap, as others may write it"
    BIT_VECTORIZED = "bit_vectorize: each operation handles the {cells} cells of a word"
    NOT_BIT_VECTORIZED = "bit_vectorize: the loop runs cell by cell, because {reason}"
    NOTHING_QUANTIZED = "`bit_vectorize` has no effect, because no field of this loop is quantized"

    # Caching. The `hint` is block_local or mesh_local.
    CACHED = "{hint}: `{field}` is cached for {purpose} in {size}, {nbytes:,} bytes"
    NOT_CACHED = "{hint}: `{field}` is not cached, because {reason}"
    BEYOND_TILE = "{hint}: some accesses to `{field}` are too far from its tile"
    BEYOND_PATCH = "{hint}: accesses to `{field}` beyond the nearest neighbours go to memory"
    ACTIVATES_AT_ONCE = (
        "{hint}: each update of `{field}` still activates its cell, because the loop tests cells of its "
        "tree, or writes an uncached field under the same node"
    )
    READ_ONLY = "cache_read_only: `{field}` is read through the read-only cache"
    NOT_READ_ONLY = "cache_read_only: `{field}` is read as usual, because {reason}"

    # CUDA
    FENCED = "a `while` may wait for another thread, so accesses are fenced"
    BLOCK_TOO_LARGE = "block_dim={wanted} runs as {most}, the most threads that a CUDA block holds"
    IDLE_LANES = "block_dim={wanted} leaves {idle} of the {warp} lanes of each block's last warp idle"


@dataclass(frozen=True)
class Remark:
    """One report from a pass. `field` names the field or array that it is about, if any."""

    kind: Kind
    span: Span | None
    field: str | None = None
    data: tuple[tuple[str, object], ...] = ()

    @classmethod
    def of(cls, kind: Kind, span: Span | None, field: str | None = None, **data: object) -> Self:
        return cls(kind, span, field, tuple(data.items()))

    def get(self, name: str) -> object:
        return dict(self.data).get(name)

    @property
    def text(self) -> str:
        return self.kind.value.format(field=self.field, **dict(self.data))

    def __str__(self) -> str:
        return f"line {self.span.line}: {self.text}" if self.span else self.text
