"""Makes the iterations that one thread runs take effect in the loop's order. It runs on tasks.

A loop that may have a dependence becomes `ordered`, which later passes respect. Its body starts with the
`ConflictTest`s that lanes must pass to run together.
"""

from collections.abc import Sequence
from functools import reduce

from labkit.base.scalars import i32, void
from labkit.compiler.analysis import cost
from labkit.compiler.analysis.conflict_tests import Literals, Terms, Test, conflict_tests
from labkit.compiler.analysis.dependence import Dependence, dependences
from labkit.compiler.analysis.references import READ, LoopBody
from labkit.compiler.ir import ops
from labkit.compiler.ir.ops import Kernel, Op, Region
from labkit.compiler.ir.places import base_name
from labkit.compiler.ir.remarks import Kind, Remark
from labkit.compiler.ir.rewriter import Rewriter
from labkit.compiler.passes.dead_code import live_part

UNSPLIT_TRIPS = 512
"""Taichi never splits a loop of this many iterations among threads, and programs rely on that."""


def keep_iteration_order(kernel: Kernel) -> Kernel:
    ordering = _Ordering()
    for task in kernel.body.ops:
        assert isinstance(task, ops.Task)
        ordering.task(task)
    return ordering.finish(kernel)


def emit_tests(rewriter: Rewriter, body: LoopBody, tests: Sequence[Test]) -> None:
    """Emit the conflict tests at the start of the new loop's body. The old indices must be bound."""
    b, span = rewriter.b, rewriter.b.span
    pending = [value for test in tests for value, _ in test.later_condition + test.earlier_condition]
    pending += [term for test in tests for axis in test.axes for term, _ in axis.later + axis.earlier]
    needed: set[Op] = set()
    while pending:
        if (op := pending.pop()) in body.positions and op not in needed:
            needed.add(op)
            pending += body.operands(op)
    for op in sorted(needed, key=body.positions.__getitem__):
        if op in body.definitions:
            rewriter.values[op] = rewriter.value(body.definitions[op])
        else:
            rewriter.inline(Region([op]))

    def condition(known: Literals) -> Op:
        values = [(rewriter.value(value), holds) for value, holds in known]
        return b.all(value if holds else b.arith("not", value) for value, holds in values)

    def key(terms: Terms) -> Op:
        parts = [b.mul(b.cast(rewriter.value(term), i32), k) for term, k in terms]
        return reduce(b.add, [*parts, b.const(0, i32)])

    for test in tests:
        b.span = _writer(test.dependence).span
        keys = [key(terms) for axis in test.axes for terms in axis[:2]]
        b.emit(
            ops.ConflictTest(
                void,
                (condition(test.later_condition), condition(test.earlier_condition), *keys),
                ranges=tuple(axis[2:] for axis in test.axes),
                both_ways=test.both_ways,
                per_launch=test.per_launch,
                name=base_name(test.dependence.first.place),
            )
        )
    b.span = span


def _writer(dependence: Dependence) -> Op:
    first, second = dependence
    return first.op if second.mode == READ else second.op


def _assigned_fixed_cell(body: LoopBody) -> ops.Store | None:
    """A store to a cell that every iteration loads, as in `best = max(best, x[i])`."""
    for references in body.references.values():
        fixed = [
            (each.op, each.subscripts)
            for each in references
            if body.varying.isdisjoint(term for axis in each.subscripts for term, _ in axis.terms)
        ]
        loaded = {cell for op, cell in fixed if isinstance(op, ops.Load)}
        for op, cell in fixed:
            if isinstance(op, ops.Store) and cell in loaded:
                return op
    return None


class _Ordering(Rewriter):
    body: LoopBody
    tests: list[Test]
    ordered: ops.Parallel

    def task(self, task: ops.Task) -> None:
        loop, self.b.span = task.loop, task.span
        if loop is None or loop.is_serial or loop.block_threads:  # Only barriers order a block's threads.
            self.b.append(task)
            return
        self.body = LoopBody(loop)
        if not any(dependences(self.body)):
            self.b.append(task)
            return
        self.tests = conflict_tests(self.body, dependences(self.body))
        self.ordered = loop.clone(loop.args, ordered=True).planned(**self.threading(loop))
        self.rewrite(task)
        self.b.body.ops[-1:] = live_part(Region(self.b.body.ops[-1:])).ops

    def threading(self, loop: ops.Parallel) -> dict[str, int]:
        if store := _assigned_fixed_cell(self.body):
            self.remarks.append(Remark(Kind.RACE, store.span, base_name(store.place)))
            return {"threads": 1}
        may_read_earlier = any(
            not test.per_launch and READ in (each.mode for each in test.dependence) for test in self.tests
        )
        may_be_short = (cost.constant_trips(loop) or 0) <= UNSPLIT_TRIPS
        return (
            {"block_dim": UNSPLIT_TRIPS}
            if may_read_earlier and may_be_short and not loop.plan.block_dim
            else {}
        )

    def rewrite(self, op: Op) -> Op | None:
        return super().rewrite(self.ordered if op is self.body.loop else op)

    def loop_body(self, op: ops.Structure, indices: tuple[Op, ...]) -> None:
        if op is self.ordered:
            self.values.update(zip(op.body.indices, indices, strict=True))
            emit_tests(self, self.body, self.tests)
        super().loop_body(op, indices)
