"""Cuts a kernel into stages that can each run a slab at a time: a range of rows of the fields it writes.

A stage is one parallel loop, or the serial code between two. On a grid of `depth` axes, a row of a field is
one value of the first of its last `depth` indices. Each write has a row, which either moves with an index of
the loop or is fixed, as on a boundary. A slab makes just the writes to its rows.
"""

import math
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import NamedTuple

from labkit.base.scalars import i32
from labkit.compiler.analysis.dependence import dependences
from labkit.compiler.analysis.references import LoopBody, indices_of
from labkit.compiler.ir import ops
from labkit.compiler.ir.int_info import constant, info_of, linear_form
from labkit.compiler.ir.local_arrays import LocalArray
from labkit.compiler.ir.ops import Kernel, Op, Region
from labkit.compiler.ir.places import FieldPlace, Place, base_name
from labkit.compiler.ir.rewriter import Rewriter
from labkit.compiler.passes.dead_code import remove_dead_code
from labkit.compiler.passes.split_tasks import task_regions

_STRAIGHT = (ops.Arith, ops.Load, ops.Store, ops.Atomic, ops.If)


class IndivisibleError(Exception):
    """A kernel cannot run slab by slab. The text completes "because ..."."""


class _Row(NamedTuple):
    """From `index + low` to `index + high`. Without an index, from `low` to `high`."""

    index_: Op | None
    low: float
    high: float


_ANYWHERE = _Row(None, -math.inf, math.inf)


@dataclass(eq=False)
class Stage:
    """`reach` says how many rows away from a write the cells may lie that it needs of each field.

    The writes that move cover the rows `moving`. No slab may end inside one of the `pinned` ranges, whose
    rows the stage both reads and writes. If it has fixed rows, `served` has the rows that need each load.
    """

    kernel: Kernel
    body: list[Op]
    loop: ops.Parallel | None
    rows: dict[ops.Access, _Row] = field(default_factory=dict)
    moving: range = range(0)
    reach: dict[Place, float] = field(default_factory=dict)
    pinned: list[range] = field(default_factory=list)
    served: dict[Op, dict[_Row, None]] = field(default_factory=dict)

    @property
    def writes(self) -> set[Place]:
        return {op.place for op in self.rows}

    @property
    def fixed(self) -> list[int]:
        return sorted({int(row.low) for row in self.rows.values() if row.index_ is None})

    def slab_kernel(self, *, with_fixed_rows: bool) -> Kernel:
        """Its first two parameters are the slab's first row, and the one after its last."""
        slab = _Slab(self, with_fixed_rows)
        params = (*slab.limits, *self.kernel.params)
        return remove_dead_code(slab.finish(replace(self.kernel, params=params, remarks=())))


def natural_depth(kernel: Kernel) -> int | None:
    """The axes of the grid that the kernel's first loop sweeps, if it sweeps one."""
    for loop in (op for op in kernel.body.ops if isinstance(op, ops.Parallel)):
        for op in loop.body.walk():
            for axis, index in enumerate(indices_of(op) if isinstance(op, ops.Store | ops.Atomic) else ()):
                if _row(index, loop.body.indices[:1]).index_:
                    return len(op.args) - 1 - axis
    return None


def row_bytes(place: Place, depth: int) -> int:
    assert isinstance(place, FieldPlace)
    return (
        place.dtype.nbytes * math.prod(place.layout.shape[place.ndim - depth + 1 :]) * (place.ndim >= depth)
    )


def stages_of(kernel: Kernel, depth: int) -> list[Stage]:
    """The kernel is that of a plain `Summary`."""
    found = []
    for task in task_regions(kernel.body):
        if task.effects().observable:
            own = task.ops
            loop = own[0] if isinstance(own[0], ops.Parallel) else None
            found.append(Stage(kernel, [*_needed(kernel, own), *(loop.body.ops if loop else own)], loop))
            _analyse(found[-1], depth)
    return found


def _needed(kernel: Kernel, own: list[Op]) -> list[Op]:
    """The earlier ops of the kernel that a stage uses, and can compute again."""
    earlier, written = set(kernel.body.ops).difference(own), kernel.body.effects().writes
    needed, pending = set(), [arg for op in Region(own).walk() for arg in op.args]
    while pending:
        if (op := pending.pop()) in earlier and op not in needed:
            if not isinstance(op, ops.Arith | ops.Load) or not written.isdisjoint(op.effects().reads):
                raise IndivisibleError("one of its loops needs a value that it computes elsewhere")
            needed.add(op)
            pending += op.args
    return [op for op in kernel.body.ops if op in needed]


def _row(value: Op, indices: tuple[Op, ...]) -> _Row:
    terms, low = linear_form(value, exact=True)
    found = _Row(None, low, low)
    for term, factor in terms.items():
        part = _moving_row(term, indices) if factor == 1 and not found.index_ else None
        part = part or _Row(None, *sorted(factor * end for end in info_of(term)[:2]))
        found = _Row(found.index_ or part.index_, found.low + part.low, found.high + part.high)
    return found


def _moving_row(term: Op, indices: tuple[Op, ...]) -> _Row | None:
    if term in indices:
        return _Row(term, 0, 0)
    match term:
        case ops.Arith(kind="min" | "max", args=(inner, ops.Const(value=limit))):
            row = _row(inner, indices)
            if row.index_ and term.kind == "max":
                return row._replace(high=max(row.high, limit - info_of(row.index_).low))
            if row.index_:
                return row._replace(low=min(row.low, limit - info_of(row.index_).high))
    return None


