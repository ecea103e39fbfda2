"""`+=` is atomic in meaning. This makes it plain where it can. It runs on tasks, before lowering.

In serial code, and on a cell that the iteration owns, an atomic becomes a load and a store, or a local
for the length of an inner loop. Updates of one cell by all iterations become a reduction.
"""

from collections import defaultdict

from labkit.base.scalars import f64, void
from labkit.compiler.analysis.loop_accesses import LoopAccesses
from labkit.compiler.analysis.references import indices_of
from labkit.compiler.ir import ops, simt
from labkit.compiler.ir.calls import called_ops
from labkit.compiler.ir.ops import Kernel, Op
from labkit.compiler.ir.places import Place, is_sparse
from labkit.compiler.ir.rewriter import Rewriter
from labkit.compiler.passes.dead_code import remove_dead_code
from labkit.compiler.passes.indexing import in_range

Cell = tuple[Place, tuple[Op, ...]]


def demote_atomics(kernel: Kernel) -> Kernel:
    if not any(type(op) is ops.Atomic for op in kernel.body.walk()):
        return kernel
    return remove_dead_code(_Demotion().run(kernel))


def _cell(access: ops.Access) -> Cell:
    return access.place, indices_of(access)


def _independent_groups(accesses: list[ops.Access]) -> list[list[ops.Access]]:
    """Split accesses that cannot meet, as in `box[0]` for a minimum and `box[1]` for a maximum."""
    if len({op.place for op in accesses}) > 1:
        return [accesses]
    groups = defaultdict(list)
    for op in accesses:
        values = [index.value for index in indices_of(op) if isinstance(index, ops.Const)]
        if len(values) < op.place.ndim:
            return [accesses]
        groups[tuple(values)].append(op)
    return list(groups.values())


def _stays_to_itself(loop: Op) -> bool:
    """Whether it neither jumps out, nor lets other threads see its cells at a barrier."""
    return not (loop.effects().leaves or simt.holds(loop))


class _Demotion(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.owned: set[object] | None = None  # None in serial code, which owns everything.
        self.accumulators: dict[Op, Op] = {}
        self.locals: dict[object, Op] = {}

    def rewrite(self, op: Op) -> Op | None:
        if isinstance(op, ops.Parallel) and not op.is_serial:
            self.parallel(op)
        elif isinstance(op, ops.For | ops.Loop) and self.owned and _stays_to_itself(op):
            self.inner_loop(op)
        elif op in self.accumulators:
            accumulator = self.accumulators[op]
            self.b.emit(
                ops.Accumulate(void, (accumulator, self.b.cast(self.value(op.args[0]), accumulator.dtype)))
            )
        elif isinstance(op, ops.Access) and (self.owned is None or op.place.resource in self.owned):
            return self.plain(op)
        else:
            return super().rewrite(op)
        return None

    def plain(self, op: ops.Access) -> Op | None:
        b, local = self.b, self.locals.get(op.place.resource)
        indices = [self.value(index) for index in indices_of(op)]
        old = None
        if not isinstance(op, ops.Store):
            old = (
                b.select(in_range(b, op.place, indices), b.get(local), 0)
                if local
                else b.load(op.place, indices)
            )
        if not isinstance(op, ops.Load):
            new = self.value(op.args[0])
            if isinstance(op, ops.Atomic) and old is not None:
                new = b.arith(op.kind, old, new)
            if local:
                b.set(local, new)
            else:
                b.store(op.place, indices, new)
        return old

    def inner_loop(self, loop: ops.Structure) -> None:
        """Keep in a local each owned cell that the loop updates, if it is the only one of its field there."""
        b, inner = self.b, LoopAccesses(loop)
        elsewhere = {op.place.resource for op in called_ops(loop.body) if isinstance(op, ops.Access)}
        cells = {
            resource: (accesses[0].place, [self.value(index) for index in indices_of(accesses[0])])
            for resource, accesses in inner.by_resource.items()
            if resource in (self.owned or ())
            and resource not in self.locals
            and resource not in elsewhere
            and not is_sparse(accesses[0].place)
            and any(isinstance(op, ops.Atomic) for op in accesses)
            and len(set(map(_cell, accesses))) == 1
            and inner.is_invariant(accesses[0])
        }
        for resource, (place, indices) in cells.items():
            self.locals[resource] = b.var(place.name, b.load(place, indices))
        super().rewrite(loop)
        for resource, (place, indices) in cells.items():
            b.store(place, indices, b.get(self.locals.pop(resource)))

    def parallel(self, loop: ops.Parallel) -> None:
        b, found = self.b, LoopAccesses(loop)
        reductions: dict[Cell, ops.Accumulator] = {}
        self.owned = set()
        for resource, accesses in found.by_resource.items():
            if simt.is_shared(accesses[0]):
                continue  # Each block has its own.
            if found.writes_are_disjoint(accesses) and not any(map(found.is_invariant, accesses)):
                self.owned.add(resource)
                continue
            for group in _independent_groups(accesses):
                kind = found.reduction_op(group)
                for op in group:
                    if kind and found.is_invariant(op):
                        if _cell(op) not in reductions:
                            # A sum in f32 stops growing at 2**24 times its terms.
                            dtype = f64 if kind == "add" and op.dtype.is_float else op.dtype
                            reductions[_cell(op)] = b.append(ops.Accumulator(dtype, kind=kind))
                        self.accumulators[op] = reductions[_cell(op)]
        super().rewrite(loop)
        self.owned = None
        for (place, indices), accumulator in reductions.items():
            total = b.cast(b.emit(ops.Total(accumulator.dtype, (accumulator,))), place.dtype)
            b.atomic(accumulator.kind, place, [self.value(index) for index in indices], total)
