"""Visits the iterations of a loop from last to first, each with the locals that it started from.

There is no stack. The number of an iteration is written with `LEVELS` digits, and checkpoint `l` holds
the locals where its `l` lowest digits are zero. Counting down changes few digits, so only those
checkpoints are computed again. A loop of unknown length `n` then runs its body `4 n` times more
for n = 256, `12 n` for 65,536 and `28 n` for 16 million.
"""

from collections.abc import Callable, Sequence

from labkit.base.scalars import i64
from labkit.compiler.ir.builder import Builder
from labkit.compiler.ir.int_info import info_of
from labkit.compiler.ir.ops import Op

LEVELS = 8
_FEW_TRIPS = 8  # So few are run again from the start, which takes the least code.

Step = Callable[[Op, list[Op]], list[Op]]
"""From an index and the locals before that iteration to those after it."""


def backwards(
    b: Builder, begin: Op, end: Op, start: Sequence[Op], step: Step, visit: Callable[[Op, list[Op]], None]
) -> None:
    if not start:
        with b.for_(begin, end) as index:
            visit(b.add(begin, b.sub(b.sub(end, 1), index)), [])
        return
    dtype = begin.dtype if info_of(begin).low >= 0 else i64
    zero, first = b.const(0, dtype), b.cast(begin, dtype)
    count = b.sub(b.cast(b.arith("max", end, begin), dtype), first)
    most = info_of(end).high - info_of(begin).low
    levels = 1 if most <= _FEW_TRIPS else min(LEVELS, ((most - 1).bit_length() + 1) // 2)
    last = b.sub(count, 1)
    width = b.arith("floordiv", b.add(_bit_length(b, b.arith("or", last, 1)), levels - 1), levels)

    def index_at(number: Op) -> Op:
        return b.cast(b.add(first, number), begin.dtype)

    saved = [[b.var("checkpoint", value) for value in start] for _ in range(1, levels)]
    with b.for_(zero, count) as done:
        target = b.sub(last, done)

        def rounded(level: Op) -> Op:
            shift = b.mul(level, width)
            return b.arith("shl", b.arith("shr", target, shift), shift)

        # The checkpoints above the highest digit that has changed still hold.
        changed = _bit_length(b, b.arith("xor", target, b.add(target, 1)))
        stale: Op = b.const(1, dtype)
        for level in range(1, levels):
            stale = b.select(b.arith("lt", b.mul(width, level), changed), level + 1, stale)
        valid = b.select(b.arith("eq", done, 0), levels, stale)
        state = list(start)
        for level, checkpoint in enumerate(saved, 1):
            is_it = b.arith("eq", valid, level)
            state = [
                b.select(is_it, b.get(kept), other) for kept, other in zip(checkpoint, state, strict=True)
            ]
        locals_ = [b.var("state", value) for value in state]
        position = b.var("position", b.select(b.arith("eq", valid, levels), zero, rounded(valid)))
        with b.for_(zero, valid) as down:
            current = b.sub(b.sub(valid, 1), down)
            stop = rounded(current)
            with b.for_(b.get(position), stop) as number:
                after = step(index_at(number), [b.get(local) for local in locals_])
                for local, value in zip(locals_, after, strict=True):
                    b.set(local, value)
            b.set(position, stop)
            for level, checkpoint in enumerate(saved, 1):
                is_it = b.arith("eq", current, level)
                for kept, local in zip(checkpoint, locals_, strict=True):
                    b.set(kept, b.select(is_it, b.get(local), b.get(kept)))
        visit(index_at(target), [b.get(local) for local in locals_])


def _bit_length(b: Builder, value: Op) -> Op:
    return b.sub(value.dtype.bits, b.arith("clz", value))
