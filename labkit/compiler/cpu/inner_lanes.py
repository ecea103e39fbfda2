"""Moves the lanes of a parallel loop to the inner loops that are chosen, as nested `Parallel`s."""

from labkit.base.scalars import void
from labkit.compiler.analysis.conflict_tests import conflict_tests
from labkit.compiler.analysis.dependence import dependences
from labkit.compiler.analysis.loop_patterns import reductions_of
from labkit.compiler.analysis.references import LoopBody
from labkit.compiler.cpu.early_exit_loops import first_stop
from labkit.compiler.cpu.iteration_order import emit_tests
from labkit.compiler.ir import ops, semantics
from labkit.compiler.ir.loop_plan import OPEN, LoopPlan
from labkit.compiler.ir.ops import Kernel, Op
from labkit.compiler.ir.remarks import Kind
from labkit.compiler.ir.rewriter import Rewriter
from labkit.compiler.schedule.vector_loop import (
    inner_vector_loops,
    is_long_search,
    may_conflict,
    serial_vector_loops,
)


def choose_lanes(kernel: Kernel, *, fast_math: bool, serial_plan: LoopPlan = OPEN) -> Kernel:
    """`serial_plan` has the lab's choices, which reach serial code by no other way."""
    loops = [task.loop for task in kernel.body.ops if isinstance(task, ops.Task) and task.loop]
    loops += [inner for loop in loops for inner in loop.nested if inner.usual_trips]  # Of a mesh's patches.
    chosen = {loop: inner_vector_loops(loop, fast_math=fast_math) for loop in loops}
    choices: dict[Op, set[Op]] = {loop: inner for loop, inner in chosen.items() if inner is not None}
    for task in kernel.body.ops:
        if (
            type(task) is ops.Task
            and not task.loop
            and serial_plan.lanes != 1
            and serial_plan.vector_loop != "outer"
            and (inner := serial_vector_loops(task, fast_math=fast_math))
        ):
            choices[task] = inner
    return _Rewrite(choices, serial_plan).run(kernel) if choices else kernel


class _Rewrite(Rewriter):
    def __init__(self, choices: dict[Op, set[Op]], serial_plan: LoopPlan) -> None:
        super().__init__()
        self.choices, self.serial_plan = choices, serial_plan
        self.reason, self.plan = "", OPEN
        self.inner: set[Op] = set()
        self.accumulations: dict[Op, tuple[Op, Op]] = {}
        self.identities: dict[Op, float] = {}

    def rewrite(self, op: Op) -> Op | None:
        if isinstance(op, ops.Task) and op in self.choices:
            self.inner, self.plan, self.reason = (
                self.choices[op],
                self.serial_plan.nested("inner"),
                "is serial",
            )
        if isinstance(op, ops.Parallel) and op in self.choices:
            self.inner, self.plan = self.choices[op], op.plan.nested("inner")
            self.reason = "may have to run in order" if may_conflict(op) else "would gather"
            self.reason = "is not the one asked for" if op.plan.vector_loop else self.reason
            if not self.inner:
                self.remark(
                    Kind.NOT_VECTORIZED, reason="its inner loops differ in length, and work lane by lane"
                )
            return super().rewrite(op.clone(op.args, vectorize=False))
        if isinstance(op, ops.For) and op in self.inner and is_long_search(op):
            self.remark(Kind.LANES_RUN_AHEAD)
            return super().rewrite(op.clone((first_stop(self, op, self.plan), op.args[1])))
        if isinstance(op, ops.For) and op in self.inner:
            self.parallelize(op)
            return None
        if isinstance(op, ops.Get) and op.args[0] in self.identities:
            return self.b.const(self.identities[op.args[0]], op.dtype)
        if op in self.accumulations:
            accumulator, term = self.accumulations[op]
            return self.b.emit(ops.Accumulate(void, (accumulator, self.value(term))))
        return super().rewrite(op)

    def parallelize(self, loop: ops.For) -> None:
        b, reductions = self.b, reductions_of(loop) or {}
        self.remark(Kind.INNER_LANES, reason=self.reason)
        for op, (kind, term) in reductions.items():
            self.accumulations[op] = b.append(ops.Accumulator(term.dtype, kind=kind)), term
            self.identities[op.args[0]] = semantics.identity(kind, term.dtype)
        begin, end = self.args(loop)
        body = LoopBody(loop)
        with b.parallel([(begin, end)], self.plan, ordered=any(dependences(body))) as indices:
            self.values.update(zip(loop.body.indices, indices, strict=True))
            emit_tests(self, body, conflict_tests(body, dependences(body)))
            self.inline(loop.body)
        self.identities.clear()
        for op, (kind, term) in reductions.items():
            target = self.value(op.args[0])
            total = b.emit(ops.Total(term.dtype, self.accumulations[op][:1]))
            if isinstance(op, ops.Set):
                b.set(target, b.arith(kind, b.get(target), total))
            else:
                b.emit(ops.Accumulate(void, (target, total)))
