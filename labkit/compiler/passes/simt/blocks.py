"""Gives the iterations of a loop to blocks of threads: iteration n is thread n % size of block n // size."""

import math
from functools import reduce
from typing import NamedTuple

from labkit.base.scalars import i32, i64
from labkit.compiler.ir import ops, simt
from labkit.compiler.ir.builder import Builder
from labkit.compiler.ir.int_info import constant, info_of
from labkit.compiler.ir.loop_bounds import Bounds, decoded, extent
from labkit.compiler.ir.ops import Index, Op, Region
from labkit.compiler.ir.rewriter import Rewriter
from labkit.compiler.passes import dense
from labkit.compiler.schedule.gpu_target import WARP


class Blocks(NamedTuple):
    """`number` blocks share the `trips` of a loop's counters, which have these `bounds` and `lengths`.

    Each takes `size` iterations. It has more `threads` than that where warp operations need whole warps.
    """

    number: Op
    size: int
    threads: int
    trips: Op
    bounds: Bounds
    lengths: list[Op]


class ThreadProgram(NamedTuple):
    """What each `thread` of a `block` runs: `start`, and then `body` if it `exists`, as `present` ones do."""

    block: Op
    thread: Index
    start: Region
    body: Region
    exists: Op
    present: Op


def count_blocks(b: Builder, loop: ops.Parallel) -> Blocks:
    size = loop.block_threads or 1
    bounds = dense.counter_bounds(b, loop.follows.layout) if loop.follows else loop.bounds
    lengths = [extent(b, *pair) for pair in bounds]
    trips = reduce(b.mul, lengths)
    count = b.arith("floordiv", b.add(trips, size - 1), size)
    known = info_of(count)
    count = b.cast(count, i32) if known.low >= 0 and known.high * size <= i32.max + 1 else count
    uses_warps = any(isinstance(op, simt.WARP_OPS) for op in loop.body.walk())
    return Blocks(count, size, size + -size % WARP * uses_warps, trips, bounds, lengths)


def _are_all_full(blocks: Blocks) -> bool:
    """Whether the size of a block evidently divides the trips, as in `ti.ndrange(tiles, size)`."""
    factors = [math.gcd(info_of(length).modulus, info_of(length).remainder) for length in blocks.lengths]
    return math.prod(factors) % blocks.size == 0


def number_threads(loop: ops.Parallel, blocks: Blocks, block: Op) -> ThreadProgram:
    return _Numbering().program(loop, blocks, block)


class _Numbering(Rewriter):
    positions: dict[str, Op]

    def program(self, loop: ops.Parallel, blocks: Blocks, block: Op) -> ThreadProgram:
        b, size = self.b, blocks.size
        b.span = loop.span
        thread = b.index(b.const(0, i32), b.const(blocks.threads, i32))
        flat = b.add(b.mul(block, size), b.cast(thread, block.dtype))
        self.positions = {"block": thread, "grid": b.cast(flat, i32)}
        present: Op = b.const(size, i32)
        if not _are_all_full(blocks):
            remaining = b.sub(blocks.trips, b.mul(b.cast(block, i64), size))
            present = b.cast(b.arith("min", remaining, size), i32)
        exists = b.arith("lt", thread, present)
        lengths = [b.arith("max", length, 1) for length in blocks.lengths]
        counters = zip(blocks.bounds, decoded(b, flat, lengths), strict=True)
        indices = [b.add(self.value(begin), b.cast(at, begin.dtype)) for (begin, _), at in counters]
        if loop.follows:
            indices, is_cell = dense.cell_at(b, loop.follows.layout, indices)
            if constant(blocks.trips) != loop.follows.layout.cells:  # Some counters name padding.
                exists = b.arith("and", exists, is_cell)
                present = b.emit(simt.Barrier(i32, (exists,)))
        with b.branch(exists, taken=True) as body:
            self.loop_body(loop, tuple(indices))
        return ThreadProgram(block, thread, b.body, body, exists, present)

    def rewrite(self, op: Op) -> Op | None:
        return self.positions[op.kind] if isinstance(op, simt.ThreadIndex) else super().rewrite(op)
