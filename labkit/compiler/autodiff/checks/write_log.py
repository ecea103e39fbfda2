"""Makes a kernel that is not differentiated log the cells whose derivatives its writes would change.

A write's slope is the derivative of the cell's new value by its old one. With a slope of 1, as in `+=`,
the cell keeps its derivative, and nothing is logged.
"""

import math
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from labkit.base.scalars import f64, i32, i64
from labkit.compiler.analysis.references import indices_of
from labkit.compiler.autodiff import rules
from labkit.compiler.autodiff.arguments import extra_array
from labkit.compiler.autodiff.dataflow import ASSIGNMENTS, Dataflow, smooth_positions
from labkit.compiler.ir import ops
from labkit.compiler.ir.ops import Kernel, Op, Param
from labkit.compiler.ir.places import ArrayPlace, Buffer, Place
from labkit.compiler.ir.rewriter import Rewriter
from labkit.compiler.passes.indexing import in_range

SITE, SLOPE, OLD, INDICES = range(4)
"""The columns of the log. A site is a position among the `sites`."""


class Logging(NamedTuple):
    """The kernel has a further parameter, the rows of the log, and two further arrays of f64.

    One counts the writes to log, also those that find no room. The other is the log, `width` wide.
    """

    kernel: Kernel
    sites: list[ops.Access]
    width: int

    def entries_of(self, place: Place, log: NDArray[np.float64]) -> NDArray[np.float64]:
        """The rows of a log that are about one place."""
        is_there = np.array([op.place is place for op in self.sites])
        return log.compress(is_there[log[:, SITE].astype(np.intp)], axis=0)


def log_writes(
    kernel: Kernel, dependence: Dataflow, places: Collection[Place], stopped: Collection[Place]
) -> Logging:
    """Instrument the kernel to log its writes. Reads from `stopped` places count as constants."""
    sites: list[ops.Access] = [op for op in dependence.writes if op.place in places]
    width = INDICES + max(place.ndim for place in places)
    logger = _Logger(dependence, sites, stopped, width)
    buffers = (*kernel.buffers, logger.count.buffer, logger.log.buffer)
    return Logging(
        logger.run(replace(kernel, params=(*kernel.params, logger.rows), buffers=buffers)), sites, width
    )


class _Slopes(NamedTuple):
    """Derivatives by the old value of the cell that `write` changes, `found` so far for `active` ops."""

    write: ops.Access
    active: set[Op]
    found: dict[Op, Op]


class _Logger(Rewriter):
    def __init__(
        self, dependence: Dataflow, sites: list[ops.Access], stopped: Collection[Place], width: int
    ) -> None:
        super().__init__()
        self.rows, self.count = Param(i64, name="log_rows"), extra_array("logged")
        self.log = ArrayPlace("log", Buffer("log", "array"), f64, (self.rows, self.b.const(width, i64)))
        self.sites: dict[Op, tuple[int, _Slopes]] = {}
        self.slopes_of: dict[Op, list[_Slopes]] = {}
        self.order = {op: at for at, op in enumerate(dependence.ops)}
        self.order |= {
            index: at for op, at in self.order.items() for each in op.regions for index in each.indices
        }
        for number, write in enumerate(sites):
            reads = [op for op in dependence.reads if op.place is write.place and op.place not in stopped]
            slopes = _Slopes(write, dependence.between(reads, write.args[:1]), {})
            self.sites[write] = number, slopes
            for op in slopes.active:
                self.slopes_of.setdefault(op, []).append(slopes)

    def rewrite(self, op: Op) -> Op | None:
        if op in self.sites:
            self.record(*self.sites[op])
        if (result := super().rewrite(op)) is not None:
            self.values[op] = result
        for slopes in self.slopes_of.get(op.args[0] if isinstance(op, ASSIGNMENTS) else op, ()):
            slopes.found[op] = self.differentiate(op, slopes)
        return result

    def slope(self, value: Op, slopes: _Slopes) -> Op:
        return slopes.found[value] if value in slopes.active else self.b.const(0, f64)

    def differentiate(self, op: Op, slopes: _Slopes) -> Op:
        """Emit an op's slope, in f64. It is NaN if the op has no rule."""
        b, unknown = self.b, self.b.const(math.nan, f64)
        match op:
            case ops.Load():
                return b.cast(self.is_own(op, slopes.write), f64)
            case ops.Var():
                return b.var("slope", self.slope(op.args[0], slopes))
            case ops.Get():
                return b.get(slopes.found[op.args[0]])
            case ops.Set():
                b.set(slopes.found[op.args[0]], self.slope(op.args[1], slopes))
            case ops.AtomicLocal():
                b.atomic_local("add", slopes.found[op.args[0]], unknown)
            case ops.Arith() if op.dtype.is_float and op.kind != "bitcast":
                moving = [at for at in smooth_positions(op) if op.args[at] in slopes.active]
                seeds = {at: slopes.found[op.args[at]] for at in moving}
                return self.chained(op.kind, seeds, self.args(op), self.value(op))
        return unknown

    def chained(self, kind: str, seeds: dict[int, Op], operands: tuple[Op, ...], result: Op) -> Op:
        b = self.b
        values = [b.cast(value, f64) if value.dtype.is_float else value for value in (*operands, result)]
        return rules.tangent(b, kind, f64, seeds, values.__getitem__)

    def is_own(self, read: ops.Load, write: ops.Access) -> Op:
        """Whether a read is of the written cell. An index computed after the read counts as different."""
        b, indices = self.b, indices_of(write)
        if self.order[read] > self.order[write] or any(
            self.order.get(i, -1) > self.order[read] for i in indices
        ):
            return b.arith("not", b.all([]))
        pairs = zip(read.args, indices, strict=True)
        return b.all([b.arith("eq", *(b.cast(self.value(index), i64) for index in pair)) for pair in pairs])

    def record(self, number: int, slopes: _Slopes) -> None:
        b, write = self.b, slopes.write
        value, *indices = self.args(write)
        old, slope = b.load(write.place, indices), self.slope(write.args[0], slopes)
        if isinstance(write, ops.Atomic):
            # A tie keeps the old value, and so its derivative.
            seeds, result = {0: slope, 1: b.const(1, f64)}, b.arith(write.kind, value, old)
            slope = self.chained(write.kind, seeds, (value, old), result)
        with b.if_(b.all([in_range(b, write.place, indices), b.arith("ne", slope, 1)])):
            row = b.cast(b.atomic("add", self.count, [], b.const(1, f64)), i64)
            with b.if_(b.arith("lt", row, self.rows)):
                for column, entry in enumerate([b.const(number, f64), slope, old, *indices]):
                    b.store(self.log, [row, b.const(column, i32)], b.cast(entry, f64))
