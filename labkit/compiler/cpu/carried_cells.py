"""Keeps in a local a cell that one iteration of a serial loop stores and the next one loads.

    for j in range(1, n):              carried = t[0]
      t[j] = max(t[j - 1], a[j])  =>   for j in range(1, n):
                                         t[j] = carried = max(carried, a[j])

The chain from one iteration to the next then does not go through memory. The store stays, so the loop may
end at any point, and other loads of the field still see it. This runs on whole accesses.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from labkit.compiler.analysis.loop_accesses import LoopAccesses
from labkit.compiler.analysis.references import indices_of
from labkit.compiler.ir import ops
from labkit.compiler.ir.calls import Function
from labkit.compiler.ir.int_info import linear_form
from labkit.compiler.ir.ops import Kernel, Op, Region
from labkit.compiler.ir.places import is_sparse
from labkit.compiler.ir.rewriter import Rewriter
from labkit.compiler.passes.dead_code import live_part
from labkit.compiler.passes.indexing import in_range


class _Carry(NamedTuple):
    """The `loads` give what the `stores` wrote: at once, or if the cell `moves`, an iteration later."""

    loads: list[ops.Access]
    stores: list[ops.Access]
    moves: bool


def carry_cells(kernel: Kernel) -> Kernel:
    tasks = []
    for task in kernel.body.ops:
        assert isinstance(task, ops.Task)
        carries = {loop: found for loop in _serial_loops(task) if (found := [*_carries(loop)])}
        if carries:
            carrier = _Carrier(carries)
            carrier.inline(Region([task]))
            tasks += live_part(carrier.b.body).ops
        else:
            tasks.append(task)
    return replace(kernel, body=Region(tasks))


def _serial_loops(task: ops.Task) -> list[ops.Structure]:
    """A `while` in a parallel loop may wait for another thread, and ordered lanes may share cells."""
    inside = task.body.walk()
    if any(isinstance(op, ops.Parallel) and op.ordered and op.vectorize for op in inside):
        return []
    loops = [op for op in inside if isinstance(op, ops.For if task.loop else ops.For | ops.Loop)]
    return [
        loop for loop in loops if not any(isinstance(op, ops.Parallel | Function) for op in loop.body.walk())
    ]


def _carries(loop: ops.Structure) -> Iterator[_Carry]:
    found = LoopAccesses(loop)
    others = [op for op in loop.body.walk() if not isinstance(op, ops.Arith | ops.Store | ops.Structure)]
    written_otherwise = ops.combined_effects([op.effects() for op in others]).writes
    for resource, accesses in found.by_resource.items():
        stores: list[ops.Access] = [op for op in accesses if isinstance(op, ops.Store)]
        if not stores or resource in written_otherwise:
            continue
        store = stores[0]
        if resource is not store.place or is_sparse(store.place):
            continue
        loads: list[ops.Access] = [op for op in accesses if isinstance(op, ops.Load)]
        moves = not found.is_invariant(store)
        if moves:
            is_certain = len(stores) == 1 and store in loop.body.ops and isinstance(loop, ops.For)
            loads = [op for op in loads if is_certain and _follows(op, store, found)]
        else:
            is_one_cell = all(indices_of(op) == indices_of(store) for op in stores)
            loads = [op for op in loads if is_one_cell and indices_of(op) == indices_of(store)]
        if loads:
            yield _Carry(loads, stores, moves)


def _follows(load: ops.Access, store: ops.Access, loop: LoopAccesses) -> bool:
    """Whether the load names the cell that the store named one iteration earlier, and not the present one."""
    (index,), steps = loop.loop.body.indices, []
    for loaded, stored in zip(indices_of(load), indices_of(store), strict=True):
        late, early = linear_form(loaded, exact=False), linear_form(stored, exact=False)
        steps.append(late.terms.get(index, 0))
        if late.terms != early.terms or loaded.dtype is not stored.dtype:
            return False
        if late.constant + steps[-1] != early.constant or loop.inside & (late.terms.keys() - {index}):
            return False
    return any(step % (1 << index.dtype.bits) for step in steps)


class _Carrier(Rewriter):
    def __init__(self, carries: dict[ops.Structure, list[_Carry]]) -> None:
        super().__init__()
        self.carries = carries
        self.loaded: dict[Op, Op] = {}  # The local or the value that stands for a load.
        self.stored: defaultdict[Op, list[Op]] = defaultdict(list)

    def rewrite(self, op: Op) -> Op | None:
        b = self.b
        if isinstance(op, ops.Structure):
            for carry in self.carries.get(op, ()):
                self.declare(op, carry)
        if found := self.loaded.get(op):
            return b.get(found) if isinstance(found, ops.Var) else found
        if isinstance(op, ops.Store):
            value, *indices = self.args(op)
            for var in self.stored[op]:
                b.set(var, b.select(in_range(b, op.place, indices), value, 0))
        return super().rewrite(op)

    def declare(self, loop: ops.Structure, carry: _Carry) -> None:
        b, load = self.b, carry.loads[0]
        if load in self.loaded:  # An outer loop carries it.
            return
        cell = [self.value(index) for index in indices_of(load)]
        if carry.moves:
            self.values[loop.body.indices[0]] = self.value(loop.args[0])
            for axis, index in enumerate(indices_of(load)):
                terms, constant = linear_form(index, exact=False)
                cell[axis] = b.const(constant, index.dtype)
                for term, factor in terms.items():
                    cell[axis] = b.add(cell[axis], b.mul(self.value(term), factor))
        var = b.var("carried", b.load(load.place, cell))
        self.loaded.update(dict.fromkeys(carry.loads, var))
        for store in carry.stores:
            self.stored[store].append(var)

    def loop_body(self, op: ops.Structure, indices: tuple[Op, ...]) -> None:
        for carry in self.carries.get(op, ()):
            if carry.moves:  # A load may stand after the store.
                self.loaded.update(dict.fromkeys(carry.loads, self.b.get(self.loaded[carry.loads[0]])))
        super().loop_body(op, indices)
