"""The ops through which the threads of a block cooperate, in a `Parallel` that has `block_threads`.

Their shared memory is plain places, in buffers of the kind `shared`. As the front end emits these ops, they
involve the threads that reach them together. `passes/simt/` then makes every thread reach each of them.
"""

from dataclasses import dataclass, field
from typing import Literal

from labkit.compiler.ir import ops
from labkit.compiler.ir.ops import Effects, Op


@dataclass(eq=False, repr=False, kw_only=True)
class ThreadIndex(Op):
    """The position of this iteration in its block, or in the whole loop."""

    kind: Literal["block", "grid"]


@dataclass(eq=False, repr=False, kw_only=True)
class Synchronization(Op):
    """After it, a thread may find others' writes in the `resources`."""

    resources: frozenset[object] = field(default=frozenset(), compare=False)

    def effects(self) -> Effects:
        return Effects(writes=self.resources, observable=True)


@dataclass(eq=False, repr=False, kw_only=True)
class Fence(Synchronization):
    """Shows this thread's earlier writes to the block or the grid before its later ones."""

    kind: Literal["block", "grid"]


class Collective(Synchronization):
    """A point at which threads meet."""


class Barrier(Collective):
    """Waits for the whole block. With a u1 operand, it gives the number of threads in which that holds."""


class WarpBarrier(Collective):
    """Waits for the lanes of the warp."""


class Ballot(Collective):
    """A u32 with a bit for each lane of the warp in which the u1 operand holds."""


class Match(Collective):
    """A u32 with a bit for each lane of the warp whose i32 operand equals this lane's."""


@dataclass(eq=False, repr=False, kw_only=True)
class Shuffle(Collective):
    """The value of another lane: its own if that is outside the warp, and 0 if that is not here.

    args: value, an i32 from 0 to 31. `kind` says how that gives the other lane.
    """

    kind: Literal["index", "up", "down", "xor"]


@dataclass(eq=False, repr=False, kw_only=True)
class Scan(Collective):
    """Combines the operand of the lanes up to this one, or of the `whole` warp, as an atomic of this kind."""

    kind: str
    whole: bool = False


class Segment(ops.Block):
    """Code between two collectives on a GPU. A thread whose `Check` fails goes on after it, not to hang."""


WARP_OPS = (WarpBarrier, Ballot, Match, Shuffle, Scan)
ORDER_MEMORY = (Barrier, WarpBarrier, Fence)
IN_SOURCE: set[type[Op]] = {ThreadIndex, Barrier, Fence, *WARP_OPS}


def is_shared(op: Op) -> bool:
    """Whether it is an access to the memory that a block shares."""
    return isinstance(op, ops.Access) and op.place.buffer.kind == "shared"


def holds(op: Op, kind: type[Op] = Synchronization) -> bool:
    """Whether an op of this kind is nested in `op`."""
    return any(isinstance(inner, kind) for region in op.regions for inner in region.walk())
