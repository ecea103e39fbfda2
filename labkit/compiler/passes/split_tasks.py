"""Splits a kernel into tasks: one for each parallel loop, and one for the serial code between two.

A value that a later task needs is computed again there if it depends on parameters alone. Other
values, and locals that several tasks use, move to a scratch buffer.
"""

from collections.abc import Iterator
from itertools import groupby

from labkit.base.scalars import void
from labkit.compiler.ir import ops
from labkit.compiler.ir.builder import NOTHING
from labkit.compiler.ir.ops import Kernel, Op, Region
from labkit.compiler.ir.places import Buffer, FieldPlace
from labkit.compiler.ir.rewriter import Rewriter
from labkit.compiler.passes.dead_code import remove_dead_code
from labkit.compiler.passes.simplify import hoist_invariants
from labkit.layouts.placement import Placement

_SLOT_BYTES = 8


def split_tasks(kernel: Kernel) -> Kernel:
    return remove_dead_code(_Splitter(kernel).run(kernel))


def task_regions(body: Region) -> Iterator[Region]:
    """Each parallel loop, and each run of serial ops."""
    for parallel, run in groupby(body.ops, key=lambda op: isinstance(op, ops.Parallel)):
        members = list(run)
        yield from (Region([loop]) for loop in members) if parallel else [Region(members)]


class _Splitter(Rewriter):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__()
        self.stages = list(task_regions(kernel.body))
        self.order = {op: position for position, op in enumerate(kernel.body.ops)}
        self.recomputed: set[Op] = set()
        for op in kernel.body.ops:
            if type(op) is ops.Arith and all(
                arg in self.recomputed or arg not in self.order for arg in op.args
            ):
                self.recomputed.add(op)
        self.imports = [self.imported_by(stage) for stage in self.stages]
        shared = dict.fromkeys(op for needed in self.imports for op in needed if op not in self.recomputed)
        buffer = Buffer("temporaries", "scratch", _SLOT_BYTES * len(shared))
        self.buffers += [buffer] * bool(shared)
        self.slots = {
            op: FieldPlace(
                getattr(op, "name", "value"), buffer, Placement(op.dtype, (), (), (), _SLOT_BYTES * slot)
            )
            for slot, op in enumerate(shared)
        }

    def imported_by(self, stage: Region) -> list[Op]:
        """The ops of earlier stages that this one needs, in their order."""
        own, needed = set(stage.ops), set()
        pending = [arg for op in stage.walk() for arg in op.args if arg in self.order and arg not in own]
        while pending:
            op = pending.pop()
            if op in self.order and op not in needed:
                needed.add(op)
                pending += op.args if op in self.recomputed else ()
        return sorted(needed, key=self.order.__getitem__)

    def run(self, kernel: Kernel) -> Kernel:
        b = self.b
        for stage, needed in zip(self.stages, self.imports, strict=True):
            with b.region(keeps=NOTHING) as body:
                for op in needed:
                    b.span = op.span
                    if isinstance(op, ops.Arith) and op in self.recomputed:
                        self.values[op] = b.arith(op.kind, *self.args(op), dtype=op.dtype)
                    elif not isinstance(op, ops.Var):
                        self.values[op] = b.load(self.slots[op], ())
                self.inline(stage)
            b.span = stage.ops[0].span
            b.emit(ops.Task(void, regions=(body,)))
        return self.finish(kernel)

    def only_read(self, loop: Op) -> frozenset[object]:
        reads, writes, *_ = loop.effects()
        return super().only_read(loop) | {slot for var, slot in self.slots.items() if var in reads - writes}

    def rewrite(self, op: Op) -> Op | None:
        result = self.compute(op)
        if op in self.slots:
            assert result is not None
            self.b.store(self.slots[op], (), result)
        return result

    def compute(self, op: Op) -> Op | None:
        b = self.b
        if isinstance(op, ops.Parallel):
            hoist_invariants(self, op)
        if isinstance(op, ops.Get | ops.Set | ops.AtomicLocal) and op.args[0] in self.slots:
            slot = self.slots[op.args[0]]
            if isinstance(op, ops.Get):
                return b.load(slot, ())
            if isinstance(op, ops.AtomicLocal):
                return b.atomic(op.kind, slot, (), self.value(op.args[1]))
            b.store(slot, (), self.value(op.args[1]))
            return None
        if isinstance(op, ops.AtomicLocal):
            var, value = self.args(op)
            old = b.get(var)
            b.set(var, b.arith(op.kind, old, value))
            return old
        return self.value(op.args[0]) if isinstance(op, ops.Var) and op in self.slots else super().rewrite(op)
