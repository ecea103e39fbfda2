"""What a kernel does as a whole: when it can fail, how long it can take, and which fields it overwrites."""

import math
from dataclasses import dataclass, replace

from labkit.compiler.analysis import cost
from labkit.compiler.analysis.references import indices_of
from labkit.compiler.ir import ops
from labkit.compiler.ir.calls import Function
from labkit.compiler.ir.int_info import as_interval, conjuncts, constant, info_of
from labkit.compiler.ir.ops import Kernel, Op, Region
from labkit.compiler.ir.places import FieldPlace, Place, is_packed, is_sparse
from labkit.compiler.ir.rewriter import Rewriter
from labkit.compiler.options import Options
from labkit.compiler.passes.dead_code import remove_dead_code
from labkit.compiler.passes.simplify import simplify
from labkit.compiler.passes.simt import has_blocks
from labkit.compiler.pipeline import define


@dataclass(frozen=True)
class Summary:
    """`kernel` is defined and simplified, and has lost its checks.

    None of those fails while each parameter that `limits` names by position is in its range, unless the
    kernel has a `risk`: a print, or a check that depends on anything else. A `plain` kernel uses only dense,
    unquantized fields, and runs to its end. It `covers` those of which it always stores every cell.
    """

    kernel: Kernel
    limits: tuple[tuple[int, int, int], ...]
    risk: Op | None
    most_work: float
    is_plain: bool
    reads: frozenset[Place]
    writes: frozenset[Place]
    covers: frozenset[Place]


def summarize(source: Kernel, options: Options) -> Summary:
    kernel = simplify(define(source, options))
    everything = kernel.body.walk()
    limits = []
    risk: Op | None = next((op for op in everything if isinstance(op, ops.Print)), None)
    for check in (op for op in everything if isinstance(op, ops.Check)):
        for interval in map(as_interval, conjuncts(check.args[0])):
            if interval and isinstance(interval[0], ops.Param):
                limits.append((kernel.params.index(interval[0]), *interval[1:]))
            else:
                risk = risk or check
    accesses = [op for op in everything if isinstance(op, ops.Access)]
    places = [getattr(op, "place", None) or getattr(op, "follows", None) for op in everything]
    is_plain = not (
        has_blocks(kernel)
        or any(is_sparse(each) or is_packed(each) for each in places)
        or any(isinstance(op, ops.Return) for op in everything)
    )
    return Summary(
        without(kernel, {op for op in everything if isinstance(op, ops.Check)}),
        tuple(dict.fromkeys(limits)),
        risk,
        _most_work(kernel.body),
        is_plain,
        frozenset(op.place for op in accesses if not isinstance(op, ops.Store)),
        frozenset(op.place for op in accesses if not isinstance(op, ops.Load)),
        frozenset(_covered(kernel.body) if is_plain else ()),
    )


def without(kernel: Kernel, dropped: set[Op]) -> Kernel:
    """The kernel without some ops that have no value, and without what only they needed."""

    class Dropping(Rewriter):
        def rewrite(self, op: Op) -> Op | None:
            return None if op in dropped else super().rewrite(op)

    return remove_dead_code(Dropping().run(replace(kernel, remarks=()))) if dropped else kernel


def _most_work(region: Region) -> float:
    total = 0.0
    for op in region.ops:
        if isinstance(op, ops.Loop | Function):
            return math.inf
        indices = [info_of(index) for inner in op.regions for index in inner.indices]
        repeats = math.prod(index.high - index.low + 1 for index in indices)
        total += cost.weight(op) + repeats * sum(map(_most_work, op.regions))
    return total


def _covered(region: Region, ranges: dict[Op, tuple[int | None, int | None]] | None = None) -> list[Place]:
    """`ranges` has the bounds of the loops around the region."""
    found, ranges = list[Place](), ranges or {}
    for op in region.ops:
        if op.effects().leaves:
            break
        if isinstance(op, ops.Parallel | ops.For):
            bounds = [*map(constant, op.args)]
            own = dict[Op, tuple[int | None, int | None]](
                zip(op.body.indices, zip(bounds[::2], bounds[1::2], strict=True), strict=True)
            )
            is_left = op.body.effects().leaves
            found += _covered(op.body, {**ranges, **own}) if cost.constant_trips(op) and not is_left else ()
        elif isinstance(op, ops.Store) and isinstance(op.place, FieldPlace):
            indices, whole = indices_of(op), [(low, high + 1) for low, high in op.place.layout.limits]
            if len(set(indices)) == len(indices) and [*map(ranges.get, indices)] == whole:
                found.append(op.place)
    return found
