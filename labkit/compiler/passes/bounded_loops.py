"""Versions a loop by its length, where that proves that iterations write different cells. It runs on tasks.

In `for i in range(n): x[3 * i + k] += ...`, two iterations meet only if `3 * i` wraps. So the parallel loop
is kept for bounds that are too small for that, and a serial one takes the others.
"""

from contextlib import ExitStack
from dataclasses import replace
from itertools import chain

from labkit.compiler.analysis import cost
from labkit.compiler.analysis.loop_accesses import LoopAccesses
from labkit.compiler.analysis.references import indices_of
from labkit.compiler.analysis.subscripts import subscript
from labkit.compiler.ir import ops
from labkit.compiler.ir.loop_bounds import empty_unless
from labkit.compiler.ir.ops import Kernel, Op, Region
from labkit.compiler.ir.places import is_packed
from labkit.compiler.ir.rewriter import Rewriter

MIN_LIMIT = 1 << 16  # A program whose indices wrap sooner than this means them to.


def bound_loops(kernel: Kernel) -> Kernel:
    tasks: list[Op] = []
    for task in kernel.body.ops:
        assert isinstance(task, ops.Task)
        tasks += _versions(task) or [task]
    return replace(kernel, body=Region(tasks))


def _versions(task: ops.Task) -> list[Op]:
    loop = task.loop
    if loop is None or loop.follows or loop.block_threads or cost.constant_trips(loop) is not None:
        return []
    shared = _shared_updates(loop)
    limits = [
        (1 << axis.bits - 1) // (scale + 1)
        for accesses in shared
        for axis in map(subscript, chain.from_iterable(map(indices_of, accesses)))
        if (scale := sum(abs(k) for term, k in axis.terms if term in loop.body.indices)) > 1
    ]
    if not limits or min(limits) < MIN_LIMIT:
        return []
    bounded, rest = (_Version(loop, min(limits), is_bounded=each) for each in (True, False))
    for version in (bounded, rest):
        version.inline(Region([task]))
    (new,) = bounded.b.body.ops
    gains = isinstance(new, ops.Task) and new.loop and len(_shared_updates(new.loop)) < len(shared)
    return [new, *rest.b.body.ops] if gains else []


def _shared_updates(loop: ops.Parallel) -> list[list[ops.Access]]:
    """The accesses to each resource whose writes would have to be atomic."""
    found = LoopAccesses(loop)
    return [
        accesses
        for accesses in found.by_resource.values()
        if any(
            isinstance(op, ops.Atomic) or (isinstance(op, ops.Store) and is_packed(op.place))
            for op in accesses
        )
        and not found.writes_are_disjoint(accesses)
    ]


class _Version(Rewriter):
    def __init__(self, loop: ops.Parallel, limit: int, *, is_bounded: bool) -> None:
        super().__init__()
        self.loop, self.limit, self.is_bounded = loop, limit, is_bounded

    def rewrite(self, op: Op) -> Op | None:
        if op is not self.loop:
            return super().rewrite(op)
        b, args, limit = self.b, self.args(op), min(self.limit, op.args[0].dtype.max)
        fits = b.all(b.within(bound, -limit, limit) for bound in args)
        if self.is_bounded:
            # The clamps change nothing where it runs, but show the analysis its bounds.
            clamped = [b.arith("max", b.arith("min", bound, limit), -limit) for bound in args]
            bounds = empty_unless(b, fits, list(zip(clamped[::2], clamped[1::2], strict=True)))
            return super().rewrite(op.clone(tuple(chain(*bounds))))
        with b.if_(b.arith("not", fits)), ExitStack() as nest:
            pairs = zip(args[::2], args[1::2], strict=True)
            self.loop_body(self.loop, tuple([nest.enter_context(b.for_(*pair)) for pair in pairs]))
        return None
