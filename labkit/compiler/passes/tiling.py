"""Loop tiling: runs a loop nest box by box, where its plan has a `tile`. It runs on whole accesses.

    parallel i, j:          becomes     parallel box_i, box_j, di, dj:
      body(i, j)                          body(box_i * size + di, box_j * size + dj)

Serial loops that are perfectly nested in a parallel loop first become more indices of it.
"""

from contextlib import ExitStack

from labkit.base.scalars import i64
from labkit.compiler.analysis.dependence import dependences
from labkit.compiler.analysis.references import LoopBody
from labkit.compiler.ir import ops
from labkit.compiler.ir.int_info import constant, info_of
from labkit.compiler.ir.loop_bounds import extent
from labkit.compiler.ir.ops import Kernel, Op, Region
from labkit.compiler.ir.places import is_sparse
from labkit.compiler.ir.remarks import Kind
from labkit.compiler.ir.rewriter import Rewriter


def tile_loops(kernel: Kernel) -> Kernel:
    return _Tiling().run(kernel)


def _collapsed(loop: ops.Parallel) -> ops.Parallel:
    """The loop with each perfectly nested `For` as one more index, while the iterations stay independent."""
    *before, inner = loop.body.ops or [loop]
    if not isinstance(inner, ops.For) or not all(
        isinstance(op, ops.Arith | ops.Load | ops.Get) for op in before
    ):
        return loop
    effects, declared = inner.body.effects(), set(inner.body.walk())
    carries = any(isinstance(each, ops.Var) and each not in declared for each in effects.writes)
    keeps_memory_order = loop.follows and (is_sparse(loop.follows) or len(loop.bounds) > 1)
    if (
        keeps_memory_order
        or carries
        or effects.leaves
        or not {*before, *loop.body.indices}.isdisjoint(inner.args)
    ):
        return loop
    body = Region([*before, *inner.body.ops], (*loop.body.indices, *inner.body.indices))
    wider = loop.clone((*loop.args, *inner.args), regions=(body,), follows=None)
    return loop if any(dependences(LoopBody(wider))) else _collapsed(wider)


def _obstacle(loop: ops.Parallel) -> str | None:
    if is_sparse(loop.follows) or loop.nested:
        return "the loop already runs block by block"
    if (
        loop.ordered
        or loop.is_serial
        or any(isinstance(op, ops.Print | ops.Append) for op in loop.body.walk())
    ):
        return "the order of the iterations may matter"
    if len(loop.body.indices) < 2:
        return "the loop has one axis, and no perfectly nested loop whose iterations are independent"
    if len(loop.plan.tile or ()) > len(loop.body.indices):
        return f"the loop has only {len(loop.body.indices)} axes"
    return None


class _Tiling(Rewriter):
    def rewrite(self, op: Op) -> Op | None:
        if not (isinstance(op, ops.Parallel) and op.plan.tile):
            return super().rewrite(op)
        loop = _collapsed(op)
        if reason := _obstacle(loop):
            self.remark(
                Kind.NOT_AS_PLANNED, choice="tile", value="x".join(map(str, op.plan.tile)), reason=reason
            )
            return super().rewrite(op.planned(tile=None))
        axes, tile = len(loop.body.indices), op.plan.tile
        self.tiled(loop, tile * axes if len(tile) == 1 else (1,) * (axes - len(tile)) + tile)
        return None

    def tiled(self, loop: ops.Parallel, sizes: tuple[int, ...]) -> None:
        b, bounds = self.b, self.bounds(loop)
        # Inside a tile, as among the tiles, a struct-for still runs along its field's memory.
        fastest = loop.follows.layout.fastest_axis if loop.follows else None
        axes = sorted(range(len(bounds)), key=lambda axis: axis == fastest)
        lengths = [extent(b, *pair) for pair in bounds]
        sizes = tuple(
            min(size, max(info_of(length).high, 1)) for size, length in zip(sizes, lengths, strict=True)
        )
        boxes = [
            b.arith("floordiv", b.add(length, size - 1), size)
            for length, size in zip(lengths, sizes, strict=True)
        ]
        ends = [boxes[axis] for axis in axes] + [b.const(sizes[axis], i64) for axis in axes]
        dtype = bounds[0][0].dtype
        dtype = dtype if all(2 * info_of(length).high <= dtype.max for length in lengths) else i64
        counted = [(b.const(0, dtype), b.cast(end, dtype)) for end in ends]
        with ExitStack() as nest:
            plan = loop.plan._replace(tile=sizes)
            counters = nest.enter_context(
                b.parallel(counted, plan, vectorize=loop.vectorize, keeps=self.only_read(loop))
            )
            indices, exists = [], []
            for axis, (index, (begin, _)) in enumerate(zip(loop.body.indices, bounds, strict=True)):
                box, inside = counters[axes.index(axis) :: len(axes)]
                offset = b.add(b.mul(box, sizes[axis]), inside)
                exists.append(b.arith("lt", offset, b.cast(lengths[axis], dtype)))
                indices.append(b.add(begin, b.cast(offset, index.dtype)))
            if constant(all_exist := b.all(exists)) != 1:
                nest.enter_context(b.if_(all_exist))
            self.loop_body(loop, tuple(indices))
