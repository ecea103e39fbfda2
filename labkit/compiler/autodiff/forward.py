"""Forward mode: the kernel computes a tangent beside each active value, and keeps them in dual fields."""

from dataclasses import replace

from labkit.compiler.autodiff import rules
from labkit.compiler.autodiff.activity import Activity
from labkit.compiler.autodiff.markers import (
    ORDER_HINT,
    CustomJVP,
    UndefinedAtTie,
    refusal,
    refuse_at_tie,
    require_zero,
)
from labkit.compiler.ir import ops
from labkit.compiler.ir.ops import Kernel, Op
from labkit.compiler.ir.rewriter import Rewriter
from labkit.compiler.passes.dead_code import remove_dead_code


def tangent_kernel(kernel: Kernel, activity: Activity) -> Kernel:
    return remove_dead_code(replace(_Tangents(activity).run(kernel), name=f"{kernel.name}.dual"))


class _Tangents(Rewriter):
    def __init__(self, activity: Activity) -> None:
        super().__init__()
        self.activity = activity
        self.tangents: dict[Op, Op] = {}

    def tangent(self, value: Op) -> Op:
        return self.tangents[value] if value in self.activity.active else self.b.const(0, value.dtype)

    def rewrite(self, op: Op) -> Op | None:
        result = self.value(op.args[0]) if isinstance(op, CustomJVP) else super().rewrite(op)
        if op in self.activity.involved and not op.regions:
            if result is not None:
                self.values[op] = result
            if (tangent := self.differentiate(op)) is not None:
                self.tangents[op] = tangent
        return result

    def differentiate(self, op: Op) -> Op | None:
        b = self.b
        match op:
            case ops.Arith():
                return self.arithmetic(op)
            case ops.Var():
                return b.var(f"{op.name}.dual", self.tangent(op.args[0]))
            case ops.Get():
                return b.get(self.tangents[op.args[0]])
            case ops.Set():
                b.set(self.tangents[op.args[0]], self.tangent(op.args[1]))
            case ops.Load():
                return b.load(self.activity.pairs[op.place], self.args(op))
            case ops.Store():
                b.store(self.activity.pairs[op.place], self.args(op)[1:], self.tangent(op.args[0]))
            case ops.Atomic() | ops.AtomicLocal():
                self.atomic(op)
            case _:
                if isinstance(op, UndefinedAtTie):
                    refuse_at_tie(b, self.tangent(op.args[-1]), self.value(op.args[1]))
                return self.tangent(op.args[-1])
        return None

    def arithmetic(self, op: ops.Arith) -> Op:
        b, total = self.b, None

        def values(at: int) -> Op:
            return self.value(rules.value_at(op, at))

        for at in self.activity.active_positions(op):
            seed, diverges = b.cast(self.tangents[op.args[at]], op.dtype), self.activity.may_diverge(op, at)
            part = rules.chained(b, op.kind, at, seed, values, may_diverge=diverges)
            total = part if total is None else b.add(total, part)
        assert total is not None
        return total

    def atomic(self, op: ops.Atomic | ops.AtomicLocal) -> None:
        b, value = self.b, op.args[isinstance(op, ops.AtomicLocal)]
        if op in self.activity.active:
            raise refusal(op, "the old value of an atomic that iterations share", ORDER_HINT)

        def update(kind: str, operand: Op) -> Op:
            if isinstance(op, ops.AtomicLocal):
                return b.atomic_local(kind, self.tangents[op.args[0]], operand)
            return b.atomic(kind, self.activity.pairs[op.place], self.args(op)[1:], operand)

        if op.kind == "add":
            update("add", self.tangent(value))
            return
        problem = f"an atomic `{op.kind}` on a value that iterations share"
        require_zero(b, self.tangent(value), problem, ORDER_HINT)
        if op.kind == "mul":
            update("mul", self.value(value))
        else:
            require_zero(b, update("add", b.const(0, op.dtype)), problem, ORDER_HINT)
