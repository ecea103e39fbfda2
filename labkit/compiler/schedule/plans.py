"""Gives each of the user's loops its first `LoopPlan`, and reports the one that was carried out."""

from dataclasses import replace

from labkit.compiler.ir import ops
from labkit.compiler.ir.loop_plan import LoopPlan
from labkit.compiler.ir.ops import Kernel, Op, Region
from labkit.compiler.ir.remarks import Kind, Remark

_CPU_OBSTACLES = {
    "vector_loop": "no inner loop has independent iterations",
    "lanes": "the loop's shape or its dependences allow another number",
    "unroll": "a sparse block does not hold that many whole vectors",
    "versions": "the loop has no vectors, or no edges",
}
_GPU_OBSTACLES = dict.fromkeys(("vector_loop", "lanes", "versions"), "the lanes of a GPU are its threads")
_GPU_OBSTACLES |= {"privatize": "a GPU has too many threads", "unroll": "a block shares each iteration"}


def override_plans(kernel: Kernel, overrides: LoopPlan) -> Kernel:
    def planned(op: Op) -> Op:
        if not isinstance(op, ops.Parallel):
            return op
        return op.clone(op.args, plan=op.plan.overridden(overrides)._replace(in_source=True))

    return replace(kernel, body=Region([planned(op) for op in kernel.body.ops]))


def plan_remarks(loop: ops.Parallel, made: LoopPlan, *, on_gpu: bool = False) -> list[Remark]:
    """The plan that was `made`, and a reason for each choice that differs from what was asked."""
    remarks = [Remark.of(Kind.PLAN, loop.span, plan=made)]
    for choice, reason in (_GPU_OBSTACLES if on_gpu else _CPU_OBSTACLES).items():
        if (asked := getattr(loop.plan, choice)) and asked != getattr(made, choice):
            remarks.append(
                Remark.of(Kind.NOT_AS_PLANNED, loop.span, choice=choice, value=asked, reason=reason)
            )
    return remarks
