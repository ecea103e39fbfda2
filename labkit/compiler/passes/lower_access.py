"""Lowers whole accesses to an offset and a guard, and each struct-for to counters in memory order."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial

from labkit.base.scalars import i32, i64, void
from labkit.compiler.analysis.loop_accesses import changed_trees, conditional_own_stores
from labkit.compiler.analysis.references import indices_of
from labkit.compiler.ir import ops
from labkit.compiler.ir.builder import Builder
from labkit.compiler.ir.int_info import constant
from labkit.compiler.ir.loop_bounds import empty_unless
from labkit.compiler.ir.ops import Kernel, Op
from labkit.compiler.ir.places import Buffer, FieldPlace, Place, is_sparse
from labkit.compiler.ir.rewriter import Rewriter
from labkit.compiler.passes import dense
from labkit.compiler.passes.dead_code import remove_dead_code
from labkit.compiler.passes.define.activate_on_write import sparse_places
from labkit.compiler.passes.indexing import in_range, offset_type, widened
from labkit.compiler.passes.sparse import activation
from labkit.compiler.passes.sparse.garbage import collect_garbage
from labkit.compiler.passes.sparse.heap import TreeHeap
from labkit.compiler.passes.sparse.lists import ActiveCellLoop, refresh_lists
from labkit.compiler.passes.sparse.neighbours import Neighbours
from labkit.compiler.passes.sparse.walk import Walk


def lower_access(
    kernel: Kernel, *, share: bool = True, simplify: bool = True, on_cpu: bool = False
) -> Kernel:
    """Lower a kernel's accesses, tree operations and struct-fors.

    Without `share`, each access finds its cell from scratch. Without `simplify`, the arithmetic stays as each
    access spelt it. The CPU runs a sparse block on one thread, and so can look up its neighbours once.
    """
    lowering = _Lowering(share, simplify, on_cpu)
    for place in sparse_places(kernel):
        assert place.layout.heap is not None
        lowering.trees[place.buffer] = TreeHeap(lowering.b, place.buffer, place.layout.heap)
    lowered = lowering.run(kernel)
    return remove_dead_code(lowered) if simplify else lowered


def _as_offsets(b: Builder, place: Place, indices: Sequence[Op]) -> list[Op]:
    wide = offset_type(place.buffer) is i64
    return [widened(b, index) if wide else b.cast(index, i32) for index in indices]


def _positions(b: Builder, place: FieldPlace, indices: Sequence[Op]) -> list[Op]:
    return [
        b.sub(at, low) for at, low in zip(_as_offsets(b, place, indices), place.layout.origin, strict=True)
    ]


def element_offset(b: Builder, place: Place, indices: Sequence[Op]) -> Op:
    if isinstance(place, FieldPlace):
        return dense.element_offset(b, place.layout, _positions(b, place, indices), offset_type(place.buffer))
    offset: Op = b.const(0, i64)
    for axis, index in enumerate(_as_offsets(b, place, indices)):
        if place.strides is None:
            offset = b.add(b.mul(offset, _fresh_if_constant(b, place.shape[axis])), index)
        else:
            offset = b.add(offset, b.mul(index, _fresh_if_constant(b, place.strides[axis])))
    return offset


def _fresh_if_constant(b: Builder, size: Op) -> Op:
    return b.const(size.value, size.dtype) if isinstance(size, ops.Const) else size


class _Lowering(Rewriter):
    def __init__(self, share: bool, simplify: bool, on_cpu: bool) -> None:
        super().__init__(optimize=simplify)
        self.share, self.on_cpu = share, on_cpu
        self.by_block = on_cpu and share and simplify
        self.nearby: dict[Op, Callable[[list[Op]], Walk]] = {}  # For accesses whose block is known.
        self.trees: dict[Buffer, TreeHeap] = {}
        self.top: ops.Parallel | None = None  # The task's loop.
        self.own: dict[Op, tuple[Op, Op]] = {}  # The addresses of stores to the iteration's own cell.

    def rewrite(self, op: Op) -> Op | None:
        if isinstance(op, ops.Load | ops.Store | ops.Atomic):
            return self.access(op)
        if isinstance(op, ops.TreeOp):
            return self.tree_op(op)
        if isinstance(op, ops.Task):
            self.task(op)
        elif isinstance(op, ops.Parallel) and op.follows:
            self.struct_for(op, op.follows)
        else:
            return super().rewrite(op)
        return None

    def tree(self, place: FieldPlace) -> TreeHeap:
        return self.trees[place.buffer]

    def task(self, task: ops.Task) -> None:
        if task.loop and is_sparse(task.loop.follows):
            refresh_lists(self.tree(task.loop.follows), task.loop.follows.layout, on_cpu=self.on_cpu)
        self.top = task.loop
        for tree in self.trees.values():
            tree.threads = (task.loop.plan.threads or 1) if task.loop and self.on_cpu else 1
        super().rewrite(task)
        deactivated = {
            (op.place.buffer, op.place.layout.sparse_nodes[-1][1]): op.place
            for op in task.body.walk()
            if isinstance(op, ops.Deactivate)
        }
        for (_, node), place in deactivated.items():
            collect_garbage(self.tree(place), node, on_cpu=self.on_cpu)

    def walks(self, place: FieldPlace, indices: Sequence[Op]) -> Callable[[], Walk]:
        return lambda: Walk(self.tree(place), place.layout, _positions(self.b, place, indices))

    def tree_op(self, op: ops.TreeOp) -> Op | None:
        start, guard = self.walks(op.place, self.args(op)), in_range(self.b, op.place, self.args(op))
        match op:
            case ops.IsActive():
                return self.b.all([guard, start().is_active()])
            case ops.Length():
                return activation.length(start(), guard)
            case ops.Append():
                return activation.append(start, guard)
            case ops.Activate():
                activation.activate(start, guard)
            case _:
                activation.deactivate(start, guard)
        return None

    def sparse_address(self, op: Op, place: FieldPlace, indices: Sequence[Op]) -> tuple[Op, Op]:
        """The offset and the guard of an access to a sparse field.

        Padding is never written, so a read tests whole blocks only. A write must not go to the shared zeros.
        """
        b, layout = self.b, place.layout
        nearby, depth = self.nearby.pop(op, None), len(layout.levels)
        walk = nearby(_positions(b, place, indices)) if nearby else self.walks(place, indices)().descend()
        offset = walk.address(depth, layout.first_byte, place.dtype.nbytes)
        if not isinstance(op, ops.Load):
            return offset, b.all([in_range(b, place, indices), walk.has_memory()])
        # Where an index could wrap on its way to an offset or a key, the cell itself must be tested.
        may_wrap = any(index.dtype.bits > 32 or not index.dtype.is_signed for index in indices)
        exact = [in_range(b, place, indices)] if may_wrap else []
        return offset, b.all([walk.in_range(depth), *exact])

    def address(self, op: ops.Access) -> tuple[Op, Op]:
        b, place = self.b, op.place
        indices = [self.value(index) for index in indices_of(op)]
        if not self.share:
            indices = [b.arith("opaque", index) for index in indices]
        if is_sparse(place):
            return self.sparse_address(op, place, indices)
        return element_offset(b, place, indices), in_range(b, place, indices)

    def loop_body(self, op: ops.Structure, indices: tuple[Op, ...]) -> None:
        if op is self.top and not self.top.follows:
            self.address_own_cells(self.top, indices)
        super().loop_body(op, indices)

    def address_own_cells(self, loop: ops.Parallel, indices: Sequence[Op]) -> None:
        """Compute the addresses of conditional stores to the iteration's own cell, at the start of the body.

        Inside a branch, its condition would simplify the offset to one that is wrong for the idle lanes.
        """
        if self.by_block and loop is self.top and loop.vectorize:
            self.values.update(zip(loop.body.indices, indices, strict=True))
            for store in conditional_own_stores(loop):
                if constant(in_range(self.b, store.place, indices)) == 1:
                    self.own[store] = self.address(store)

    def access(self, op: ops.Access) -> Op:
        b, place = self.b, op.place
        address = self.own.get(op) or self.address(op)
        if isinstance(op, ops.Load):
            return b.emit(ops.Read(op.dtype, address, place=place, info=op.info))
        args = (*address, self.value(op.args[0]), *self.args(op)[1 + place.ndim :])
        if isinstance(op, ops.Atomic):
            return b.emit(ops.Update(op.dtype, args, place=place, kind=op.kind, contended=op.contended))
        return b.emit(ops.Write(void, args, place=place, own=op in self.own))

    def struct_for(self, loop: ops.Parallel, field: FieldPlace) -> None:
        b, layout, depth = self.b, field.layout, len(field.layout.levels)
        cells = ActiveCellLoop(self.tree(field), layout, depth, depth) if layout.is_sparse else None
        bounds = cells.bounds if cells else dense.counter_bounds(b, layout)
        if loop.args and bounds:
            bounds = empty_unless(b, b.arith("lt", *self.args(loop)[:2]), bounds)
        counters: tuple[Op, ...]
        with ExitStack() as nest:
            if loop.is_serial:
                counters = tuple([nest.enter_context(b.for_(*pair)) for pair in bounds])
            else:
                counters = nest.enter_context(
                    b.parallel(
                        bounds,
                        loop.plan,
                        vectorize=loop.vectorize,
                        ordered=loop.ordered,
                        keeps=self.only_read(loop),
                    )
                )
            if cells:
                positions, is_cell = cells.cell(counters)
                indices = [b.add(at, low) for at, low in zip(positions, layout.origin, strict=True)]
                if self.by_block and cells.known_active and loop.vectorize:
                    scales = layout.cells_below(cells.known_active)
                    self.find_neighbours(loop, Neighbours(field, loop.body.indices, positions, scales))
                is_cell = b.all([is_cell, in_range(b, field, indices), cells.is_active(positions)])
            else:
                indices, is_cell = dense.cell_at(b, layout, counters)
            self.address_own_cells(loop, indices)
            if constant(is_cell) != 1:
                nest.enter_context(b.if_(is_cell))
            self.loop_body(loop, tuple(indices))

    def find_neighbours(self, loop: ops.Parallel, neighbours: Neighbours) -> None:
        """Walk to the blocks that the loop's accesses can reach, in the trees that it does not change."""
        changed = changed_trees(loop)
        for op in loop.body.walk():
            if isinstance(op, ops.Access) and is_sparse(op.place) and op.place.buffer not in changed:
                tree, offsets = self.tree(op.place), neighbours.offsets(op.place, indices_of(op))
                if offsets is not None:
                    neighbours.handle(tree, op.place, offsets)
                    self.nearby[op] = partial(neighbours.walk, tree, op.place, offsets)
        neighbours.assume_own_block(self.tree(neighbours.followed))
