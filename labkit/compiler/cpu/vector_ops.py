"""The ops that exist only in CPU code.

After vectorization, `Arith`, `Var` and their kin may have many lanes; a scalar operand stands for
itself in every lane. A `Read` or `Write` of many lanes covers consecutive elements if its offset is
a scalar, and a `Read` with a vector of offsets is a gather.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from labkit.base.scalars import DataType, Number
from labkit.compiler.ir import ops
from labkit.compiler.ir.builder import Builder
from labkit.compiler.ir.forms import LOWERED
from labkit.compiler.ir.ops import Effects, IntInfo, Op


@dataclass(eq=False, repr=False, kw_only=True)
class ConstVector(Op):
    values: tuple[Number, ...]


@dataclass(eq=False, repr=False, kw_only=True)
class Permute(Op):
    """Lane n is lane `picks[n]` of the operands laid end to end."""

    picks: tuple[int, ...]


class Extract(Op):
    """args: vector, lane."""


class Insert(Op):
    """A copy with one lane replaced. args: vector, lane, value."""


@dataclass(eq=False, repr=False, kw_only=True)
class Across(Op):
    """Combines the lanes of a vector, in any order, as an atomic of this kind would."""

    kind: str


class CountLanes(Op):
    """The number of lanes in which a mask holds, as an i32. args: mask."""


class EachLane(ops.Structure):
    """Runs its region for each lane in which the mask holds, the lowest first. args: mask."""


class Chunks(ops.Structure):
    """Shares a range among threads: runs its region with the first and last step of each chunk that
    this worker claims, the last excluded. args: steps, steps in a chunk, workers.
    """


class Prefetch(ops.Access):
    """Starts to fetch a cell that is about to be written. Any address will do. args: offset."""

    def effects(self) -> Effects:
        return ops.OBSERVABLE


class Require(Op):
    """Gives up the fast version of a loop body unless the condition holds in all lanes. args: condition."""

    def effects(self) -> Effects:
        return ops.OBSERVABLE


VECTOR_FORM = LOWERED.changed(
    "vector IR",
    adds={ConstVector, Permute, Extract, Insert, Across, CountLanes, EachLane, Chunks, Prefetch},
    drops={ops.Parallel, ops.ConflictTest, ops.InAllLanes, ops.ActiveLanes}
    | {ops.Accumulator, ops.Accumulate, ops.Total},
)


def const_vector(b: Builder, values: Sequence[Number], dtype: DataType) -> Op:
    wrapped = tuple(map(dtype.wrap, values))
    known = None if dtype.is_float else IntInfo(int(min(wrapped)), int(max(wrapped)))
    return b.emit(ConstVector(dtype, lanes=len(values), values=wrapped, info=known))


def permute(b: Builder, picks: Sequence[tuple[Op, int]]) -> Op:
    """A vector from (source, lane) pairs. Any lane of a scalar is that scalar."""
    starts: dict[Op, int] = {}
    end = 0
    for source, _ in picks:
        if source not in starts:
            starts[source], end = end, end + source.lanes
    flat = tuple([starts[source] + lane * (source.lanes > 1) for source, lane in picks])
    first = picks[0][0]
    if len(starts) == 1 and flat == tuple(range(first.lanes)):
        return first
    return b.emit(Permute(first.dtype, tuple(starts), lanes=len(picks), picks=flat))


def splat(b: Builder, value: Op, lanes: int) -> Op:
    return value if value.lanes == lanes else permute(b, [(value, 0)] * lanes)


def extract(b: Builder, vector: Op, lane: Op) -> Op:
    return vector if vector.lanes == 1 else b.emit(Extract(vector.dtype, (vector, lane)))


def insert(b: Builder, vector: Op, lane: Op, value: Op) -> Op:
    return b.emit(Insert(vector.dtype, (vector, lane, value), lanes=vector.lanes))


def across(b: Builder, kind: str, vector: Op) -> Op:
    return b.emit(Across(vector.dtype, (vector,), kind=kind))


def any_lane(b: Builder, mask: Op) -> Op:
    return mask if mask.lanes == 1 else across(b, "or", mask)


def all_lanes(b: Builder, mask: Op) -> Op:
    return mask if mask.lanes == 1 else across(b, "and", mask)