def _analyse(stage: Stage, depth: int) -> None:
    loop, inside = stage.loop, Region(stage.body).walk()
    _require_plain_loop(loop, inside)

    def row_of(op: ops.Access) -> _Row:
        indices = loop.body.indices if loop else ()
        return _row(indices_of(op)[-depth], indices) if op.place.ndim >= depth else _ANYWHERE

    stage.rows = {op: row_of(op) for op in inside if isinstance(op, ops.Store | ops.Atomic)}
    moving = {row for row in stage.rows.values() if row.index_}
    for op, row in stage.rows.items():
        if row.low != row.high or (row.index_ and len(moving) > 1):
            raise IndivisibleError(f"its writes to `{base_name(op.place)}` do not go row by row")
    if loop and moving:
        ((index, shift, _),) = moving
        begin, end = (info_of(each).low for each in loop.bounds[loop.body.indices.index(index)])
        stage.moving = range(begin + int(shift), end + int(shift))
    stage.reach, written = dict.fromkeys(stage.writes, 0), stage.writes
    for write, load in _sources(stage, inside):
        own, other = stage.rows[write], row_of(load)
        stage.served.setdefault(load, {})[own] = None
        distance = max(own.low - other.low, other.high - own.low) if own.index_ is other.index_ else math.inf
        stage.reach[load.place] = max(stage.reach.get(load.place, 0), distance)
        if distance and load.place in written:
            if own.index_ is None and distance < math.inf:
                stage.pinned.append(range(int(min(own.low, other.low)), int(max(own.low, other.high)) + 1))
            elif stage.fixed or not loop or any(dependences(LoopBody(loop))):
                raise IndivisibleError(f"it reads rows of `{base_name(load.place)}` that it also writes")


def _require_plain_loop(loop: ops.Parallel | None, inside: list[Op]) -> None:
    if any(isinstance(op, LocalArray) for op in inside):
        raise IndivisibleError("it takes run-time indices into a large vector or matrix")
    if loop is None:
        return
    if any(constant(bound) is None or bound.dtype is not i32 for bound in loop.args):
        raise IndivisibleError("the bounds of its loop are not constants of type i32")
    if loop.caching != ops.NO_CACHING or loop.plan.tile or loop.plan.threads:
        raise IndivisibleError("its loop has caches, tiles or a number of threads of its own")
    if loop.follows and not loop.follows.layout.is_row_major:
        raise IndivisibleError("its loop follows a field that is not row-major")


def _sources(stage: Stage, inside: list[Op]) -> Iterator[tuple[ops.Access, ops.Load]]:
    """Each write with the loads that it may depend on. Where all writes share a row, one stands for all."""
    if not stage.fixed:
        for write in list(stage.rows)[:1]:
            yield from ((write, op) for op in inside if isinstance(op, ops.Load))
        return
    if not all(isinstance(op, _STRAIGHT) for op in inside):
        raise IndivisibleError("it writes a fixed row from code with inner loops or variables")
    branches = {inner: op for op in inside for region in op.regions for inner in region.ops}
    for write in stage.rows:
        seen, pending = set[Op](), list[Op]([write])
        while pending:
            if (op := pending.pop()) in stage.rows and op is not write:
                raise IndivisibleError("it uses the old value of an atomic update")
            if op not in seen:
                seen.add(op)
                pending += [*op.args, *([branches[op]] if op in branches else ())]
        yield from ((write, op) for op in seen if isinstance(op, ops.Load))


class _Slab(Rewriter):
    """Without the fixed rows, the loop is cut to the slab. With them, each write tests its row."""

    def __init__(self, stage: Stage, with_fixed_rows: bool) -> None:
        super().__init__()
        self.stage, self.with_fixed_rows = stage, with_fixed_rows
        self.limits = ops.Param(i32, name="first_row"), ops.Param(i32, name="end_row")
        b, loop = self.b, stage.loop
        if loop is None:
            self.inline(Region(stage.body))
            return
        b.span, bounds = loop.span, self.bounds(loop)
        for row in () if with_fixed_rows else {row for row in stage.rows.values() if row.index_}:
            at = loop.body.indices.index(row.index_)
            first, end = (b.sub(limit, int(row.low)) for limit in self.limits)
            bounds[at] = b.arith("max", first, bounds[at][0]), b.arith("min", end, bounds[at][1])
        with b.parallel(bounds, loop.plan, vectorize=loop.vectorize) as indices:
            self.values.update(zip(loop.body.indices, indices, strict=True))
            self.inline(Region(stage.body))

    def rewrite(self, op: Op) -> Op | None:
        row = self.stage.rows.get(op) if isinstance(op, ops.Access) else None
        if row and not (row.index_ or self.with_fixed_rows):
            return None
        if self.with_fixed_rows and op in self.stage.served:
            return self.load_if_needed(op)
        with self.b.if_(self.holds(row)) if row and self.with_fixed_rows else nullcontext():
            return super().rewrite(op)

    def load_if_needed(self, load: Op) -> Op:
        """The loop runs over all rows, and must not fetch those of other slabs."""
        b = self.b
        value = b.var("cell", b.const(0, load.dtype))
        with b.if_(reduce(partial(b.arith, "or"), map(self.holds, self.stage.served[load]))):
            b.set(value, super().rewrite(load) or load)
        return b.get(value)

    def holds(self, row: _Row) -> Op:
        b, (first, end) = self.b, self.limits
        at = b.add(self.value(row.index_) if row.index_ else b.const(0, i32), int(row.low))
        return b.arith("and", b.arith("le", first, at), b.arith("lt", at, end))
