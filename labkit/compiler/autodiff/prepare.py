"""Prepares the front end's IR for forward or reverse mode."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from labkit.base.scalars import u1
from labkit.compiler.analysis.loop_accesses import LoopAccesses
from labkit.compiler.autodiff.markers import CustomJVP, Pairs, refusal
from labkit.compiler.ir import ops
from labkit.compiler.ir.builder import Builder
from labkit.compiler.ir.ops import Kernel, Op, Region
from labkit.compiler.ir.places import Place, is_sparse
from labkit.compiler.ir.rewriter import Rewriter
from labkit.compiler.scratch import cell_set


class MarkingBuilder(Builder):
    """The front end's builder for kernels to differentiate. It records `ti.stop_grad` in `stopped`."""

    def __init__(self) -> None:
        super().__init__()
        self.stopped: dict[Region, set[Place]] = {}

    def stop_gradient(self, place: Place) -> None:
        self.stopped.setdefault(self._scope.region, set()).add(place)
        self._scope.forgotten.add(place.resource)  # A read from outside the block must not serve inside.

    def arith(self, kind: str, *operands: Any, **options: Any) -> Op:
        # A tie goes to the second operand, so a constant must not be moved there.
        first, last = operands[0], operands[-1]
        if kind in ("min", "max") and type(first) is ops.Const is not type(last) and first.dtype.is_float:
            operands = self.emit(CustomJVP(first.dtype, (first,))), last
        return super().arith(kind, *operands, **options)


def prepare(kernel: Kernel, pairs: Pairs, stopped: Mapping[Region, Collection[Place]]) -> Kernel:
    return _Preparation(pairs, stopped).run(kernel)


def shares_sparsity(place: Place, derivative: Place) -> bool:
    """Whether a cell of one is active just when that of the other is."""
    return is_sparse(place) and is_sparse(derivative) and cell_set(place) == cell_set(derivative)


class _Preparation(Rewriter):
    """Applies `ti.stop_grad`, and spells out the writes whose effect depends on what a cell held."""

    def __init__(self, pairs: Pairs, stopped: Mapping[Region, Collection[Place]]) -> None:
        super().__init__()
        self.pairs, self.stopped_in = pairs, stopped
        self.stopped: set[Place] = set()
        self.loop: LoopAccesses | None = None
        self.used: set[Op] = set()

    def run(self, kernel: Kernel) -> Kernel:
        self.used = {arg for op in kernel.body.walk() for arg in op.args}
        return super().run(kernel)

    def inline(self, region: Region) -> None:
        outer = self.stopped
        self.stopped = outer.union(self.stopped_in.get(region, ()))
        super().inline(region)
        self.stopped = outer

    def rewrite(self, op: Op) -> Op | None:
        b = self.b
        if isinstance(op, ops.Parallel) and op.block_threads:
            hint = "write its gradient with `ti.ad.grad_replaced`, or call it in a `ti.ad.no_grad` function"
            raise refusal(op, "a loop that uses `ti.simt`", hint)
        if isinstance(op, ops.Parallel):
            self.loop = LoopAccesses(op)
            super().rewrite(op)
            self.loop = None
            return None
        if isinstance(op, ops.Load) and op.place in self.stopped and op.dtype.is_float:
            return b.emit(CustomJVP(op.dtype, (self.load(op.place, self.args(op)),)))
        if not isinstance(op, ops.Access) or op.place not in self.pairs:
            return super().rewrite(op)
        if isinstance(op, ops.Load):
            return self.load(op.place, self.args(op))
        if op.activates or not is_sparse(op.place):
            return self.write(op)
        if op in self.used:
            raise refusal(op, "the old value of an atomic under `ti.no_activate`", "read the cell itself")
        with b.if_(b.emit(ops.IsActive(u1, self.args(op)[1:], place=op.place))):
            self.write(op)
        return None

    def write(self, op: ops.Access) -> Op | None:
        b, loop, (value, *indices) = self.b, self.loop, self.args(op)
        if not isinstance(op, ops.Atomic):
            self.store(op.place, indices, value)
            return None
        only_adds = op.kind == "add" and op not in self.used
        if only_adds or (loop and not loop.writes_are_disjoint(loop.by_resource[op.place.resource])):
            return b.atomic(op.kind, op.place, indices, value)
        old = self.load(op.place, indices)
        self.store(op.place, indices, b.arith(op.kind, old, value))
        return old

    def store(self, place: Place, indices: Sequence[Op], value: Op) -> None:
        """Store, and forward the value to later reads, so that the cell may be overwritten again."""
        self.b.store(place, indices, value)
        if not is_sparse(place):
            self.b.remember(place.resource, (place, *indices), value)

    def load(self, place: Place, indices: Sequence[Op]) -> Op:
        return self.b.recall(place.resource, (place, *indices)) or self.b.load(place, indices)
