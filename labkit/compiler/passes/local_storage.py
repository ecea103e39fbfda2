"""What the tiles of `block_local` and the caches of `patches` have in common."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from labkit.base.scalars import void
from labkit.compiler.analysis import cost
from labkit.compiler.ir import ops
from labkit.compiler.ir.ops import Op, Region
from labkit.compiler.ir.places import FieldPlace, base_name
from labkit.compiler.ir.remarks import Kind, Remark
from labkit.compiler.ir.rewriter import Rewriter

MAX_SHARED_BYTES = 44 * 1024
"""For all the tiles or caches of a loop. CUDA gives a block 48 KB, and reductions need some."""


def refusals(hint: str, places: Iterable[FieldPlace], reason: str) -> list[Remark]:
    return [Remark.of(Kind.NOT_CACHED, None, base_name(place), hint=hint, reason=reason) for place in places]


def executions(region: Region, open_trips: float, times: float = 1) -> Iterator[tuple[Op, float]]:
    """How often each op runs in one run of a region, if a loop of unknown length has `open_trips`."""
    for op in region.ops:
        yield op, times
        is_open = isinstance(op, ops.For | ops.Loop) and cost.constant_trips(op) is None
        for inner in op.regions:
            yield from executions(inner, open_trips, times * (open_trips if is_open else cost.repeats(op)))


@contextmanager
def partial_results(rewriter: Rewriter, loop: ops.Parallel) -> Iterator[None]:
    """Give each reduction an accumulator for one block, and add it to the loop's at the end."""
    b, values = rewriter.b, rewriter.values
    olds = dict.fromkeys(op.args[0] for op in loop.body.walk() if isinstance(op, ops.Accumulate))
    wholes = {old: rewriter.value(old) for old in olds}
    values.update({old: b.append(old.clone(())) for old in olds})
    yield
    for old, whole in wholes.items():
        b.emit(ops.Accumulate(void, (whole, b.emit(ops.Total(whole.dtype, (values[old],))))))
        values[old] = whole
