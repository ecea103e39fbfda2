"""Turns a loop over the cells of a quantized array into a loop over its words, and in each over the cells.

An iteration then owns the word that it writes, and needs no atomic. The lanes of a vector, or the
threads of a warp, go to neighbouring words.
"""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from typing import TypeGuard

from labkit.compiler.analysis.references import indices_of
from labkit.compiler.ir import ops
from labkit.compiler.ir.builder import Builder
from labkit.compiler.ir.int_info import split_constant
from labkit.compiler.ir.ops import Index, Kernel, Op
from labkit.compiler.ir.places import FieldPlace, is_packed, is_sparse
from labkit.compiler.ir.rewriter import Rewriter
from labkit.compiler.passes import dense
from labkit.compiler.passes.quant.words import Words
from labkit.compiler.passes.simplify import simplify


def is_in_array(place: object) -> TypeGuard[FieldPlace]:
    return is_packed(place) and bool(place.layout.word_extents)


@dataclass(frozen=True)
class WordGrid:
    """A loop's words. Along each index, word n has `count` cells from `n * count + phase`."""

    counts: tuple[int, ...]
    phases: tuple[int, ...]
    follows: FieldPlace | None

    @classmethod
    def of(cls, loop: ops.Parallel, accesses: Sequence[ops.Access], words: Words) -> "WordGrid | None":
        """The grid of the first of these accesses whose words the loop can visit one by one."""
        grids = (cls._for_access(loop, access, words) for access in accesses)
        return next(filter(None, grids), None)

    @classmethod
    def _for_access(cls, loop: ops.Parallel, access: ops.Access, words: Words) -> "WordGrid | None":
        assert isinstance(access.place, FieldPlace)
        layout, indices = access.place.layout, loop.body.indices
        found: dict[Op, tuple[int, int]] = {}
        for axis, count in layout.word_extents:
            index, offset = split_constant(indices_of(access)[axis])
            if index not in indices or index in found:
                return None
            found[index] = count, (layout.origin[axis] - offset) % count
        counts, phases = zip(*(found.get(index, (1, 0)) for index in indices), strict=True)
        if loop.follows:
            own, origin = dict(loop.follows.layout.word_extents), loop.follows.layout.origin
            axes = list(enumerate(zip(counts, phases, strict=True)))
            if all(own.get(a, 1) == n and (origin[a] - phase) % n == 0 for a, (n, phase) in axes):
                starts = tuple(low * (axis in own) for axis, low in enumerate(origin))
                return cls(counts, starts, words.of(loop.follows))
        return None if is_sparse(loop.follows) else cls(counts, phases, None)

    def open(
        self, b: Builder, loop: ops.Parallel, args: Sequence[Op]
    ) -> AbstractContextManager[tuple[Index, ...]]:
        """The loop over words. `args` are the bounds of the loop over cells."""
        bounds = [
            (
                b.arith("floordiv", b.sub(begin, phase), n),
                b.add(b.arith("floordiv", b.sub(end, phase + 1), n), 1),
            )
            for begin, end, n, phase in zip(args[::2], args[1::2], self.counts, self.phases, strict=True)
        ]
        if self.follows:
            limits = dense.index_bounds(b, self.follows.layout)
            bounds = [(b.cast(low, args[0].dtype), b.cast(high, args[0].dtype)) for low, high in limits]
        return b.parallel(bounds, loop.plan, follows=self.follows, caching=lambda: loop.caching)

    def first_cells(self, b: Builder, words: Sequence[Op]) -> Iterator[Op]:
        return (
            b.add(b.mul(at, n), phase) for at, n, phase in zip(words, self.counts, self.phases, strict=True)
        )


def array_writes(loop: ops.Parallel) -> list[ops.Access]:
    return [op for op in loop.body.walk() if isinstance(op, ops.Store | ops.Atomic) and is_in_array(op.place)]


def loop_over_words(kernel: Kernel, words: Words) -> Kernel:
    """Make loops over quantized arrays visit words. Short words are unrolled, so their stores fuse."""
    loops = [
        op for op in kernel.body.walk() if isinstance(op, ops.Parallel) and op.vectorize and not op.ordered
    ]
    loops = [loop for loop in loops if not loop.block_threads]
    grids = {loop: grid for loop in loops if (grid := WordGrid.of(loop, array_writes(loop), words))}
    return simplify(_WordLoops(grids).run(kernel)) if grids else kernel


class _WordLoops(Rewriter):
    def __init__(self, grids: dict[ops.Parallel, WordGrid]) -> None:
        super().__init__()
        self.grids = grids

    def rewrite(self, op: Op) -> Op | None:
        if not isinstance(op, ops.Parallel) or op not in self.grids:
            return super().rewrite(op)
        b, grid, args = self.b, self.grids[op], self.args(op)
        # A copy of a walk down a sparse tree for each cell would take long to compile.
        stays_rolled = any(isinstance(inner, ops.TreeOp) for inner in op.body.walk())
        with grid.open(b, op, args) as words, ExitStack() as nest:
            cells = list(grid.first_cells(b, words))
            for axis, count in enumerate(grid.counts):
                if count > 1:
                    begin, end = args[2 * axis : 2 * axis + 2]
                    last: Op = b.const(count, begin.dtype)
                    if stays_rolled:
                        last = b.arith("min", b.arith("opaque", last), last)
                    step = nest.enter_context(b.for_(b.const(0, begin.dtype), last))
                    cell = cells[axis] = b.add(cells[axis], step)
                    nest.enter_context(b.if_(b.all([b.arith("le", begin, cell), b.arith("lt", cell, end)])))
            self.loop_body(op, tuple(cells))
        return None
